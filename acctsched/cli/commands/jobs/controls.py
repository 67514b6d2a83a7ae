"""The operator's controls over one job."""

import click

from acctsched.cli.notes import clock_notes
from acctsched.cli.output import moment, say, warn
from acctsched.cli.project import Project


@click.command()
@click.argument("name")
@click.pass_obj
def pause(project: Project, name: str) -> None:
    """Skip a job's turns until it is resumed."""
    project.scheduler.pause(name)
    say(f"Paused {name}.")


@click.command()
@click.argument("name")
@click.pass_obj
def resume(project: Project, name: str) -> None:
    """Let a paused job run again, on its own times."""
    scheduler = project.scheduler
    was_paused = scheduler.describe(name).state == "paused"
    scheduler.resume(name)
    next_due = moment(scheduler.describe(name).next_due, scheduler.now)
    outcome = f"Resumed {name}" if was_paused else f"{name} was not paused"
    say(f"{outcome}. Next due: {next_due}.")


@click.command()
@click.argument("name")
@click.pass_obj
def run(project: Project, name: str) -> None:
    """Run a job once now, without moving its turns."""
    project.scheduler.run_now(name)
    say(f"Asked for a run of {name}. `acctsched jobs show` gives its outcome.")
    for note in clock_notes(project.scheduler.status()):
        say(note)


@click.command()
@click.argument("name")
@click.pass_obj
def cancel(project: Project, name: str) -> None:
    """Delete a job and its history. A run in progress goes on."""
    job = project.scheduler.describe(name)
    project.scheduler.cancel(name)
    say(f"Cancelled {name}.")
    if job.declared:
        warn("It comes back as long as the code declares it. Remove it there, or pause it.")
