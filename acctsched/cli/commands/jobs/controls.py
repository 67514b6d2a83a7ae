"""The operator's controls over one job."""

import click

from acctsched.cli.output import json_option, print_json, say, say_each, warn
from acctsched.cli.project import Project
from acctsched.diagnosis.overview import Diagnosis
from acctsched.diagnosis.wording import moment


@click.command()
@click.argument("name")
@json_option
@click.pass_obj
def pause(project: Project, name: str, as_json: bool) -> None:
    """Skip a job's turns until it is resumed."""
    project.scheduler.pause(name)
    if as_json:
        print_json({"job": name, "paused": True})
    else:
        say(f"Paused {name}.")


@click.command()
@click.argument("name")
@json_option
@click.pass_obj
def resume(project: Project, name: str, as_json: bool) -> None:
    """Let a paused job run again, on its own times."""
    scheduler = project.scheduler
    was_paused = scheduler.describe(name).state == "paused"
    scheduler.resume(name)
    next_due = scheduler.describe(name).next_due
    if as_json:
        print_json({"job": name, "resumed": was_paused, "next_due": next_due})
    else:
        outcome = f"Resumed {name}" if was_paused else f"{name} was not paused"
        say(f"{outcome}. Next due: {moment(next_due, scheduler.now)}.")


@click.command()
@click.argument("name")
@json_option
@click.pass_obj
def run(project: Project, name: str, as_json: bool) -> None:
    """Run a job once now, without moving its turns."""
    project.scheduler.run_now(name)
    notes = Diagnosis(project.scheduler).texts_on()
    if as_json:
        print_json({"job": name, "requested": True, "notes": notes})
        return
    say(f"Asked for a run of {name}. `acctsched jobs show` gives its outcome.")
    say_each(notes)


@click.command()
@click.argument("name")
@json_option
@click.pass_obj
def cancel(project: Project, name: str, as_json: bool) -> None:
    """Delete a job and its history. A run in progress goes on."""
    from acctsched.jobs.status import ABANDONED

    job = project.scheduler.describe(name)
    is_abandoned = job.error == ABANDONED
    project.scheduler.cancel(name)
    if as_json:
        print_json({"job": name, "cancelled": True})
    else:
        say(f"Cancelled {name}.")
    if job.declared and not is_abandoned:
        warn("It comes back as long as the code declares it. Remove it there, or pause it.")
