import click

from acctsched.cli.output import json_option, print_json, say_each
from acctsched.cli.project import Project
from acctsched.diagnosis.health import VERDICTS, Health, check_health
from acctsched.errors import StoreUnavailable


@click.command()
@json_option
@click.pass_obj
def health(project: Project, as_json: bool) -> None:
    """Exit with 1 if ticks have stopped, due work is not taken, or work is stuck."""
    try:
        verdict = check_health(project.scheduler)
    except StoreUnavailable as error:
        verdict = Health("unhealthy", [str(error)])
    if as_json:
        print_json(verdict)
    else:
        say_each([VERDICTS[verdict.state], *verdict.problems])
    if verdict.problems:
        raise SystemExit(1)
