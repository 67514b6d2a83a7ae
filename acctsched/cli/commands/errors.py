import dataclasses

import click

from acctsched.cli.output import counted, json_option, print_json_array, say, span
from acctsched.cli.project import Project


@click.command()
@click.argument("fleet_name", metavar="[FLEET]", required=False)
@json_option
@click.pass_obj
def errors(project: Project, fleet_name: str | None, as_json: bool) -> None:
    """List the failing accounts, with their reasons."""
    scheduler = project.scheduler
    fleets = [scheduler.get_fleet(fleet_name)] if fleet_name else scheduler.fleets()
    now = scheduler.status().now
    failing = ((fleet.name, account) for fleet in fleets for account in fleet.errors())
    if as_json:
        print_json_array({"fleet": name, **dataclasses.asdict(each)} for name, each in failing)
        return
    total = 0
    for name, account in failing:
        total += 1
        when = f", last {span(now - account.failed_at)} ago" if account.failed_at else ""
        say(f"{name} {account.id} ({counted(account.failures, 'failure')}{when}): {account.error}")
    if not total:
        say("No account is failing.")
