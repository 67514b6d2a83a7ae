import click

from acctsched.cli.output import json_option, print_json, print_text_table
from acctsched.cli.project import Project
from acctsched.diagnosis.doctor import check_setup


@click.command()
@json_option
@click.pass_obj
def doctor(project: Project, as_json: bool) -> None:
    """Check Redis, settings, queues, clocks, slots and code for faults."""
    findings = check_setup(project.scheduler)
    if as_json:
        print_json(findings)
    else:
        rows = ([each.check, each.level, each.message] for each in findings)
        print_text_table([["check", "result", "finding"], *rows])
    if any(each.level == "problem" for each in findings):
        raise SystemExit(1)
