from __future__ import annotations

from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.limit import print_quotas
from acctsched.cli.notes import data_loss_notes, notes_on
from acctsched.cli.output import counted, json_option, moment, print_json, print_table, say, span
from acctsched.cli.project import Project
from acctsched.rules.durations import format_duration

if TYPE_CHECKING:
    from acctsched.api.job_status import JobCounts
    from acctsched.api.status import FleetStatus

HEADINGS = [
    "fleet",
    "every",
    "accounts",
    "failing",
    "parked",
    "overdue",
    "lag",
    "running",
    "refreshed",
]


@click.command()
@json_option
@click.pass_obj
def status(project: Project, as_json: bool) -> None:
    """Show the clock, the fleets, quotas and jobs."""
    report = project.scheduler.status()
    notes = data_loss_notes(report) + notes_on(report.fleets, report)
    if as_json:
        print_json({**vars(report), "notes": notes})
        return
    last_tick = moment(report.last_tick, report.now)
    say(f"Step {report.step}, a tick every {format_duration(report.tick)}. Last tick: {last_tick}.")
    say()
    if report.fleets:
        print_table([HEADINGS, *map(_row, report.fleets)])
    elif not report.jobs.total:
        say("No fleets or jobs yet. Name the module that declares them with -I.")
    if report.quotas:
        say()
        print_quotas(report.quotas, report)
    if report.fleets and report.jobs.total:
        say()
    if report.jobs.total:
        say(_jobs_line(report.jobs))
    if report.jobs.failing or any(fleet.failing for fleet in report.fleets):
        notes.append("`acctsched errors` lists what is failing.")
    if notes:
        say()
    for note in notes:
        say(note)


def _jobs_line(jobs: JobCounts) -> str:
    return (
        f"{counted(jobs.total, 'job')}: {jobs.pending:,} pending, {jobs.overdue:,} overdue, "
        f"{jobs.failing:,} failing. Runs: {jobs.waiting:,} waiting, {jobs.running:,} running."
    )


def _row(fleet: FleetStatus) -> list[str]:
    return [
        fleet.name,
        format_duration(fleet.every),
        f"{fleet.accounts:,}",
        f"{fleet.failing:,}",
        f"{fleet.parked:,}",
        f"{fleet.overdue_slots:,}/{fleet.slots:,}",
        span(fleet.lag),
        f"{fleet.running:,}",
        f"{fleet.refreshed:,}",
    ]
