from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

import click

from acctsched.cli.output import counted, distance, json_option, print_json_array, say
from acctsched.cli.project import Project

if TYPE_CHECKING:
    from acctsched.api.job_status import JobStatus
    from acctsched.api.status import AccountStatus


@click.command()
@click.argument("fleet_name", metavar="[FLEET]", required=False)
@json_option
@click.pass_obj
def errors(project: Project, fleet_name: str | None, as_json: bool) -> None:
    """List the failing accounts and jobs, with their reasons."""
    scheduler = project.scheduler
    fleets = [scheduler.get_fleet(fleet_name)] if fleet_name else scheduler.fleets()
    now = scheduler.status().now
    accounts = ((fleet.name, account) for fleet in fleets for account in fleet.errors())
    jobs = () if fleet_name else scheduler.failing_jobs()
    if as_json:
        print_json_array(
            chain(
                (_failure_in(name, each) for name, each in accounts),
                map(_failure_of, jobs),
            )
        )
        return
    total = 0
    for name, account in accounts:
        total += 1
        when = f", last {distance(account.failed_at, now)}" if account.failed_at else ""
        say(f"{name} {account.id} ({counted(account.failures, 'failure')}{when}): {account.error}")
    for job in jobs:
        total += 1
        when = f" (last run {distance(job.history[0].started, now)})" if job.history else ""
        say(f"job {job.name}{when}: {job.error}")
    if not total:
        say("No account is failing." if fleet_name else "No account or job is failing.")


def _failure_in(fleet_name: str, account: AccountStatus) -> dict[str, object]:
    # Without its cursor, which can be long and can hold secrets.
    facts = {fact: value for fact, value in vars(account).items() if fact != "cursor"}
    return {"fleet": fleet_name, **facts}


def _failure_of(job: JobStatus) -> dict[str, object]:
    # Without its arguments: this output ends up in alerts, and they can hold secrets.
    facts = ("task", "state", "error", "next_due", "history")
    return {"job": job.name, **{fact: getattr(job, fact) for fact in facts}}
