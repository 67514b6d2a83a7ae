from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from acctsched.cli.commands.id_files import apply_file, print_balance, print_outcome, takes_id_file
from acctsched.cli.output import counted, say
from acctsched.cli.project import Project
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.api.membership import Progress
    from acctsched.api.syncing import Changes


@click.command()
@takes_id_file(required=False)
@click.option("--force", is_flag=True, help="Go ahead even if it removes much of the fleet.")
@click.pass_obj
def sync(
    project: Project,
    /,
    fleet_name: str,
    file: BinaryIO | None,
    force: bool,
    dry_run: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Make a fleet's accounts equal to the ids in FILE.

    FILE is a list, CSV, JSON or xlsx, or - for standard input. Without it, the fleet's own source
    runs in this process.
    """
    if file is None and any(reading[name] for name in ("column", "key", "sheet", "plain")):
        raise click.UsageError("Give the FILE to read, or - for standard input.")
    fleet = project.scheduler.get_fleet(fleet_name)

    def change(ids: Iterable[int | str], dry_run: bool, progress: Progress) -> Changes:
        return fleet.sync(ids, force=force, dry_run=dry_run)

    if file is None:
        changes = _from_source(fleet, force, dry_run)
    else:
        _, changes = apply_file(change, "Syncing", fleet, file, dry_run, reading)
    added, kept, removed = changes.added, changes.kept, changes.removed
    if as_json:
        print_outcome(fleet, dry_run, added=added, already_present=kept, removed=removed)
        return
    add, remove = ("Would add", "remove") if dry_run else ("Added", "removed")
    say(
        f"{add} {counted(added, 'account')} to {fleet.name} and {remove} {removed:,}; "
        f"{kept:,} already present."
    )
    print_balance(fleet)


def _from_source(fleet: Fleet, force: bool, dry_run: bool) -> Changes:
    from acctsched.rules.secrets import describe_error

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
