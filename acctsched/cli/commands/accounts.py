"""The `accounts` commands, which edit and list a fleet's accounts."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from acctsched.cli.commands.id_arguments import TakesIds
from acctsched.cli.commands.id_files import Edit, force_option, takes_id_file
from acctsched.cli.commands.schedule_options import SCHEDULE_OPTIONS, schedule_column_option
from acctsched.cli.output import json_option, print_json_array, printable, progress_bar, say, warn
from acctsched.cli.project import Project, fleet_argument
from acctsched.core.secrets import describe_error
from acctsched.diagnosis.wording import counted
from acctsched.errors import AcctschedError
from acctsched.fleets.members.removals import check_removal, is_large_removal, is_much

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.fleets.members.editor import Progress
    from acctsched.fleets.members.membership import Changes, Rescheduled


@click.group()
def accounts() -> None:
    """Add, sync, remove, move, reschedule, reset and list a fleet's accounts."""


@accounts.command(cls=TakesIds)
@takes_id_file(schedules=[*SCHEDULE_OPTIONS, schedule_column_option])
def add(edit: Edit) -> None:
    """Add the ids given, or those in FILE.

    FILE is a list, CSV, JSON or xlsx, or - for standard input. A schedule, if one is named, is
    also given to those that are present already.
    """
    read, added = edit.apply(edit.fleet.add, "Adding")
    rescheduled = added.rescheduled
    edit.report(
        f"{'Would add' if edit.dry_run else 'Added'} {counted(added, 'account')} "
        f"to {edit.fleet.name}; {read - added:,} already present{_of_which(rescheduled, edit)}.",
        read=read,
        added=added,
        already_present=read - added,
        rescheduled=rescheduled,
    )


@accounts.command(cls=TakesIds)
@takes_id_file(schedules=SCHEDULE_OPTIONS)
def reschedule(edit: Edit) -> None:
    """Change the schedule of the ids given, or those in FILE, and keep their history."""
    if not edit.given.is_given:
        raise click.UsageError("Name the schedule with --every, --cron or --fleet-schedule.")

    def change(pairs: Iterable[tuple[int | str, object]], **options: Any) -> Rescheduled:
        return edit.fleet.reschedule((pair[0] for pair in pairs), edit.given.schedule, **options)

    read, changed = edit.apply(change, "Rescheduling")
    unchanged, absent = changed.unchanged, read - changed - changed.unchanged
    edit.report(
        f"{'Would reschedule' if edit.dry_run else 'Rescheduled'} {counted(changed, 'account')} "
        f"in {edit.fleet.name}; {unchanged:,} had that schedule, {absent:,} not present.",
        read=read,
        rescheduled=changed,
        unchanged=unchanged,
        not_present=absent,
    )


@accounts.command(cls=TakesIds)
@force_option
@takes_id_file(or_all=True)
def reset(edit: Edit, force: bool) -> None:
    """Make accounts new again: forget their last success, cursor and error.

    They keep their park and schedule.
    """
    fleet, members = edit.fleet, len(edit.fleet)
    read = edit.ids.count if edit.ids else members
    if not (force or edit.dry_run) and is_large_removal(read, members):
        # The guard must know how many are members before any is reset, which takes a pass.
        _check_reset(fleet.reset(edit.listed(), dry_run=True) if edit.ids else members, fleet)
    listing = None
    if edit.dry_run:
        listing = fleet.members_among(edit.listed()) if edit.ids else list(fleet)
        count = len(listing)
    elif edit.ids:
        _, count = edit.apply(fleet.reset, "Resetting")
    else:
        with progress_bar("Resetting", members) as show:
            read = count = fleet.reset(fleet, progress=show)
    absent = max(0, read - count)
    edit.report(
        f"{'Would reset' if edit.dry_run else 'Reset'} {counted(count, 'account')} "
        f"in {fleet.name}; {absent:,} not present.",
        leaving=listing,
        listed_as="would_reset",
        read=read,
        reset=count,
        not_present=absent,
    )
    if edit.dry_run and not force:
        _check_reset(count, fleet)


@accounts.command(cls=TakesIds)
@force_option
@takes_id_file()
def remove(edit: Edit, force: bool) -> None:
    """Remove the ids given, or those in FILE, with their history.

    FILE is a list, CSV, JSON or xlsx, or - for standard input.
    """
    assert edit.ids
    fleet, members = edit.fleet, len(edit.fleet)
    # Counting members costs a pass, so it is skipped if the input is too short to remove many.
    if not (force or edit.dry_run) and is_large_removal(edit.ids.count, members):
        check_removal(fleet.remove(edit.ids.replay(), dry_run=True), members, fleet.name, "remove")
    read, removed = edit.apply(fleet.remove, "Removing")
    edit.report(
        f"{'Would remove' if edit.dry_run else 'Removed'} {counted(removed, 'account')} "
        f"from {fleet.name}; {read - removed:,} not present.",
        leaving=fleet.members_among(edit.ids.replay()) if edit.dry_run else None,
        read=read,
        removed=removed,
        not_present=read - removed,
    )
    if edit.dry_run and not force:
        check_removal(removed, members, fleet.name, "remove")


