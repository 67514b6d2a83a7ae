from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from acctsched.cli.output import dry_run_option, json_option, print_json, say
from acctsched.cli.project import Project
from acctsched.diagnosis.wording import counted

if TYPE_CHECKING:
    from acctsched.backup.contents import Contents

_COUNTS = ("fleets", "accounts", "jobs")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Overwrite FILE whatever would be lost.")
@json_option
@click.pass_obj
def export(project: Project, file: Path, force: bool, as_json: bool) -> None:
    """Save accounts, their history and jobs to FILE.

    It is compressed if its name ends in .gz.
    """
    _refuse_a_pipe(file)
    contents = project.scheduler.export(file, force=force)
    if as_json:
        print_json({"file": str(file), **{name: getattr(contents, name) for name in _COUNTS}})
        return
    say(f"Exported {_in_words(contents)} to {file}.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite live accounts, jobs, pauses and limits.")
@dry_run_option
@json_option
@click.pass_obj
def restore(project: Project, file: Path, replace: bool, dry_run: bool, as_json: bool) -> None:
    """Read back a FILE that `export` wrote."""
    _refuse_a_pipe(file)
    if not os.path.exists(file):
        raise click.BadParameter(f"'{file}': No such file or directory", param_hint="'FILE'")
    contents = project.scheduler.restore(file, replace=replace, dry_run=dry_run)
    if as_json:
        print_json({"file": str(file), "dry_run": dry_run, **vars(contents)})
        return
    say(f"{'Would restore' if dry_run else 'Restored'} {_in_words(contents)} from {file}.")
    if replace:
        drop, swap = ("Would drop", "replace") if dry_run else ("Dropped", "replaced")
        say(
            f"{drop} {counted(contents.accounts_dropped, 'live account')} that the backup lacks,"
            f" and {swap} {counted(contents.accounts_replaced, 'live account')}"
            f" and {counted(contents.jobs_replaced, 'live job')}."
        )
    elif contents.jobs_kept:
        say(
            f"{'Would keep' if dry_run else 'Kept'} {counted(contents.jobs_kept, 'live job')} in"
            " place of the backup's. --replace overwrites live jobs."
        )


def _refuse_a_pipe(file: Path) -> None:
    # `accounts` reads - as standard input, so a user who gives it here does not mean a file.
    if str(file) == "-":
        raise click.UsageError("A backup is a file, not a pipe. Give its path.")


def _in_words(contents: Contents) -> str:
    return (
        f"{counted(contents.fleets, 'fleet')}, {counted(contents.accounts, 'account')} "
        f"and {counted(contents.jobs - contents.jobs_kept, 'job')}"
    )
