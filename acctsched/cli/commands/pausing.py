"""Pausing and resuming one fleet, or all of them."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.controls import notes_for
from acctsched.cli.commands.values import DURATION, ZONE, read_instant
from acctsched.cli.output import json_option, print_json, say, say_each
from acctsched.cli.project import Project, optional_fleet_argument
from acctsched.core.durations import parse_duration
from acctsched.diagnosis.wording import PAUSED, counted, moment
from acctsched.errors import NotFound

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.fleets.status.models import FleetStatus

all_option = click.option("--all", "everyone", is_flag=True, help="Every fleet. Jobs go on.")


@click.command()
@optional_fleet_argument
@all_option
@click.option("--reason", default=PAUSED, help="Shown by status and why.")
@click.option("--for", "length", type=DURATION, help="Resume by itself after this long.")
@click.option("--until", metavar="TIME", help="Resume by itself then, such as 2027-02-01T09:00Z.")
@click.option("--tz", type=ZONE, help="The zone of a TIME with no offset.")
@json_option
@click.pass_obj
def pause(
    project: Project,
    fleet_name: str | None,
    everyone: bool,
    reason: str,
    length: str | None,
    until: str | None,
    tz: str | None,
    as_json: bool,
) -> None:
    """Start no call in a fleet until it is resumed."""
    if length is not None and until is not None:
        raise click.UsageError("Give --for or --until, not both.")
    if tz is not None and until is None:
        raise click.UsageError("--tz goes with --until.")
    ends = None if until is None else read_instant(until, tz, "--until")
    fleets, now = _chosen(project, fleet_name, everyone), project.scheduler.now
    if length is not None:
        ends = now + parse_duration(length)
    if ends is not None and ends <= now:
        raise click.UsageError(f"The pause would be over already, at {moment(ends, now)}.")
    # --all must not shorten a pause that a fleet already has for a reason of its own.
    kept = [fleet.name for fleet in fleets if everyone and _is_paused_until(fleet.status(), ends)]
    fleets = [fleet for fleet in fleets if fleet.name not in kept]
    for fleet in fleets:
        fleet.pause(reason, until=ends)
    if as_json:
        print_json({"paused": [each.name for each in fleets], "until": ends, "unchanged": kept})
        return
    for fleet in fleets:
        say(f"Paused {fleet.name} until {moment(ends, now) if ends else 'it is resumed'}.")
    for name in kept:
        say(f"{name} keeps the pause that it has, which lasts at least as long.")


@click.command()
@optional_fleet_argument
@all_option
@json_option
@click.pass_obj
def resume(project: Project, fleet_name: str | None, everyone: bool, as_json: bool) -> None:
    """Let a paused fleet run again, and catch up."""
    fleets = _chosen(project, fleet_name, everyone)
    before = [fleet.status() for fleet in fleets]
    for fleet in fleets:
        fleet.resume()
    notes = notes_for(project, fleets)
    if as_json:
        resumed = [each.name for each in before if each.paused is not None]
        unchanged = [each.name for each in before if each.paused is None]
        print_json({"resumed": resumed, "unchanged": unchanged, "notes": notes})
        return
    for each in before:
        if each.paused is None:
            say(f"{each.name} was not paused.")
        else:
            backlog = counted(each.overdue_slots, "slot")
            say(f"Resumed {each.name}, with {backlog} to catch up. The reason was: {each.paused}")
    say_each(notes)


def _chosen(project: Project, fleet_name: str | None, everyone: bool) -> list[Fleet]:
    if everyone == (fleet_name is not None):
        raise click.UsageError("Give a FLEET or --all, and only one of them.")
    if fleets := project.fleets(fleet_name):
        return fleets
    raise NotFound("There are no fleets yet. Name the module that declares them with -I.")


def _is_paused_until(fleet: FleetStatus, ends: datetime | None) -> bool:
    if fleet.paused is None:
        return False
    return fleet.paused_until is None or (ends is not None and fleet.paused_until >= ends)
