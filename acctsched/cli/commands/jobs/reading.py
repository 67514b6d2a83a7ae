"""`jobs list` and `jobs show`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING

import click

from acctsched.cli.output import (
    json_option,
    print_facts,
    print_json,
    print_json_array,
    print_text_table,
    say,
    say_each,
)
from acctsched.cli.project import Project
from acctsched.core.durations import format_duration
from acctsched.core.secrets import safe_text
from acctsched.diagnosis.overview import Diagnosis
from acctsched.diagnosis.wording import counted, distance, moment, span, utc

if TYPE_CHECKING:
    from acctsched import Scheduler
    from acctsched.jobs.listing import ListedJobState
    from acctsched.jobs.status import JobStatus, RunStatus


@click.command("list")
@click.argument("text", default="")
@click.option(
    "--state",
    type=click.Choice(["failing", "running", "paused", "pending", "done"]),
    help="Only the jobs in this state.",
)
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="Jobs a page.")
@click.option("--page", type=click.IntRange(1), default=1, show_default=True, help="Which page.")
@json_option
@click.pass_obj
def list_jobs(
    project: Project, text: str, state: ListedJobState | None, limit: int, page: int, as_json: bool
) -> None:
    """List one page of jobs, the next due first, or of those with TEXT in their name."""
    offset, is_filtered = (page - 1) * limit, bool(text or state)
    if is_filtered:
        matching = _matching_jobs(project.scheduler, state, text)
        jobs = list(islice(matching, offset, offset + limit))
    else:
        jobs = project.scheduler.jobs(offset=offset, limit=limit)
    if as_json:
        print_json_array(jobs)
        return
    report = project.scheduler.status()
    total, last = report.jobs.total, offset + len(jobs)
    if jobs:
        headings = ["job", "state", "next due", "task", "schedule"]
        print_text_table([headings, *(_job_row(job, report.now) for job in jobs)])
        has_more = next(matching, None) is not None if is_filtered else last < total
        if has_more or offset:
            of_all = "" if is_filtered else f" of {total:,}"
            more = f" For more, use --page {page + 1}." if has_more else ""
            say()
            say(f"Jobs {offset + 1:,} to {last:,}{of_all}.{more}")
    elif not total:
        say("No jobs yet. Use `acctsched jobs add`, or name a module that declares some with -I.")
    elif is_filtered:
        say(f"Page {page:,} is past the last job that matches." if offset else "No job matches.")
    else:
        say(f"Page {page:,} is past the end of {counted(total, 'job')}.")


@click.command()
@click.argument("name")
@json_option
@click.pass_obj
def show(project: Project, name: str, as_json: bool) -> None:
    """Explain one job: its schedule, state and latest runs."""
    from acctsched.celery_integration.masking import masked_args

    job = project.scheduler.describe(name)
    if as_json:
        print_json(job)
        return
    report = project.scheduler.status()
    args = masked_args(project.app.tasks.get(job.task), job.args)
    facts = {
        "Job": job.name + (", declared in code" if job.declared else ""),
        "Task": job.task,
        "Args": safe_text(json.dumps(args, ensure_ascii=False)) if job.args else "",
        "Kwargs": safe_text(json.dumps(job.kwargs, ensure_ascii=False)) if job.kwargs else "",
        "Schedule": job.schedule,
        "Queue": job.queue,
        "Timeout": format_duration(job.timeout) if job.timeout else "none",
        "Retries": str(job.retries),
        **_unusual_options(job),
        "State": job.state,
        "Next due": moment(job.next_due, report.now) if job.next_due else "",
        "Turns": f"{job.runs:,} started, {job.skipped:,} skipped",
        "Error": job.error,
    }
    print_facts({label: fact for label, fact in facts.items() if fact})
    if job.traceback:
        say()
        say_each(job.traceback.splitlines())
    if job.history:
        say()
        print_text_table([["started", "outcome", "took", "error"], *map(_run_row, job.history)])
    say_each(Diagnosis(project.scheduler, report).texts_on())


def _matching_jobs(
    scheduler: Scheduler, state: ListedJobState | None, text: str
) -> Iterator[JobStatus]:
    after = None
    while True:
        page = scheduler.list_jobs(state, text, after)
        yield from page.items
        if not (after := page.next):
            return


def _unusual_options(job: JobStatus) -> dict[str, str]:
    """Each fact is empty if the job has the default."""
    others = dict(job.options)
    others.pop("queue", None)
    priority, expires = others.pop("priority", None), others.pop("expires", None)
    missed = {"once": "", "all": f"all, up to the latest {job.max_missed}"}
    return {
        "Missed": missed.get(job.missed, job.missed),
        "Grace": format_duration(job.grace) if job.grace else "",
        "Overlap": "" if job.overlap == "skip" else job.overlap,
        "Track": "" if job.track else "no",
        "Batch": "" if job.batch else "no",
        "Priority": "" if priority is None else str(priority),
        "Expires": "" if expires is None else _expiry_in_words(expires),
        "Options": safe_text(json.dumps(others, ensure_ascii=False)) if others else "",
    }


def _expiry_in_words(expires: object) -> str:
    """Celery takes seconds or an instant. The number is stored unchecked, so it may be any size."""
    if isinstance(expires, int | float) and 0 < expires < timedelta.max.days:
        return format_duration(timedelta(seconds=expires))
    return str(expires)


def _job_row(job: JobStatus, now: datetime) -> list[str]:
    next_due = distance(job.next_due, now) if job.next_due else "-"
    return [job.name, job.state, next_due, job.task, job.schedule]


def _run_row(run: RunStatus) -> list[str]:
    brief = run.duration < timedelta(seconds=10)
    took = f"{run.duration.total_seconds():.3f}s" if brief else span(run.duration)
    return [utc(run.started), run.state, "-" if run.state == "sent" else took, run.error or ""]
