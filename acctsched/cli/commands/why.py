import dataclasses

import click

from acctsched.cli.commands.status import clock_notes, fleet_notes
from acctsched.cli.files.cells import id_parser
from acctsched.cli.output import json_option, moment, print_facts, print_json, say
from acctsched.cli.project import Project


# Passing unknown options on lets a negative id through.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("fleet_name", metavar="FLEET")
@click.argument("account_id", metavar="ID")
@json_option
@click.pass_obj
def why(project: Project, fleet_name: str, account_id: str, as_json: bool) -> None:
    """Explain one account: its state, last success and next turn."""
    fleet = project.scheduler.get_fleet(fleet_name)
    account = fleet.describe(id_parser(fleet)(account_id))
    report, fleet_status = project.scheduler.status(), fleet.status()
    notes = [*clock_notes(report), *fleet_notes(fleet_status)]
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
    if account.error:
        facts["Failures"] = f"{account.failures}, last at {moment(account.failed_at, report.now)}"
        facts["Error"] = account.error
    if account.parked is not None:
        facts["Parked"] = account.parked
    print_facts(facts)
    for note in notes:
        say(note)
