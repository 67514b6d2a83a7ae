from __future__ import annotations

import shlex
from collections.abc import Iterable
from datetime import datetime
from itertools import chain, islice
from typing import TYPE_CHECKING

import click

from acctsched.cli.output import json_option, print_json_array, say
from acctsched.cli.project import Project, optional_fleet_argument
from acctsched.diagnosis.wording import counted, distance
from acctsched.errors import NotFound

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.fleets.status.accounts import AccountStatus, Cause
    from acctsched.jobs.status import JobStatus

cause_option = click.option("--cause", metavar="CAUSE", help="Only this cause, as errors names it.")


@click.command()
@optional_fleet_argument
@cause_option
@click.option("--each", is_flag=True, help="List every account and job, ungrouped.")
@click.option("--exact", is_flag=True, help="Count every parked account, where a sample would do.")
@click.option("--limit", type=click.IntRange(1), default=20, help="Causes a fleet, and jobs (20).")
@json_option
@click.pass_obj
def errors(
    project: Project,
    fleet_name: str | None,
    cause: str | None,
    each: bool,
    exact: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Show what is failing or parked, grouped by cause."""
    if cause is not None and fleet_name is None:
        raise click.UsageError("Name the fleet that --cause is in.")
    fleets, report = project.fleets(fleet_name), project.scheduler.status()
    chosen = [] if cause is None else find_causes(fleets[0], cause)
    jobs = islice(() if fleet_name else project.scheduler.failing_jobs(), None if each else limit)
    if each:
        accounts = (
            (fleet.name, one) for fleet in fleets for one in _parked_or_failing(fleet, cause)
        )
        facts = (account_facts(*one) for one in accounts)
        lines: Iterable[str] = (_account_line(*one, report.now) for one in accounts)
    else:
        survey = project.scheduler.survey(fleet_name)
        causes = [(fleets[0].name, chosen)] if chosen else survey.causes(exact=exact).items()
        facts = (_cause_facts(name, one) for name, found in causes for one in found[:limit])
        lines = (line for name, found in causes for line in _fleet_lines(name, found, limit))
    if as_json:
        print_json_array(chain(facts, map(_job_facts, jobs)))
        return
    is_empty = True
    for line in chain(lines, (_job_line(job, report.now) for job in jobs)):
        is_empty = False
        say(line)
    if is_empty:
        say("No account is failing." if fleet_name else "No account or job is failing.")
    if not (each or fleet_name) and report.jobs.failing > limit:
        say(f"And {counted(report.jobs.failing - limit, 'more job')}. --each lists them all.")


def find_causes(fleet: Fleet, cause_id: str) -> list[Cause]:
    """The causes with this id: two, if release 0.1.0 stored a failure in the words of a park."""
    if found := [cause for cause in fleet.causes(exact=True) if cause.id == cause_id]:
        return found
    raise NotFound(f"{fleet.name} has no cause {cause_id!r}. `acctsched errors` lists them.")


def account_facts(fleet_name: str, account: AccountStatus) -> dict[str, object]:
    # The cursor is left out, because it can be long and can hold secrets.
    facts = {fact: value for fact, value in vars(account).items() if fact != "cursor"}
    return {"fleet": fleet_name, **facts}


def _parked_or_failing(fleet: Fleet, cause: str | None) -> Iterable[AccountStatus]:
    """Parked accounts, then failing ones. An account that is both is listed once."""
    parked = set()
    for account in fleet.parked(cause):
        parked.add(account.id)
        yield account
    yield from (account for account in fleet.errors(cause) if account.id not in parked)


def _cause_facts(fleet_name: str, cause: Cause) -> dict[str, object]:
    facts = {fact: value for fact, value in vars(cause).items() if fact != "id"}
    return {"fleet": fleet_name, "cause": cause.id, **facts}


def _fleet_lines(fleet_name: str, causes: list[Cause], limit: int) -> Iterable[str]:
    for cause in causes[:limit]:
        state, verb = ("parked", "unpark") if cause.parked else ("failing", "retry")
        about, others = "about " if cause.estimated else "", cause.accounts - len(cause.ids)
        more = f" and {about}{others:,} more" if others > 0 else ""
        yield f"{fleet_name}: {about}{counted(cause.accounts, 'account')} {state}: {cause.error}"
        if cause.where:
            yield f"  Raised at: {cause.where}"
        if cause.status:
            yield f"  Status: {cause.status}"
        yield f"  Ids: {', '.join(map(str, cause.ids))}{more}"
        yield from (f"  | {line}" for line in (cause.traceback or "").splitlines())
        yield f"  Once fixed: {shlex.join(['acctsched', verb, fleet_name, '--cause', cause.id])}"
        yield ""
    if rest := causes[limit:]:
        yield (
            f"{fleet_name} has {counted(len(rest), 'more cause')}, with"
            f" {counted(sum(cause.accounts for cause in rest), 'account')}. --limit shows more."
        )
    if any(cause.estimated for cause in causes):
        yield f"The parked accounts of {fleet_name} were sampled. --exact finds rare causes too."


def _account_line(fleet_name: str, account: AccountStatus, now: datetime) -> str:
    if account.state == "parked":
        return f"{fleet_name} {account.id} (parked): {account.error}"
    when = f", last {distance(account.failed_at, now)}" if account.failed_at else ""
    if account.failures > 1 and account.failing_since:
        when = f", first {distance(account.failing_since, now)}{when}"
    failures = counted(account.failures, "failure")
    return f"{fleet_name} {account.id} ({failures}{when}): {account.error}"


def _job_line(job: JobStatus, now: datetime) -> str:
    when = f" (last run {distance(job.history[0].started, now)})" if job.history else ""
    return f"job {job.name}{when}: {job.error}"


def _job_facts(job: JobStatus) -> dict[str, object]:
    # The job's arguments are left out, because they can hold secrets and this ends up in alerts.
    facts = ("task", "state", "error", "next_due", "history")
    return {"job": job.name, **{fact: getattr(job, fact) for fact in facts}}
