from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.id_files import Edit, takes_id_file
from acctsched.cli.output import counted
from acctsched.errors import AcctschedError
from acctsched.rules.secrets import describe_error

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.api.membership import Progress
    from acctsched.api.syncing import Changes


@click.command()
@click.option("--force", is_flag=True, help="Go ahead even if it removes much of the fleet.")
@takes_id_file(required=False)
def sync(edit: Edit, force: bool) -> None:
    """Make a fleet's accounts equal to the ids in FILE.

    FILE is a list, CSV, JSON or xlsx, or - for standard input. Without it, the fleet's own source
    runs in this process.
    """

    def change(ids: Iterable[int | str], dry_run: bool, progress: Progress) -> Changes:
        return edit.fleet.sync(ids, force=force, dry_run=dry_run)

    if edit.file is None:
        changes = _from_source(edit.fleet, force, edit.dry_run)
    else:
        _, changes = edit.apply(change, "Syncing")
    add, remove = ("Would add", "remove") if edit.dry_run else ("Added", "removed")
    edit.report(
        f"{add} {counted(changes.added, 'account')} to {edit.fleet.name} "
        f"and {remove} {changes.removed:,}; {changes.kept:,} already present.",
        added=changes.added,
        already_present=changes.kept,
        removed=changes.removed,
    )


def _from_source(fleet: Fleet, force: bool, dry_run: bool) -> Changes:
    try:
        # What the source prints must not end up in JSON.
        with contextlib.redirect_stdout(sys.stderr):
            return fleet.sync_from_source(force=force, dry_run=dry_run)
    except AcctschedError:
        raise
    except Exception as error:
        raise AcctschedError(
            f"The source of {fleet.name} failed, so nothing was changed: {describe_error(error)}"
        ) from error
