from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.values import CRON, DURATION, ZONE, as_bad_usage, read_instant
from acctsched.cli.output import json_option, print_json, say
from acctsched.cli.project import Project
from acctsched.core.checks import zone_named
from acctsched.core.durations import duration_ms, instant_ms, to_datetime
from acctsched.diagnosis.wording import distance

if TYPE_CHECKING:
    from acctsched.jobs.timing import Timing

# These patterns are loose, so that a mistyped expression is explained and not taken for a name.
_LIKE_CRON = re.compile(r"@\w+|[\d*][\d*,/-]* +[\d*].*")
_LIKE_INTERVAL = re.compile(r"([\d.]+ ?(ms|[smhdw]) ?)+")


@click.command()
@click.argument("what", metavar="[NAME | EXPRESSION | INTERVAL]", required=False)
@click.option("--job", "name", metavar="NAME", help="A stored job, whatever its name looks like.")
@click.option("--cron", type=CRON, help="A cron expression.")
@click.option("--every", type=DURATION, help="An interval.")
@click.option("--tz", type=ZONE, help="The zone of the expression and of the times shown.")
@click.option("--both-days", is_flag=True, help="Both day fields of the expression must match.")
@click.option("--after", metavar="TIME", help="Start there instead of now.")
@click.option("--count", "-n", type=click.IntRange(1, 1000), default=5, help="Default: 5.")
@json_option
@click.pass_obj
def preview(
    project: Project,
    what: str | None,
    name: str | None,
    cron: str | None,
    every: str | None,
    tz: str | None,
    both_days: bool,
    after: str | None,
    count: int,
    as_json: bool,
) -> None:
    """Show a schedule in words, and its next runs.

    A cron expression or an interval needs no Redis.
    """
    if [what, name, cron, every].count(None) != 3:
        raise click.UsageError("Give one job name, cron expression or interval.")
    if what is not None:
        cron = what if _LIKE_CRON.fullmatch(what.strip()) else None
        every = what if _LIKE_INTERVAL.fullmatch(what) else None
        name = None if cron or every else what
    if both_days and cron is None:
        raise click.UsageError("--both-days goes with a cron expression.")
    if name is not None and after is not None:
        raise click.UsageError("--after does not apply to a stored job.")

    zone, now = zone_named(tz or "UTC"), datetime.now(UTC)
    try:
        if name is not None:
            job = project.scheduler.describe(name)
            words, runs = job.schedule, project.scheduler.preview(name, count)
            paused, now = job.state == "paused", project.scheduler.now
        else:
            start = now if after is None else read_instant(after, tz, "--after")
            timing = _timing(cron, every, tz, both_days)
            # Rounding up would pass over a turn in the next millisecond.
            start -= timedelta(microseconds=start.microsecond % 1000)
            turns = timing.upcoming(instant_ms(start, "--after"), count)
            words, runs, paused = timing.in_words(), [to_datetime(each) for each in turns], False
        local_runs = [run.astimezone(zone) for run in runs]
    except OverflowError:
        advice = "The runs go past the year 9999. Lower --count or --after."
        raise click.UsageError(advice) from None

    if as_json:
        print_json({"schedule": words, "paused": paused, "runs": runs})
    else:
        _print_runs(words, local_runs, paused, now)


@as_bad_usage()
def _timing(cron: str | None, every: str | None, tz: str | None, both_days: bool) -> Timing:
    from acctsched.jobs.timing import Timing

    if cron is not None:
        return Timing.cron_of(cron, tz or "UTC", both_days)
    return Timing.interval_of(duration_ms(every or "", "The interval"))


def _print_runs(words: str, runs: list[datetime], paused: bool, now: datetime) -> None:
    say(words)
    for run in runs:
        say(f"  {run:%a %Y-%m-%d %H:%M:%S %Z}  ({distance(run, now)})")
    if not runs:
        say("No run is to come.")
    elif paused:
        say("It is paused: nothing runs until it is resumed.")
