"""Pausing and resuming a fleet."""

import click

from acctsched.cli.commands.controls import fleet_argument, print_notes
from acctsched.cli.commands.values import read_instant
from acctsched.cli.output import counted, moment, say
from acctsched.cli.project import Project
from acctsched.errors import AcctschedError
from acctsched.rules.durations import parse_duration


@click.command()
@fleet_argument
@click.option("--reason", default="Paused by an operator.", help="Shown by status and why.")
@click.option("--for", "length", metavar="DURATION", help="Resume by itself after this long.")
@click.option("--until", metavar="TIME", help="Resume by itself then, such as 2027-02-01T09:00Z.")
@click.option("--tz", metavar="ZONE", help="The zone of a TIME with no offset.")
@click.pass_obj
def pause(
    project: Project,
    fleet_name: str,
    reason: str,
    length: str | None,
    until: str | None,
    tz: str | None,
) -> None:
    """Start no call in a fleet until it is resumed."""
    if length is not None and until is not None:
        raise click.UsageError("Give --for or --until, not both.")
    if tz is not None and until is None:
        raise click.UsageError("--tz goes with --until.")
    ends = None if until is None else read_instant(until, tz, "--until")
    fleet, now = project.scheduler.get_fleet(fleet_name), project.scheduler.now
    if length is not None:
        ends = now + parse_duration(length, "--for")
    if ends is not None and ends <= now:
        raise AcctschedError(f"The pause would be over already, at {moment(ends, now)}.")
    fleet.pause(reason, until=ends)
    say(f"Paused {fleet.name} until {moment(ends, now) if ends else 'it is resumed'}.")


@click.command()
@fleet_argument
@click.pass_obj
def resume(project: Project, fleet_name: str) -> None:
    """Let a paused fleet run again, and catch up."""
    fleet = project.scheduler.get_fleet(fleet_name)
    before = fleet.status()
    fleet.resume()
    if before.paused is None:
        say(f"{fleet.name} was not paused.")
    else:
        say(f"Resumed {fleet.name}, with {counted(before.overdue_slots, 'slot')} to catch up.")
    print_notes(project, fleet)
