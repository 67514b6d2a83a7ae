import contextlib
import sys

import click

from acctsched.cli.output import dry_run_option, json_option, print_json, printable, say, warn
from acctsched.cli.project import Project, fleet_argument
from acctsched.diagnosis.wording import counted
from acctsched.errors import AcctschedError


@click.command()
@fleet_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@dry_run_option
@json_option
@click.pass_obj
def forget(project: Project, fleet_name: str, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Delete a fleet whose handler has left the code."""
    fleet = project.scheduler.get_fleet(fleet_name)
    if fleet.name in project.scheduler.declared_fleets:
        raise AcctschedError(
            f"The code still declares {fleet.name!r}, so it would come back empty. "
            "Remove its handler first."
        )
    if workers := [each.name for each in project.scheduler.workers() if fleet.name in each.fleets]:
        warn(f"Worker {workers[0]} has its handler, and would bring it back empty.")
    accounts = len(fleet)
    what = f"{fleet.name} and its {counted(accounts, 'account')}"
    if not dry_run:
        if not yes:
            # Click writes part of any prompt to standard output, which may be JSON.
            with contextlib.redirect_stdout(sys.stderr):
                click.confirm(printable(f"Delete {what}?"), abort=True, err=True)
        fleet.delete()
    if as_json:
        print_json({"fleet": fleet.name, "dry_run": dry_run, "deleted": accounts})
    else:
        say(f"{'Would delete' if dry_run else 'Deleted'} {what}.")
