import click

from acctsched.cli.output import counted, dry_run_option, printable, say, warn
from acctsched.cli.project import Project
from acctsched.errors import AcctschedError


@click.command()
@click.argument("fleet_name", metavar="FLEET")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@dry_run_option
@click.pass_obj
def forget(project: Project, fleet_name: str, yes: bool, dry_run: bool) -> None:
    """Delete a fleet whose handler has left the code."""
    fleet = project.scheduler.get_fleet(fleet_name)
    if fleet.name in project.scheduler.declared_fleets:
        raise AcctschedError(
            f"The code still declares {fleet.name!r}, so it would come back empty. "
            "Remove its handler first."
        )
    if workers := [each.name for each in project.scheduler.workers() if fleet.name in each.fleets]:
        warn(f"Worker {workers[0]} has its handler, and would bring it back empty.")
    what = f"{fleet.name} and its {counted(len(fleet), 'account')}"
    if dry_run:
        say(f"Would delete {what}.")
        return
    if not yes:
        click.confirm(printable(f"Delete {what}?"), abort=True, err=True)
    fleet.delete()
    say(f"Deleted {what}.")
