from __future__ import annotations

import json
from datetime import datetime
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.id_arguments import TakesIds, parsed_ids
from acctsched.cli.output import json_option, print_facts, print_json, say_each, shown_fields
from acctsched.cli.project import Project, fleet_argument
from acctsched.core.durations import format_duration
from acctsched.core.secrets import safe_text
from acctsched.diagnosis.overview import Diagnosis
from acctsched.diagnosis.quotas import place_in_words, quota_in_words
from acctsched.diagnosis.wording import moment

if TYPE_CHECKING:
    from acctsched.fleets.status.accounts import AccountStatus

CURSOR_WIDTH = 80


@click.command(cls=TakesIds)
@fleet_argument
@click.argument("account_id", metavar="ID")
@json_option
@click.pass_obj
def why(project: Project, fleet_name: str, account_id: str, as_json: bool) -> None:
    """Explain one account: its state, its next turn and what holds it back."""
    fleet = project.scheduler.get_fleet(fleet_name)
    account = fleet.describe(*parsed_ids(fleet, [account_id]))
    diagnosis = Diagnosis(project.scheduler)
    diagnosis.read_freshness([fleet.name])
    report, notes = diagnosis.status, diagnosis.texts_on([fleet.name])
    explained, place = diagnosis.explain(fleet.name, account), account.waitlisted
    forecast, waits_for = explained.forecast, explained.waits_for
    if as_json:
        fields = shown_fields(account) | {"forecast": forecast, "next_try": explained.next_try}
        if place:
            fields["next_due"] = forecast and forecast.at
        print_json({"fleet": fleet.name, **fields, "waits_for": waits_for, "notes": notes})
        return
    facts = {
        "Account": f"{account.id} in {fleet.name}",
        "State": explained.state
        + ", stale" * (account.stale and explained.state != "stale")
        + ", in a running batch" * account.running,
        "Schedule": account.schedule
        + (", its own" if account.has_own_schedule else ", the fleet's"),
        "Slot": f"{account.slot} of {account.slots}",
        "Last success": moment(account.last_success, report.now),
        "Next try": explained.next_try_words or moment(explained.next_try, report.now),
    }
    if account.next_in:
        facts["Next in"] = f"{format_duration(account.next_in)}, as its last success asked"
    if explained.waits_for_words:
        facts["Waits for"] = explained.waits_for_words
    if place:
        facts["Waitlist"] = f"for {place_in_words(place, forecast)}"
    if waits_for == "own_retry_after":
        facts["Not before"] = moment(account.not_before, report.now)
    facts |= _history(account, report.now)
    if quotas := report.fleet_quotas.get(fleet.name):
        facts["Quotas" if quotas[1:] else "Quota"] = "; ".join(map(quota_in_words, quotas))
    print_facts(facts)
    say_each(notes)


def _history(account: AccountStatus, now: datetime) -> dict[str, str]:
    facts = {}
    if account.failures:
        facts["Failures"] = f"{account.failures}, last at {moment(account.failed_at, now)}"
    if account.failing_since:
        facts["Failing since"] = moment(account.failing_since, now)
    if account.parked is not None:
        facts["Parked"] = account.parked
    elif account.error:
        facts["Error"] = account.error
    if account.cursor is not None:
        facts["Cursor"] = _cut_short(safe_text(json.dumps(account.cursor, ensure_ascii=False)))
    return facts


def _cut_short(text: str) -> str:
    return text if len(text) <= CURSOR_WIDTH else f"{text[:CURSOR_WIDTH]}..."
