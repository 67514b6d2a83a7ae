from __future__ import annotations

from typing import TYPE_CHECKING

import click

from acctsched.cli.output import counted, json_option, moment, print_json, print_table, say, span
from acctsched.cli.project import Project
from acctsched.rules.durations import format_duration

if TYPE_CHECKING:
    from acctsched.api.job_status import JobCounts
    from acctsched.api.status import FleetStatus, Status

HEADINGS = ["fleet", "every", "accounts", "failing", "overdue", "lag", "running", "refreshed"]
SILENT_TICKS = 3


@click.command()
@json_option
@click.pass_obj
def status(project: Project, as_json: bool) -> None:
    """Show the clock, every fleet and the jobs."""
    report = project.scheduler.status()
    if as_json:
        print_json(report)
        return
    last_tick = moment(report.last_tick, report.now)
    say(f"Step {report.step}, a tick every {format_duration(report.tick)}. Last tick: {last_tick}.")
    say()
    if report.fleets:
        print_table([HEADINGS, *map(_row, report.fleets)])
    elif not report.jobs.total:
        say("No fleets or jobs yet. Name the module that declares them with -I.")
    if report.fleets and report.jobs.total:
        say()
    if report.jobs.total:
        say(_jobs_line(report.jobs))
    notes = [*clock_notes(report), *(note for each in report.fleets for note in fleet_notes(each))]
    if report.jobs.failing or any(fleet.failing for fleet in report.fleets):
        notes.append("`acctsched errors` lists what is failing.")
    if notes:
        say()
    for note in notes:
        say(note)


def clock_notes(report: Status) -> list[str]:
    if report.last_tick is None:
        tick = format_duration(report.tick)
        return [f"No tick yet. The first comes within {tick} of starting beat and a worker."]
    if report.now - report.last_tick <= SILENT_TICKS * report.tick:
        return []
    return ["No tick has run lately. Start beat and a worker, or `acctsched up`."]


def fleet_notes(fleet: FleetStatus) -> list[str]:
    notes = [f"{fleet.name}: {fleet.problem}"] if fleet.problem else []
    if fleet.paused is not None:
        notes.append(f"{fleet.name} is paused: {fleet.paused}")
    return notes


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
        f"{fleet.overdue_slots:,}/{fleet.slots:,}",
        span(fleet.lag),
        f"{fleet.running:,}",
        f"{fleet.refreshed:,}",
    ]
