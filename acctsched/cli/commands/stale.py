from __future__ import annotations

from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.errors import account_facts
from acctsched.cli.output import json_option, print_json_array, print_text_table, say, say_each
from acctsched.cli.project import Project, optional_fleet_argument
from acctsched.diagnosis.overview import Diagnosis
from acctsched.diagnosis.quotas import place_in_words
from acctsched.diagnosis.wording import distance

if TYPE_CHECKING:
    from acctsched.fleets.status.accounts import AccountStatus

HEADINGS = ["fleet", "account", "state", "last success", "next try", "schedule", "reason"]


@click.command()
@optional_fleet_argument
@click.option(
    "--limit", type=click.IntRange(1, 1000), default=20, help="Accounts for each fleet (20)."
)
@json_option
@click.pass_obj
def stale(project: Project, fleet_name: str | None, limit: int, as_json: bool) -> None:
    """List the stale accounts, the oldest data first."""
    by_fleet = project.scheduler.survey(fleet_name).stale(limit)
    accounts = [(name, account) for name, found in by_fleet.items() for account in found]
    if as_json:
        print_json_array(account_facts(*each) for each in accounts)
        return
    if not accounts:
        say("No account is stale.")
        return
    # If every fleet is asked about, reading their freshness with the status saves a second pass.
    report = project.scheduler.status(freshness=fleet_name is None)
    diagnosis = Diagnosis(project.scheduler, report)
    print_text_table([HEADINGS, *(_row(*each, diagnosis) for each in accounts)])
    names = [name for name, found in by_fleet.items() if found]
    diagnosis.read_freshness(names)
    say_each(diagnosis.texts_on(names))


def _row(fleet_name: str, account: AccountStatus, diagnosis: Diagnosis) -> list[str]:
    now, explained = diagnosis.status.now, diagnosis.explain(fleet_name, account, forecasts=False)
    next_try = explained.next_try
    waiting = f"Waits for {place_in_words(account.waitlisted)}." if account.waitlisted else None
    return [
        fleet_name,
        str(account.id),
        explained.state,
        distance(account.last_success, now) if account.last_success else "never",
        distance(next_try, now) if next_try else explained.next_try_words or "",
        account.schedule,
        " ".join(filter(None, [waiting, account.error])),
    ]
