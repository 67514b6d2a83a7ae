import click

from acctsched.cli.output import json_option, print_json, say
from acctsched.cli.project import Project
from acctsched.diagnosis.health import Health, judge_health, stopped_work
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
    """Exit with 1 if ticks have stopped, due work is not taken, or work is stuck."""
    try:
        verdict = _judge(project)
    except StoreUnavailable as error:
        verdict = Health("unhealthy", [str(error)])
    if as_json:
        print_json(verdict)
    else:
        for line in (VERDICTS[verdict.state], *verdict.problems):
            say(line)
    if verdict.problems:
        raise SystemExit(1)


def _judge(project: Project) -> Health:
    scheduler = project.scheduler
    if problem := scheduler.ownership_problem():
        return Health("unhealthy", [problem])
    report = scheduler.status()
    stopped = list(stopped_work(scheduler, report))
    waits = scheduler.waiting_queues(idle=True)
    return judge_health(report, scheduler.workers(), scheduler.tick_queue, waits, stopped)
