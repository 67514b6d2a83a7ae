from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from acctsched.cli.commands.values import CRON, DURATION, ZONE, Json, as_bad_usage, read_instant
from acctsched.cli.output import json_option, print_json, say, say_each, warn
from acctsched.cli.project import Project
from acctsched.core.durations import parse_duration
from acctsched.diagnosis.overview import Diagnosis
from acctsched.diagnosis.wording import moment
from acctsched.errors import AcctschedError, NotFound

if TYPE_CHECKING:
    from acctsched.jobs.status import JobStatus


@click.command()
@click.argument("name")
@click.argument("task_name", metavar="TASK")
@click.option("--at", metavar="TIME", help="Run once then. Or a series' start.")
@click.option("--in", "delay", type=DURATION, help="As --at, counted from now.")
@click.option("--every", type=DURATION, help="Run at an interval, such as 10m.")
@click.option("--cron", type=CRON, help="Run by cron, such as '0 9 * * MON'.")
@click.option("--tz", type=ZONE, help="The zone of --cron, --every and a TIME with no offset.")
@click.option("--both-days", is_flag=True, help="Both day fields of --cron must match.")
@click.option("--args", type=Json(list, '[1, "a"]'), help="The task's arguments, as an array.")
@click.option("--kwargs", type=Json(dict, '{"a": 1}'), help="Its keyword arguments, as an object.")
@click.option("--queue", metavar="NAME", help="Send it there, whatever the task's routing.")
@click.option("--options", type=Json(dict, '{"priority": 3}'), help="More for apply_async.")
@click.option("--timeout", type=DURATION, help="Default: the task's time limit, or 1h.")
@click.option("--retries", type=click.IntRange(0), help="Further tries after a failure.")
@click.option(
    "--missed",
    type=click.Choice(["once", "skip", "all"]),
    help="What to run of the turns that an outage missed. Default: once.",
)
@click.option("--grace", type=DURATION, help="How late a turn may run with --missed skip.")
@click.option("--max-missed", type=click.IntRange(1), help="The cap for --missed all.")
@click.option(
    "--overlap",
    type=click.Choice(["skip", "allow"]),
    help="For a turn that comes during a run. Default: skip.",
)
@click.option("--jitter", type=DURATION, help="Run later, by a fixed share of this.")
@click.option("--until", metavar="TIME", help="Start no run after this.")
@click.option("--max-runs", type=click.IntRange(1), help="End after so many runs.")
@click.option("--no-track", is_flag=True, help="Only send it: the task is in another codebase.")
@click.option("--no-batch", is_flag=True, help="Give each run a message of its own.")
@json_option
@click.pass_obj
def add(
    project: Project,
    /,
    name: str,
    task_name: str,
    at: str | None,
    delay: str | None,
    every: str | None,
    cron: str | None,
    tz: str | None,
    both_days: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Schedule a Celery task.

    TASK is its name. A job that is already called NAME is replaced.
    """
    _check_timing(at, delay, every, cron)
    _check_partner_options(given, at, every, cron, tz, both_days)
    options = _job_options(given, tz)
    first: datetime | None = None if at is None else read_instant(at, tz, "--at")
    scheduler = project.scheduler
    try:
        old = scheduler.describe(name)
    except NotFound:
        old = None
    if old and old.declared:
        raise AcctschedError(f"The code declares {name!r}. Change it there, or use another name.")
    report = scheduler.status()
    if delay is not None:
        first = report.now + parse_duration(delay, "--in")

    # Passing the task rather than its name lets the scheduler check the arguments now.
    task = project.app.tasks.get(task_name, task_name)
    with as_bad_usage():
        if cron is not None:
            scheduler.schedule_cron(
                name, task, cron, tz or "UTC", both_days=both_days, first=first, **options
            )
        elif every is not None:
            # For a shorter interval, the zone is only that of the times given.
            zone = tz if _is_whole_days(every) else None
            scheduler.schedule_every(name, task, every=every, first=first, tz=zone, **options)
        else:
            scheduler.schedule(name, task, at=first, **options)

    if task_name not in project.app.tasks and options["track"]:
        warn(
            f"This app has no task named {task_name!r}. Name its module with -I to check it, or"
            " use --no-track if its workers do not run acctsched."
        )
    if first is not None and first < report.now and cron is None:
        warn(f"--at has passed: it was {moment(first, report.now)}.")
    job = scheduler.describe(name)
    if as_json:
        print_json(job)
        return
    say(f"{'Replaced' if old else 'Scheduled'} {name}: {job.schedule}.")
    say(_next_run_line(job, old, report.now))
    say_each(Diagnosis(scheduler, report).texts_on())


def _is_whole_days(every: str | None) -> bool:
    return every is not None and not parse_duration(every) % timedelta(days=1)


def _next_run_line(job: JobStatus, old: JobStatus | None, now: datetime) -> str:
    if job.state == "paused":
        return "It is still paused."
    if job.next_due and job.next_due > now:
        return f"Next due: {moment(job.next_due, now)}."
    if job.next_due or job.state == "running" or (job.history and job != old):
        return "It runs now. `acctsched jobs show` gives the outcome."
    return "No run is to come. `acctsched jobs run` asks for one."


def _check_timing(at: str | None, delay: str | None, every: str | None, cron: str | None) -> None:
    starts = (at is not None) + (delay is not None)
    series = (every is not None) + (cron is not None)
    if starts > 1 or series > 1 or not (starts or series):
        raise click.UsageError(
            "Give one of --at, --in, --every and --cron. The last two may also have --at or --in."
        )


def _check_partner_options(
    given: dict[str, Any],
    at: str | None,
    every: str | None,
    cron: str | None,
    tz: str | None,
    both_days: bool,
) -> None:
    """Refuse an option that would do nothing."""
    needs_zone = cron or at or given["until"] or _is_whole_days(every)
    for option, is_given, partners, has_partner in [
        ("--both-days", both_days, "--cron", cron),
        ("--tz", tz, "--cron, --at, --until or whole days", needs_zone),
        ("--max-runs", given["max_runs"], "--every or --cron", every or cron),
        ("--max-missed", given["max_missed"], "--missed all", given["missed"] == "all"),
        ("--grace", given["grace"], "--missed skip", given["missed"] == "skip"),
    ]:
        if is_given and not has_partner:
            raise click.UsageError(f"{option} goes with {partners}.")


def _job_options(given: dict[str, Any], tz: str | None) -> dict[str, Any]:
    options = {key: value for key, value in given.items() if value is not None}
    options["track"], options["batch"] = not options.pop("no_track"), not options.pop("no_batch")
    if "queue" in options:
        options["options"] = {**options.get("options", {}), "queue": options.pop("queue")}
    if "until" in options:
        options["until"] = read_instant(options["until"], tz, "--until")
    return options
