"""The commands that print the verdicts of `acctsched.diagnosis`."""

import math
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.limit import print_quotas
from acctsched.cli.commands.values import DURATION, as_bad_usage
from acctsched.cli.output import (
    json_option,
    print_facts,
    print_json,
    print_text_table,
    say,
    say_each,
)
from acctsched.cli.project import NO_FLEETS, Project, optional_fleet_argument
from acctsched.core.durations import duration_ms, format_duration, whole_steps
from acctsched.diagnosis.doctor import check_setup
from acctsched.diagnosis.health import VERDICTS, Health, check_health
from acctsched.diagnosis.plan import (
    Limit,
    Plan,
    burst_note,
    plan_supposing,
    plans_for,
    verdict_on,
)
from acctsched.diagnosis.quotas import quota_rows
from acctsched.diagnosis.wording import counted, mid_sentence
from acctsched.errors import StoreUnavailable

if TYPE_CHECKING:
    from acctsched.control.status import Status

MOST_KEYS = 3


@click.command()
@json_option
@click.pass_obj
def health(project: Project, as_json: bool) -> None:
    """Exit with 1 if ticks have stopped, due work is not taken, or work is stuck."""
    try:
        verdict = check_health(project.scheduler)
    except StoreUnavailable as error:
        verdict = Health("unhealthy", [str(error)])
    if as_json:
        print_json(verdict)
    else:
        say_each([VERDICTS[verdict.state], *verdict.problems])
    if verdict.problems:
        raise SystemExit(1)


@click.command()
@json_option
@click.pass_obj
def doctor(project: Project, as_json: bool) -> None:
    """Check Redis, settings, queues, clocks, slots and code for faults."""
    findings = check_setup(project.scheduler)
    if as_json:
        print_json(findings)
    else:
        rows = ([each.check, each.level, each.message] for each in findings)
        print_text_table([["check", "result", "finding"], *rows])
    if any(each.level == "problem" for each in findings):
        raise SystemExit(1)


@click.command()
@optional_fleet_argument
@click.option("--every", type=DURATION, help="Plan for this period instead.")
@click.option("--accounts", type=click.IntRange(1, 10**12), help="Plan for this many instead.")
@json_option
@click.pass_obj
def plan(
    project: Project, fleet_name: str | None, every: str | None, accounts: int | None, as_json: bool
) -> None:
    """Work out the achievable period, and what the wanted one needs."""
    if fleet_name is None and (every is not None or accounts):
        raise click.UsageError("Name the fleet that --every or --accounts is for.")
    report, workers = project.scheduler.status(), project.scheduler.workers()
    if fleet_name is None:
        plans = list(plans_for(report, workers).values())
    else:
        stored = project.scheduler.get_fleet(fleet_name).status()
        with as_bad_usage():
            slots = 0 if every is None else whole_steps(every, duration_ms(report.tick), "--every")
        plans = [plan_supposing(report, workers, stored, slots, accounts or 0)]
    if as_json:
        print_json(plans)
        return
    if not plans:
        say(NO_FLEETS)
    for number, each in enumerate(plans):
        if number:
            say()
        _print_plan(each)
    _print_unplanned(report, plans, only_awaited=fleet_name is not None)


def _print_unplanned(report: "Status", plans: list[Plan], *, only_awaited: bool) -> None:
    """Show the quotas that `take` uses. With `only_awaited`, just those that these fleets await."""
    awaited = {name for plan in plans for name in plan.waitlist_quotas}
    planned = {name for fleet in report.fleets for name in fleet.quotas}
    quotas = [
        quota
        for quota in report.quotas
        if quota.name in awaited or not (only_awaited or quota.name in planned)
    ]
    if quotas:
        say()
        say("Only your code knows what it will `take`, so these have no plan. Their use now:")
        print_quotas(quota_rows(quotas, report, most_keys=MOST_KEYS))


def _print_plan(plan: Plan) -> None:
    say(f"{plan.fleet}: {verdict_on(plan)}")
    schedule = "by their schedules" if plan.is_mixed else mid_sentence(plan.schedule)
    wanted = f"{counted(plan.accounts, 'account')} {schedule}"
    facts = {"Wanted": f"{wanted}, {plan.calls_per_second:,.2f} calls a second"}
    if note := burst_note(plan):
        facts["Each turn"] = note
    if plan.call_time is not None:
        lists = f", up to {plan.bulk:,} accounts each" if plan.bulk > 1 else ""
        facts["A call"] = (
            f"{plan.call_time.total_seconds() * 1000:,.1f} ms,"
            f" {plan.concurrency:,} at once in a process{lists}"
        )
    print_facts(
        facts | {each.words[0].upper() + each.words[1:]: _needs(each) for each in plan.limits}
    )


def _needs(limit: Limit) -> str:
    scale, unit = (60.0, " calls a minute") if limit.name == "rate" else (1, "")
    if limit.window:
        scale, unit = limit.window.total_seconds(), f" calls in {format_duration(limit.window)}"
    needed = math.ceil(round(limit.needed * scale, 6))
    available = limit.cap or round(limit.available * scale, 1)
    load = f" ({limit.load:.0%} load)" if limit.available else ""
    return f"needs {needed:,}{unit}, has {available:,}{load}"
