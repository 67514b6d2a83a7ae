import re
from datetime import UTC, datetime

import click

from acctsched.cli.commands.jobs.values import read_instant, zone_named
from acctsched.cli.output import distance, json_option, print_json, say
from acctsched.cli.project import Project
from acctsched.rules.durations import duration_ms, instant_ms, to_datetime

# Loose on purpose: a mistyped expression should be explained, not looked up as a name.
_LIKE_CRON = re.compile(r"@\w+|[\d*][\d*,/-]* +[\d*].*")
_LIKE_INTERVAL = re.compile(r"([\d.]+ ?(ms|[smhdw]) ?)+")


@click.command()
@click.argument("what", metavar="[NAME | EXPRESSION | INTERVAL]", required=False)
@click.option("--job", "name", metavar="NAME", help="A stored job, whatever its name looks like.")
@click.option("--cron", metavar="EXPRESSION", help="A cron expression.")
@click.option("--every", metavar="DURATION", help="An interval.")
@click.option("--tz", metavar="ZONE", help="The zone of the expression and of the times shown.")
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
    from acctsched.rules.timing import Timing

    if [what, name, cron, every].count(None) != 3:
        raise click.UsageError("Give one job name, cron expression or interval.")
    if what is not None:
        cron = what if _LIKE_CRON.fullmatch(what.strip()) else None
        every = what if _LIKE_INTERVAL.fullmatch(what) else None
        name = None if cron or every else what
    zone, now = zone_named(tz or "UTC"), datetime.now(UTC)

    if name is not None:
        if after is not None or both_days:
            raise click.UsageError("--after and --both-days do not apply to a stored job.")
        job = project.scheduler.describe(name)
        words, runs = job.schedule, project.scheduler.preview(name, count)
        paused, now = job.state == "paused", project.scheduler.status().now
    else:
        if cron is not None:
            timing = Timing.cron_of(cron, tz or "UTC", both_days)
        else:
            timing = Timing.interval_of(duration_ms(every or "", "The interval"))
        start = instant_ms(now if after is None else read_instant(after, tz, "--after"), "--after")
        words, paused = timing.in_words(), False
        runs = [to_datetime(turn) for turn in timing.upcoming(start, count)]

    if as_json:
        print_json({"schedule": words, "paused": paused, "runs": runs})
        return
    say(words)
    for run in runs:
        say(f"  {run.astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}  ({distance(run, now)})")
    if not runs:
        say("No run is to come.")
    elif paused:
        say("It is paused: nothing runs until it is resumed.")
