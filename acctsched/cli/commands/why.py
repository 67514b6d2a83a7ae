import dataclasses
import json

import click

from acctsched.cli.commands.controls import TAKES_IDS
from acctsched.cli.files.cells import id_parser
from acctsched.cli.notes import limits_in_words, notes_on
from acctsched.cli.output import json_option, moment, print_facts, print_json, say
from acctsched.cli.project import Project
from acctsched.rules.secrets import safe_text

CURSOR_WIDTH = 80


@click.command(context_settings=TAKES_IDS)
@click.argument("fleet_name", metavar="FLEET")
@click.argument("account_id", metavar="ID")
@json_option
@click.pass_obj
def why(project: Project, fleet_name: str, account_id: str, as_json: bool) -> None:
    """Explain one account: its state, last success and next turn."""
    fleet = project.scheduler.get_fleet(fleet_name)
    account = fleet.describe(id_parser(fleet)(account_id))
    report, fleet_status = project.scheduler.status(), fleet.status()
    notes = notes_on([fleet_status], report)
    if as_json:
        print_json({"fleet": fleet.name, **dataclasses.asdict(account), "notes": notes})
        return
    facts = {
        "Account": f"{account.id} in {fleet.name}",
        "State": account.state + (", in a running batch" if account.running else ""),
        "Slot": f"{account.slot} of {fleet_status.slots}",
        "Last success": moment(account.last_success, report.now),
        "Next due": moment(account.next_due, report.now),
    }
    if account.failures:
        facts["Failures"] = f"{account.failures}, last at {moment(account.failed_at, report.now)}"
    if account.parked is not None:
        facts["Parked"] = account.parked
    elif account.error:
        facts["Error"] = account.error
    if account.cursor is not None:
        facts["Cursor"] = _cut_short(safe_text(json.dumps(account.cursor, ensure_ascii=False)))
    for quota in report.quotas:
        if quota.name == fleet_status.quota:
            facts["Quota"] = f"{quota.name} ({limits_in_words(quota)})"
    print_facts(facts)
    for note in notes:
        say(note)


def _cut_short(text: str) -> str:
    return text if len(text) <= CURSOR_WIDTH else f"{text[:CURSOR_WIDTH]}..."
