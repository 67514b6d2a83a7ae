from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

import click

from acctsched.cli.output import json_option, print_json_array, print_text_table, say
from acctsched.cli.project import Project, optional_fleet_argument
from acctsched.diagnosis.wording import span

if TYPE_CHECKING:
    from acctsched.fleets.status.models import RunningBatch


@click.command()
@optional_fleet_argument
@json_option
@click.pass_obj
def running(project: Project, fleet_name: str | None, as_json: bool) -> None:
    """List the batches and jobs that workers hold now."""
    by_fleet = project.scheduler.survey(fleet_name).running()
    batches = [(name, batch) for name, found in by_fleet.items() for batch in found]
    batches.sort(key=lambda each: each[1].since)
    jobs = [] if fleet_name else project.scheduler.running_jobs()
    if as_json:
        print_json_array(
            [{"fleet": name, **vars(batch)} for name, batch in batches]
            + [{"job": job.name, "task": job.task, "schedule": job.schedule} for job in jobs]
        )
        return
    if batches:
        now = project.scheduler.now
        rows = (_row(*each, now) for each in batches)
        print_text_table([["fleet", "worker", "for", "holds"], *rows])
    if batches and jobs:
        say()
    if jobs:
        rows = ([job.name, job.task, job.schedule] for job in jobs)
        print_text_table([["job", "task", "schedule"], *rows])
    if not batches and not jobs:
        say("Nothing is running.")


def _row(fleet_name: str, batch: RunningBatch, now: datetime) -> list[str]:
    holds = [] if batch.slot is None else [f"part of slot {batch.slot}"]
    if batch.ids:
        holds.append(f"ids {', '.join(map(str, batch.ids))}")
    if batch.stuck:
        holds.append("stuck: timed out, but not stopped")
    return [fleet_name, batch.worker, span(max(now, batch.since) - batch.since), "; ".join(holds)]