@accounts.command(cls=TakesIds)
@click.option("--to", "target_name", metavar="FLEET", required=True, help="The fleet they join.")
@force_option
@takes_id_file()
def move(edit: Edit, target_name: str, force: bool) -> None:
    """Move the ids given, or those in FILE, to another fleet, with their history."""
    fleet, target = edit.fleet, edit.project.scheduler.get_fleet(target_name)
    if target.name == fleet.name or target.id_type is not fleet.id_type:
        raise click.UsageError("--to must be another fleet with the same type of id.")
    assert edit.ids
    in_both = len(fleet.members_among(target.members_among(edit.ids.replay())))
    if not force and is_much(in_both, len(fleet)):
        raise AcctschedError(
            f"{in_both:,} of these accounts are in {target.name} already, and would lose the"
            f" history that they have in {fleet.name}, so nothing was changed. If that is right,"
            " give --force."
        )

    def change(ids: Iterable[int | str], dry_run: bool, progress: Progress) -> int:
        if dry_run:
            return fleet.remove(ids, dry_run=True, progress=progress)
        return fleet.move(ids, to=target)

    read, moved = edit.apply(change, "Moving")
    edit.report(
        f"{'Would move' if edit.dry_run else 'Moved'} {counted(moved, 'account')} "
        f"from {fleet.name} to {target.name}; {read - moved:,} not present.",
        to=target.name,
        read=read,
        moved=moved,
        not_present=read - moved,
        in_both=in_both,
    )
    if in_both and not edit.as_json:
        say(f"{in_both:,} of them were in {target.name} already, and keep their history there.")


@accounts.command("list")
@fleet_argument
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
    # Click ends quietly on a broken pipe here, whereas a flush at exit would print an error.
    sys.stdout.flush()
    if escaped:
        warn(f"Unprintable characters are escaped in {counted(escaped, 'id')}; --json is exact.")


@accounts.command()
@force_option
@takes_id_file(or_ids=False, schedules=[*SCHEDULE_OPTIONS, schedule_column_option])
def sync(edit: Edit, force: bool) -> None:
    """Make a fleet's accounts equal to the ids in FILE.

    FILE is a list, CSV, JSON or xlsx, or - for standard input. Without it, the fleet's own source
    runs in this process.
    """
    leaving: list[int | str] = []
    # A dry run is forced, so that it can list a large removal before check_removal refuses it.
    options: dict[str, Any] = {
        "force": force or edit.dry_run,
        "on_remove": leaving.extend if edit.dry_run else None,
    }

    def change(ids: Iterable[int | str], dry_run: bool, progress: Progress) -> Changes:
        return edit.fleet.sync(ids, dry_run=dry_run, **options)

    if edit.ids is None:
        changes = _from_source(edit.fleet, dry_run=edit.dry_run, **options)
    elif edit.ids.source.incomplete:
        raise AcctschedError(
            "A sync would remove the accounts that are not in this part of the list, so nothing"
            " was changed. Use `accounts add`, or give the ids of every page as one array, as"
            f" with `jq -s 'map(.{edit.ids.source.key or 'data'}) | add' PAGE...`."
        )
    else:
        _, changes = edit.apply(change, "Syncing")
    add, remove = ("Would add", "remove") if edit.dry_run else ("Added", "removed")
    edit.report(
        f"{add} {counted(changes.added, 'account')} to {edit.fleet.name} "
        f"and {remove} {changes.removed:,}; {changes.kept:,} already present"
        f"{_of_which(changes.rescheduled, edit)}.",
        leaving=leaving if edit.dry_run else None,
        added=changes.added,
        already_present=changes.kept,
        removed=changes.removed,
        rescheduled=changes.rescheduled,
    )
    if edit.dry_run and not force:
        check_removal(changes.removed, changes.removed + changes.kept, edit.fleet.name, "sync")


def _of_which(rescheduled: int, edit: Edit) -> str:
    if not (rescheduled or edit.sets_schedules):
        return ""
    return f", {rescheduled:,} of them {'to be rescheduled' if edit.dry_run else 'rescheduled'}"


def _check_reset(count: int, fleet: Fleet) -> None:
    if is_large_removal(count, members := len(fleet)):
        raise AcctschedError(
            f"This would forget the cursor and last success of {count:,} of the {members:,}"
            f" accounts of fleet {fleet.name!r}, so nothing was changed. If that is right, give"
            " --force; --dry-run lists them."
        )


def _from_source(fleet: Fleet, **options: Any) -> Changes:
    try:
        # What the source prints must not end up in JSON.
        with contextlib.redirect_stdout(sys.stderr):
            return fleet.sync_from_source(**options)
    except AcctschedError:
        raise
    except Exception as error:
        raise AcctschedError(
            f"The source of {fleet.name} failed, so nothing was changed: {describe_error(error)}"
        ) from error
