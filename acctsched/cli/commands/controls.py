"""The operator's controls over a fleet and its accounts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.errors import cause_option, find_causes
from acctsched.cli.commands.jobs.values import read_instant
from acctsched.cli.files.cells import id_parser
from acctsched.cli.notes import notes_on
from acctsched.cli.output import counted, json_option, moment, print_json, say, warn
from acctsched.cli.project import Project
from acctsched.errors import AcctschedError
from acctsched.rules.durations import parse_duration

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.api.status import AccountStatus

# Passing unknown options on lets a negative id through.
TAKES_IDS = {"ignore_unknown_options": True}

fleet_argument = click.argument("fleet_name", metavar="FLEET")
ids_argument = click.argument("account_ids", metavar="ID...", nargs=-1, required=True)


@click.command(context_settings=TAKES_IDS)
@fleet_argument
@ids_argument
@click.pass_obj
def refresh(project: Project, fleet_name: str, account_ids: tuple[str, ...]) -> None:
    """Refresh accounts now, without moving their turns."""
    fleet = project.scheduler.get_fleet(fleet_name)
    accounts = _members(fleet, account_ids)
    if parked := [account.id for account in accounts if account.state == "parked"]:
        raise AcctschedError(f"Account {parked[0]!r} is parked. Unpark it first.")
    for account in accounts:
        fleet.refresh_now(account.id)
    say(
        f"Asked for a refresh of {counted(len(accounts), 'account')} in {fleet.name}."
        " `acctsched why` gives the outcome."
    )
    _print_notes(project, fleet)


@click.command()
@fleet_argument
@click.option("--reason", default="Paused by an operator.", help="Shown by status and why.")
@click.option("--for", "length", metavar="DURATION", help="Resume by itself after this long.")
@click.option("--until", metavar="TIME", help="Resume by itself then, such as 2027-02-01T09:00Z.")
@click.option("--tz", metavar="ZONE", help="The zone of a TIME with no offset.")
@click.pass_obj
def pause(
    project: Project,
    fleet_name: str,
    reason: str,
    length: str | None,
    until: str | None,
    tz: str | None,
) -> None:
    """Start no call in a fleet until it is resumed."""
    if length is not None and until is not None:
        raise click.UsageError("Give --for or --until, not both.")
    ends = None if until is None else read_instant(until, tz, "--until")
    fleet, now = project.scheduler.get_fleet(fleet_name), project.scheduler.status().now
    if length is not None:
        ends = now + parse_duration(length, "--for")
    if ends is not None and ends <= now:
        raise AcctschedError(f"The pause would be over already, at {moment(ends, now)}.")
    fleet.pause(reason, until=ends)
    say(f"Paused {fleet.name} until {moment(ends, now) if ends else 'it is resumed'}.")


@click.command()
@fleet_argument
@click.pass_obj
def resume(project: Project, fleet_name: str) -> None:
    """Let a paused fleet run again, and catch up."""
    fleet = project.scheduler.get_fleet(fleet_name)
    before = fleet.status()
    fleet.resume()
    if before.paused is None:
        say(f"{fleet.name} was not paused.")
    else:
        say(f"Resumed {fleet.name}, with {counted(before.overdue_slots, 'slot')} to catch up.")
    _print_notes(project, fleet)


@click.command(context_settings=TAKES_IDS)
@fleet_argument
@click.argument("account_id", metavar="ID")
@click.option("--reason", default="Parked by an operator.", help="Shown by why.")
@click.pass_obj
def park(project: Project, fleet_name: str, account_id: str, reason: str) -> None:
    """Leave an account out of every refresh."""
    fleet = project.scheduler.get_fleet(fleet_name)
    checked = id_parser(fleet)(account_id)
    fleet.park(checked, reason)
    say(f"Parked {checked} in {fleet.name}.")


@click.command(context_settings=TAKES_IDS)
@fleet_argument
@click.argument("account_ids", metavar="[ID]...", nargs=-1)
@cause_option
@click.option("--all", "everyone", is_flag=True, help="Every parked account.")
@json_option
@click.pass_obj
def unpark(
    project: Project,
    fleet_name: str,
    account_ids: tuple[str, ...],
    cause: str | None,
    everyone: bool,
    as_json: bool,
) -> None:
    """Let parked accounts be refreshed again."""
    if [bool(account_ids), cause is not None, everyone].count(True) != 1:
        raise click.UsageError("Give ids, --cause or --all, and only one of them.")
    fleet = project.scheduler.get_fleet(fleet_name)
    if cause is not None and not any(each.parked for each in find_causes(fleet, cause)):
        raise AcctschedError("That cause's accounts are failing, not parked. Use retry.")
    unparked = _unpark_each(fleet, account_ids) if account_ids else fleet.unpark_all(cause)
    if as_json:
        print_json({"fleet": fleet.name, "unparked": unparked})
    else:
        say(f"Unparked {counted(unparked, 'account')} in {fleet.name}.")


@click.command()
@fleet_argument
@cause_option
@json_option
@click.pass_obj
def retry(project: Project, fleet_name: str, cause: str | None, as_json: bool) -> None:
    """Make failing accounts due now."""
    fleet = project.scheduler.get_fleet(fleet_name)
    if cause is not None and all(each.parked for each in find_causes(fleet, cause)):
        raise AcctschedError("That cause's accounts are parked. Use unpark.")
    retried = fleet.retry(cause)
    if as_json:
        print_json({"fleet": fleet.name, "retried": retried})
        return
    say(f"Made {counted(retried, 'failing account')} of {fleet.name} due now.")
    _print_notes(project, fleet)


def _unpark_each(fleet: Fleet, texts: Iterable[str]) -> int:
    unparked = 0
    for account in _members(fleet, texts):
        if account.state == "parked":
            fleet.unpark(account.id)
            unparked += 1
        else:
            warn(f"Account {account.id!r} was not parked.")
    return unparked


def _members(fleet: Fleet, texts: Iterable[str]) -> list[AccountStatus]:
    """All are looked up first, so that one wrong id changes nothing."""
    return [fleet.describe(each) for each in dict.fromkeys(map(id_parser(fleet), texts))]


def _print_notes(project: Project, fleet: Fleet) -> None:
    for note in notes_on([fleet.status()], project.scheduler.status()):
        say(note)
