from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from acctsched.cli.commands.id_files import apply_file, print_balance, print_outcome, takes_id_file
from acctsched.cli.commands.sync import sync
from acctsched.cli.output import (
    counted,
    json_option,
    print_json_array,
    printable,
    say,
    warn,
)
from acctsched.cli.project import Project
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched.api.membership import Progress


@click.group(commands=[sync])
def accounts() -> None:
    """Add, sync, remove, move and list a fleet's accounts."""


@accounts.command()
@takes_id_file()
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
    """Add the ids in FILE: a list, CSV, JSON or xlsx, or - for standard input."""
    fleet = project.scheduler.get_fleet(fleet_name)
    read, added = apply_file(fleet.add, "Adding", fleet, file, dry_run, reading)
    if as_json:
        print_outcome(fleet, dry_run, read=read, added=added, already_present=read - added)
        return
    verb = "Would add" if dry_run else "Added"
    say(f"{verb} {counted(added, 'account')} to {fleet.name}; {read - added:,} already present.")
    print_balance(fleet)


@accounts.command()
@takes_id_file()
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
    """Remove the ids in FILE: a list, CSV, JSON or xlsx, or - for standard input."""
    fleet = project.scheduler.get_fleet(fleet_name)
    read, gone = apply_file(fleet.remove, "Removing", fleet, file, dry_run, reading)
    if as_json:
        print_outcome(fleet, dry_run, read=read, removed=gone, not_present=read - gone)
        return
    verb = "Would remove" if dry_run else "Removed"
    say(f"{verb} {counted(gone, 'account')} from {fleet.name}; {read - gone:,} not present.")
    print_balance(fleet)


@accounts.command()
@takes_id_file()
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

    read, moved = apply_file(change, "Moving", fleet, file, dry_run, reading)
    if as_json:
        absent = read - moved
        print_outcome(fleet, dry_run, to=target.name, read=read, moved=moved, not_present=absent)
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
