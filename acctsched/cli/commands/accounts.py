from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from acctsched.cli.files.spool import checked_ids
from acctsched.cli.output import (
    counted,
    json_option,
    print_json,
    print_json_array,
    printable,
    say,
    warn,
)
from acctsched.cli.progress import progress_bar
from acctsched.cli.project import Project
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.api.membership import Progress


@click.group()
def accounts() -> None:
    """Add, remove, move and list a fleet's accounts."""


def _known_encoding(context: click.Context, option: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown. Try cp1252 or utf-16.") from None
    return name


def _takes_id_file(command: Callable[..., None]) -> Callable[..., None]:
    parameters = [
        click.argument("fleet_name", metavar="FLEET"),
        click.argument("file", type=click.File("rb")),
        click.option("--column", metavar="NAME", help="The CSV column that holds the ids."),
        click.option("--plain", is_flag=True, help="Take every line as one id, exactly as it is."),
        click.option(
            "--encoding",
            default="utf-8-sig",
            metavar="NAME",
            callback=_known_encoding,
            help="The file's encoding, if it is not UTF-8.",
        ),
        click.option("--dry-run", is_flag=True, help="Count the changes without making them."),
        json_option,
    ]
    for parameter in reversed(parameters):
        command = parameter(command)
    return command


@accounts.command()
@_takes_id_file
@click.pass_obj
def add(
    project: Project,
    /,
    fleet_name: str,
    file: BinaryIO,
    dry_run: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Add the ids in FILE: a list or CSV, or - for standard input."""
    fleet = project.scheduler.get_fleet(fleet_name)
    read, added = _apply(fleet.add, "Adding", fleet, file, dry_run, reading)
    if as_json:
        _print_outcome(fleet, dry_run, read=read, added=added, already_present=read - added)
        return
    verb = "Would add" if dry_run else "Added"
    say(f"{verb} {counted(added, 'account')} to {fleet.name}; {read - added:,} already present.")
    _print_balance(fleet)


@accounts.command()
@_takes_id_file
@click.pass_obj
def remove(
    project: Project,
    /,
    fleet_name: str,
    file: BinaryIO,
    dry_run: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Remove the ids in FILE: a list or CSV, or - for standard input."""
    fleet = project.scheduler.get_fleet(fleet_name)
    read, gone = _apply(fleet.remove, "Removing", fleet, file, dry_run, reading)
    if as_json:
        _print_outcome(fleet, dry_run, read=read, removed=gone, not_present=read - gone)
        return
    verb = "Would remove" if dry_run else "Removed"
    say(f"{verb} {counted(gone, 'account')} from {fleet.name}; {read - gone:,} not present.")
    _print_balance(fleet)


@accounts.command()
@_takes_id_file
@click.option("--to", "target_name", metavar="FLEET", required=True, help="The fleet they join.")
@click.pass_obj
def move(
    project: Project,
    /,
    fleet_name: str,
    file: BinaryIO,
    target_name: str,
    dry_run: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Move the ids in FILE to another fleet, with their history."""
    fleet, target = map(project.scheduler.get_fleet, (fleet_name, target_name))
    if target.name == fleet.name or target.id_type is not fleet.id_type:
        raise AcctschedError(f"--to must be another fleet with ids={fleet.id_type.__name__}.")

    def change(ids: Iterable[int | str], dry_run: bool, progress: Progress) -> int:
        if dry_run:
            return fleet.remove(ids, dry_run=True, progress=progress)
        return fleet.move(ids, to=target)

    read, moved = _apply(change, "Moving", fleet, file, dry_run, reading)
    if as_json:
        absent = read - moved
        _print_outcome(fleet, dry_run, to=target.name, read=read, moved=moved, not_present=absent)
        return
    say(
        f"{'Would move' if dry_run else 'Moved'} {counted(moved, 'account')} from {fleet.name} "
        f"to {target.name}; {read - moved:,} not present."
    )


@accounts.command("list")
@click.argument("fleet_name", metavar="FLEET")
@json_option
@click.pass_obj
def list_ids(project: Project, fleet_name: str, as_json: bool) -> None:
    """Print a fleet's ids, one a line."""
    fleet = project.scheduler.get_fleet(fleet_name)
    if as_json:
        print_json_array(fleet)
        return
    escaped = 0
    for text in map(str, fleet):
        escaped += not text.isprintable()
        sys.stdout.write(f"{printable(text)}\n")
    # Flushing here lets click end quietly on a broken pipe; at exit Python would complain.
    sys.stdout.flush()
    if escaped:
        warn(f"Unprintable characters are escaped in {counted(escaped, 'id')}; --json is exact.")


def _apply(
    change: Callable[..., int],
    label: str,
    fleet: Fleet,
    file: BinaryIO,
    dry_run: bool,
    reading: dict[str, Any],
) -> tuple[int, int]:
    """Return how many ids the file holds, and how many of them changed the fleet."""
    if reading["plain"] and reading["column"]:
        raise click.UsageError("--plain reads a file without columns: drop it or --column.")
    with (
        checked_ids(file, fleet, **reading) as spool,
        progress_bar("Comparing" if dry_run else label, 2 * spool.count) as report,
    ):
        if not spool.count:
            warn(f"{file.name} holds no ids.")
        # The ids are all sorted before any is applied: each half of the bar is one of the two.
        return spool.count, change(
            spool.replay(report), dry_run=dry_run, progress=lambda done: report(spool.count + done)
        )


def _print_outcome(fleet: Fleet, dry_run: bool, **facts: int | str) -> None:
    print_json({"fleet": fleet.name, "dry_run": dry_run, **facts, "balance": fleet.balance()})


def _print_balance(fleet: Fleet) -> None:
    balance = fleet.balance()
    say(
        f"It has {counted(balance.accounts, 'account')} in {balance.filled:,} of "
        f"{counted(balance.slots, 'slot')}, {balance.smallest:,} to {balance.largest:,} a slot."
    )
