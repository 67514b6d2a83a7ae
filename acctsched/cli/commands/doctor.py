import click

from acctsched.cli.output import json_option, print_json, print_text_table
from acctsched.cli.project import Project
from acctsched.diagnosis import doctor as checks


@click.command()
@json_option
@click.pass_obj
def doctor(project: Project, as_json: bool) -> None:
    """Check Redis, settings, queues, clocks, slots and code for faults."""
    scheduler = project.scheduler
    fleets, workers, info = scheduler.status().fleets, scheduler.workers(), scheduler.redis_info()
    abandoned_jobs = scheduler.abandoned_jobs()
    ownership_problem = scheduler.ownership_problem()
    findings = [
        *checks.check_eviction(info),
        *checks.check_persistence(info),
        *checks.check_owner(ownership_problem, scheduler.key_prefix),
        *checks.check_settings(scheduler.setting_faults()),
    ]
    # With that problem, the other checks would judge another app's workers and data.
    if not ownership_problem:
        findings += [
            *checks.check_queues(
                [*scheduler.queues(), *(fleet.queue for fleet in fleets)], workers
            ),
            *checks.check_clocks(workers),
            *checks.check_balance(scheduler.survey().balance()),
            *checks.check_code(fleets, workers, abandoned_jobs),
        ]
    if as_json:
        print_json(findings)
    else:
        rows = ([each.check, each.level, each.message] for each in findings)
        print_text_table([["check", "result", "finding"], *rows])
    if any(each.level == "problem" for each in findings):
        raise SystemExit(1)
