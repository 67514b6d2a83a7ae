"""The `status` command."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.limit import print_quotas
from acctsched.cli.output import (
    json_option,
    print_json,
    print_json_line,
    print_table,
    printable,
    say,
    say_each,
    shown_fields,
)
from acctsched.cli.project import Project, optional_fleet_argument
from acctsched.core.durations import format_duration
from acctsched.diagnosis.notes import SILENT_TICKS, other_schedules_note, refresh_all_note
from acctsched.diagnosis.overview import Diagnosis
from acctsched.diagnosis.quotas import quota_rows
from acctsched.diagnosis.wording import counted, mid_sentence, moment, span
from acctsched.errors import StoreUnavailable

if TYPE_CHECKING:
    from acctsched import Scheduler
    from acctsched.control.status import Status
    from acctsched.diagnosis.fleets import Verdict
    from acctsched.fleets.status.freshness import Freshness, Sample
    from acctsched.fleets.status.models import FleetStatus
    from acctsched.jobs.status import JobCounts

HEADINGS = [
    "fleet",
    "schedule",
    "accounts",
    "failing",
    "parked",
    "overdue slots",
    "lag",
    "running",
    "refreshed",
]


WATCH_SECONDS = 2
MOST_KEYS = 3
COLOURS = {"good": "green", "warn": "yellow", "bad": "red"}


@dataclass(frozen=True)
class Overview:
    """All that one showing of `status` reads."""

    diagnosis: Diagnosis
    report: Status
    #: Each fleet's latest sample, unless it is too old to describe the present.
    throughput: dict[str, Sample]
    #: The fleet to show, with its quotas and no jobs, or None to show everything.
    only: str | None

    @classmethod
    def of(cls, scheduler: Scheduler, only: str | None) -> Overview:
        survey, report = scheduler.survey(only), scheduler.status(freshness=True)
        diagnosis = Diagnosis(scheduler, report)
        if only is not None:
            fleets = [each for each in report.fleets if each.name == only]
            used = [name for fleet in fleets for name in (*fleet.quotas, *fleet.waitlist_quotas)]
            quotas = [each for each in report.quotas if each.name in used]
            keys = [each for each in report.fleet_quotas.get(only, ()) if each.key is not None]
            report = replace(report, fleets=fleets, quotas=quotas, fixed_keys=keys)
        oldest = report.now - (SILENT_TICKS + 1) * report.tick
        throughput = {
            name: sample
            for name, samples in survey.history(latest=1).items()
            for sample in samples
            if sample.at >= oldest
        }
        return cls(diagnosis, report, throughput, only)

    def notes(self) -> list[str]:
        notes = self.diagnosis.notes
        if self.only is not None:
            notes = [each for each in notes if each.fleet == self.only or each.is_about_all]
        return [each.text for each in notes]

    def next_steps(self) -> list[str]:
        steps = []
        if any(fleet.freshness and fleet.freshness.stale for fleet in self.report.fleets):
            steps.append("`acctsched stale` lists the oldest data.")
        failing_jobs = self.report.jobs.failing and not self.only
        if failing_jobs or any(fleet.failing for fleet in self.report.fleets):
            steps.append("`acctsched errors` lists what is failing.")
        return steps

    def facts(self) -> dict[str, object]:
        fleets = [
            {**shown_fields(fleet), "throughput": self.throughput.get(fleet.name)}
            for fleet in self.report.fleets
        ]
        return {**shown_fields(self.report), "fleets": fleets, "notes": self.notes()}


@click.command()
@optional_fleet_argument
@click.option("--watch", is_flag=True, help="Show it again every two seconds, until Ctrl-C.")
@json_option
@click.pass_obj
def status(project: Project, fleet_name: str | None, watch: bool, as_json: bool) -> None:
    """Show how fresh each fleet is, and the clock, quotas and jobs."""
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                _redraw(project.scheduler, fleet_name, as_json)
                time.sleep(WATCH_SECONDS)
    elif as_json:
        print_json(Overview.of(project.scheduler, fleet_name).facts())
    else:
        _print_overview(Overview.of(project.scheduler, fleet_name))


def _redraw(scheduler: Scheduler, fleet_name: str | None, as_json: bool) -> None:
    try:
        overview = Overview.of(scheduler, fleet_name)
    except StoreUnavailable as error:
        if as_json:
            print_json_line({"error": str(error)})
        else:
            click.clear()
            say(f"{error} Trying again.")
        return
    if as_json:
        print_json_line(overview.facts())
    else:
        click.clear()
        _print_overview(overview)


def _print_overview(overview: Overview) -> None:
    report, notes = overview.report, overview.notes() + overview.next_steps()
    _print_headlines(overview)
    last_tick = moment(report.last_tick, report.now)
    say(f"Step {report.step}, a tick every {format_duration(report.tick)}. Last tick: {last_tick}.")
    say()
    if report.fleets:
        print_table([HEADINGS, *map(_row, report.fleets)])
    elif not report.jobs.total:
        say("No fleets or jobs yet. Name the module that declares them with -I.")
    if report.quotas:
        say()
        print_quotas(quota_rows(report.quotas, report, most_keys=MOST_KEYS))
    if report.jobs.total and not overview.only:
        if report.fleets:
            say()
        say(_jobs_line(report.jobs))
    if notes:
        say()
    say_each(notes)


def _print_headlines(overview: Overview) -> None:
    for fleet in overview.report.fleets:
        if fleet.freshness:
            verdict = overview.diagnosis.verdict_on(fleet.name)
            headline = printable(f"{fleet.name}: {_share(verdict, fleet.freshness)}")
            click.secho(headline, fg=COLOURS.get(verdict.tone), bold=True)
            _print_ages(fleet.freshness, overview.throughput.get(fleet.name))
        if (others := other_schedules_note(fleet)) or fleet.cron:
            say(f"  Schedule: {mid_sentence(fleet.schedule)}{others and f'; {others}'}.")
        if progress := refresh_all_note(fleet, overview.report.now):
            say(f"  {progress}")
    if overview.report.fleets:
        say()


def _jobs_line(jobs: JobCounts) -> str:
    return (
        f"{counted(jobs.total, 'job')}: {jobs.pending:,} pending, {jobs.overdue:,} overdue, "
        f"{jobs.failing:,} failing. Runs: {jobs.waiting:,} waiting, {jobs.running:,} running."
    )


def _row(fleet: FleetStatus) -> list[str]:
    return [
        fleet.name,
        ("cron" if fleet.cron else format_duration(fleet.every))
        + (f" +{fleet.schedules:,}" if fleet.schedules else ""),
        f"{fleet.accounts:,}",
        f"{fleet.failing:,}",
        f"{fleet.parked:,}",
        f"{fleet.overdue_slots:,}",
        span(fleet.lag),
        f"{fleet.running:,}",
        f"{fleet.refreshed:,}",
    ]


def _print_ages(freshness: Freshness, latest: Sample | None) -> None:
    ages = {"p50": freshness.p50, "p99": freshness.p99, "worst": freshness.worst}
    if known := [f"{label} {span(age)}" for label, age in ages.items() if age is not None]:
        say(f"  Data age: {', '.join(known)}.")
    if latest:
        say(
            f"  Latest sample: {latest.refreshed_per_second:,.2f}/s refreshed,"
            f" {latest.failed_per_second:,.2f}/s failed."
        )


def _share(verdict: Verdict, freshness: Freshness) -> str:
    if verdict.caption != "fresh":
        return verdict.headline + (f", {freshness.stale:,} stale" if freshness.stale else "")
    new = f", {freshness.new:,} not called yet" if freshness.new else ""
    return f"{verdict.headline}, {freshness.stale:,} stale{new}"
