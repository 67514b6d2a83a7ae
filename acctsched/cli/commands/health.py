import click

from acctsched.cli.diagnosis.health import Health, judge_health
from acctsched.cli.output import json_option, print_json, say
from acctsched.cli.project import Project
from acctsched.errors import StoreUnavailable

VERDICTS = {
    "healthy": "Healthy: ticks run, and no due work is left waiting for a worker.",
    "starting": "Starting: a worker is alive, and the first tick has not come yet.",
    "unhealthy": "Unhealthy.",
}


@click.command()
@json_option
@click.pass_obj
def health(project: Project, as_json: bool) -> None:
    """Exit with 1 if ticks have stopped or due work is not taken."""
    try:
        scheduler = project.scheduler
        verdict = judge_health(
            scheduler.status(), scheduler.workers(), project.tick_queue, scheduler.waiting_queues()
        )
    except StoreUnavailable as error:
        verdict = Health("unhealthy", [str(error)])
    if as_json:
        print_json(verdict)
    else:
        for line in (VERDICTS[verdict.state], *verdict.problems):
            say(line)
    if verdict.problems:
        raise SystemExit(1)
