"""The operator's controls over a fleet's accounts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.errors import cause_option, find_causes
from acctsched.cli.commands.id_arguments import TakesIds, parsed_ids
from acctsched.cli.commands.refresh_all import refresh_all
from acctsched.cli.output import dry_run_option, json_option, print_json, say, say_each, warn
from acctsched.cli.project import Project, fleet_argument
from acctsched.diagnosis.overview import Diagnosis
from acctsched.diagnosis.wording import PARKED, counted, moment
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.fleets.status.accounts import AccountStatus


@click.command(cls=TakesIds)
@fleet_argument
@click.argument("account_ids", metavar="[ID]...", nargs=-1)
@click.option("--force", is_flag=True, help="Lift an account's own RetryAfter.")
@click.option("--all", "everyone", is_flag=True, help="Every account that is not parked.")
@click.option("--wait/--no-wait", default=None, help="Follow --all to its end [on a terminal].")
@json_option
@click.pass_obj
def refresh(
    project: Project,
    fleet_name: str,
    account_ids: tuple[str, ...],
    force: bool,
    everyone: bool,
    wait: bool | None,
    as_json: bool,
) -> None:
    """Refresh accounts now, without moving their turns."""
    if everyone == bool(account_ids):
        raise click.UsageError("Give ids or --all, and only one of them.")
    if (force and everyone) or (wait and not everyone):
        raise click.UsageError("--force goes with ids, and --wait with --all.")
    fleet = project.scheduler.get_fleet(fleet_name)
    if everyone:
        refresh_all(project.scheduler, fleet, wait, as_json)
        return
    accounts = _members(fleet, account_ids)
    if parked := [account.id for account in accounts if account.state == "parked"]:
        raise AcctschedError(f"Account {parked[0]!r} is parked. Unpark it first.")
    for account in accounts:
        fleet.refresh_now(account.id, force)
    # These are the accounts' own waits. Waits of the whole fleet are in the notes.
    waiting = [fleet.describe(account.id) for account in accounts if account.not_before]
    later = {account.id: account.not_before for account in waiting if account.not_before}
    if as_json:
        waits = [{"id": account_id, "not_before": start} for account_id, start in later.items()]
        notes = notes_for(project, [fleet])
        print_json(
            {"fleet": fleet.name, "requested": len(accounts), "waiting": waits, "notes": notes}
        )
        return
    say(
        f"Asked for a refresh of {counted(len(accounts), 'account')} in {fleet.name}."
        " `acctsched why` gives the outcome."
    )
    for account_id, start in later.items():
        say(
            f"Account {account_id!r} waits until {moment(start, project.scheduler.now)}"
            + (
                ", as a call in its old fleet may last that long."
                if force
                else ". If its handler asked for that with RetryAfter, --force lifts it."
            )
        )
    say_each(notes_for(project, [fleet]))


@click.command(cls=TakesIds)
@fleet_argument
@click.argument("account_ids", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", default=PARKED, help="Shown by why.")
@json_option
@click.pass_obj
def park(
    project: Project, fleet_name: str, account_ids: tuple[str, ...], reason: str, as_json: bool
) -> None:
    """Leave accounts out of every refresh."""
    fleet = project.scheduler.get_fleet(fleet_name)
    accounts = _members(fleet, account_ids)
    for account in accounts:
        fleet.park(account.id, reason)
    if as_json:
        print_json({"fleet": fleet.name, "parked": len(accounts)})
    else:
        say(f"Parked {counted(len(accounts), 'account')} in {fleet.name}.")


@click.command(cls=TakesIds)
@fleet_argument
@click.argument("account_ids", metavar="[ID]...", nargs=-1)
@cause_option
@click.option("--all", "everyone", is_flag=True, help="Every parked account.")
@dry_run_option
@json_option
@click.pass_obj
def unpark(
    project: Project,
    fleet_name: str,
    account_ids: tuple[str, ...],
    cause: str | None,
    everyone: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Let parked accounts be refreshed again."""
    if [bool(account_ids), cause is not None, everyone].count(True) != 1:
        raise click.UsageError("Give ids, --cause or --all, and only one of them.")
    fleet = project.scheduler.get_fleet(fleet_name)
    if account_ids:
        unparked = _unpark_each(fleet, account_ids, dry_run)
    else:
        parked = fleet.status().parked if cause is None else _parked_for(fleet, cause)
        unparked = parked if dry_run else fleet.unpark_all(cause)
    if as_json:
        print_json({"fleet": fleet.name, "dry_run": dry_run, "unparked": unparked})
    else:
        verb = "Would unpark" if dry_run else "Unparked"
        say(f"{verb} {counted(unparked, 'account')} in {fleet.name}.")


@click.command()
@fleet_argument
@cause_option
@dry_run_option
@json_option
@click.pass_obj
def retry(
    project: Project, fleet_name: str, cause: str | None, dry_run: bool, as_json: bool
) -> None:
    """Make failing accounts due now."""
    fleet = project.scheduler.get_fleet(fleet_name)
    if cause is not None and all(each.parked for each in find_causes(fleet, cause)):
        raise AcctschedError("That cause's accounts are parked. Use unpark.")
    retried = fleet.retry(cause, dry_run=dry_run)
    if as_json:
        print_json({"fleet": fleet.name, "dry_run": dry_run, "retried": retried})
        return
    verb = "Would make" if dry_run else "Made"
    say(f"{verb} {counted(retried, 'failing account')} of {fleet.name} due now.")
    say_each(notes_for(project, [fleet]))


def _parked_for(fleet: Fleet, cause: str) -> int:
    if parked := sum(each.accounts for each in find_causes(fleet, cause) if each.parked):
        return parked
    raise AcctschedError("That cause's accounts are failing, not parked. Use retry.")


def _unpark_each(fleet: Fleet, texts: Iterable[str], dry_run: bool) -> int:
    unparked = 0
    for account in _members(fleet, texts):
        if account.state != "parked":
            warn(f"Account {account.id!r} was not parked.")
            continue
        if not dry_run:
            fleet.unpark(account.id)
        unparked += 1
    return unparked


def _members(fleet: Fleet, texts: Iterable[str]) -> list[AccountStatus]:
    """Look up every account before any is changed, so that one wrong id changes nothing."""
    return [fleet.describe(each) for each in dict.fromkeys(parsed_ids(fleet, texts))]


def notes_for(project: Project, fleets: list[Fleet]) -> list[str]:
    return Diagnosis(project.scheduler).texts_on([fleet.name for fleet in fleets])
