from __future__ import annotations

import dataclasses
import json
from datetime import datetime
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.id_arguments import TakesIds, parsed_ids
from acctsched.cli.output import json_option, print_facts, print_json, say
from acctsched.cli.project import Project
from acctsched.core.secrets import safe_text
from acctsched.diagnosis.notes import limits_in_words, notes_on
from acctsched.diagnosis.wording import moment

if TYPE_CHECKING:
    from acctsched.fleets.status.models import AccountStatus, FleetStatus

CURSOR_WIDTH = 80
WAITS = {
    "parked": "being unparked",
    "own_retry_after": "the end of its own RetryAfter",
    "pause": "the end of its fleet's pause",
    "copy": "its fleet to be copied to a new period or placement",
    "retry_after": "the end of a RetryAfter that holds its whole fleet",
    "breaker": "its fleet's circuit breaker",
    "quota": "its fleet's quota",
    "worker": "a worker",
    "backlog": "older work of its fleet",
}
# These end by themselves as work is done, so they say nothing of an account that is not yet due.
QUEUEING = ("quota", "worker", "backlog")


@click.command(cls=TakesIds)
@click.argument("fleet_name", metavar="FLEET")
@click.argument("account_id", metavar="ID")
@json_option
@click.pass_obj
def why(project: Project, fleet_name: str, account_id: str, as_json: bool) -> None:
    """Explain one account: its state, its next turn and what holds it back."""
    fleet = project.scheduler.get_fleet(fleet_name)
    account = fleet.describe(*parsed_ids(fleet, [account_id]))
    report, fleet_status = project.scheduler.status(), fleet.status()
    notes = notes_on([fleet_status], report)
    waits_for = _waits_for(account, fleet_status, report.now)
    if as_json:
        fields = dataclasses.asdict(account)
        print_json({"fleet": fleet.name, **fields, "waits_for": waits_for, "notes": notes})
        return
    facts = {
        "Account": f"{account.id} in {fleet.name}",
        "State": account.state + (", in a running batch" if account.running else ""),
        "Slot": f"{account.slot} of {fleet_status.slots}",
        "Last success": moment(account.last_success, report.now),
        "Next due": moment(account.next_due, report.now),
    }
    if waits_for:
        facts["Waits for"] = WAITS[waits_for]
    if waits_for == "own_retry_after":
        facts["Not before"] = moment(account.not_before, report.now)
    facts |= _history(account, report.now)
    for quota in report.quotas:
        if quota.name == fleet_status.quota:
            facts["Quota"] = f"{quota.name} ({limits_in_words(quota)})"
    print_facts(facts)
    for note in notes:
        say(note)


def _history(account: AccountStatus, now: datetime) -> dict[str, str]:
    facts = {}
    if account.failures:
        facts["Failures"] = f"{account.failures}, last at {moment(account.failed_at, now)}"
    if account.parked is not None:
        facts["Parked"] = account.parked
    elif account.error:
        facts["Error"] = account.error
    if account.cursor is not None:
        facts["Cursor"] = _cut_short(safe_text(json.dumps(account.cursor, ensure_ascii=False)))
    return facts


def _waits_for(account: AccountStatus, fleet: FleetStatus, now: datetime) -> str | None:
    if account.next_due is None:
        return "parked"
    if account.running:
        return None
    if account.not_before and account.not_before > now:
        return "own_retry_after"
    return None if account.next_due > now and fleet.waits_for in QUEUEING else fleet.waits_for


def _cut_short(text: str) -> str:
    return text if len(text) <= CURSOR_WIDTH else f"{text[:CURSOR_WIDTH]}..."
