"""The `schedules` command."""

import click

from acctsched.cli.output import json_option, print_json_array, print_text_table, say
from acctsched.cli.project import NO_FLEETS, Project, optional_fleet_argument


@click.command()
@optional_fleet_argument
@click.option("--limit", type=click.IntRange(1), default=50, help="Schedules for each fleet (50).")
@json_option
@click.pass_obj
def schedules(project: Project, fleet_name: str | None, limit: int, as_json: bool) -> None:
    """List the schedules that accounts have, the fleet's first and then the commonest."""
    by_fleet = {fleet.name: fleet.schedules() for fleet in project.fleets(fleet_name)}
    shown = [(name, each) for name, found in by_fleet.items() for each in found[:limit]]
    if as_json:
        print_json_array({"fleet": name, **vars(each)} for name, each in shown)
        return
    if not shown:
        say(NO_FLEETS)
        return
    rows = (
        [name, f"{each.accounts:,}", each.schedule + " (the fleet's)" * each.is_fleets_own]
        for name, each in shown
    )
    print_text_table([["fleet", "accounts", "schedule"], *rows])
    for name, found in by_fleet.items():
        if len(found) > limit:
            say(f"{name} has {len(found) - limit:,} more. --limit shows them.")
