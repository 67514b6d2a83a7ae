import click

from acctsched.cli.commands.jobs.add import add
from acctsched.cli.commands.jobs.controls import cancel, pause, resume, run
from acctsched.cli.commands.jobs.preview import preview
from acctsched.cli.commands.jobs.reading import list_jobs, show
from acctsched.cli.commands.jobs.take_over import take_over


@click.group(commands=[add, cancel, list_jobs, pause, preview, resume, run, show, take_over])
def jobs() -> None:
    """Schedule, inspect and import named jobs."""
