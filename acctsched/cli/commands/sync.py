from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from acctsched.cli.commands.id_files import Edit, force_option, takes_id_file
from acctsched.core.secrets import describe_error
from acctsched.diagnosis.wording import counted
from acctsched.errors import AcctschedError
from acctsched.fleets.members.removals import check_removal

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.fleets.fleet import Changes, Progress


@click.command()
@force_option
@takes_id_file(or_ids=False)
def sync(edit: Edit, force: bool) -> None:
    """Make a fleet's accounts equal to the ids in FILE.

    FILE is a list, CSV, JSON or xlsx, or - for standard input. Without it, the fleet's own source
    runs in this process.
    """
    leaving: list[int | str] = []
    # A dry run is forced at first, so that it lists a large removal before refusing it.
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
        f"and {remove} {changes.removed:,}; {changes.kept:,} already present.",
        leaving=leaving if edit.dry_run else None,
        added=changes.added,
        already_present=changes.kept,
        removed=changes.removed,
    )
    if edit.dry_run and not force:
        check_removal(changes.removed, changes.removed + changes.kept, edit.fleet.name, "sync")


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
