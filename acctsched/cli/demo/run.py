"""Runs the sample fleet and jobs on real processes and a throwaway Redis."""

import contextlib
import os
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from acctsched.cli.demo.calls import RECORD_VARIABLE, CallLog, CallStats, print_summary
from acctsched.cli.demo.job_runs import ONE_OFF, RUNS_VARIABLE, JobRuns
from acctsched.cli.demo.outage import OUTAGE_VARIABLE, Outage, plan_outage
from acctsched.cli.demo.view import showing
from acctsched.cli.local import celery_commands, redis_server
from acctsched.cli.local.ports import free_port
from acctsched.cli.local.supervisor import Interrupted, Supervisor
from acctsched.cli.output import print_facts, say
from acctsched.cli.project import BUNDLED_APP, Project
from acctsched.errors import AcctschedError

WORKER_PROCESSES = 2
# How long a busy machine may take over the last sweeps before they count as missed.
PATIENCE_SECONDS = 15


def run_demo(seconds: int) -> None:
    with tempfile.TemporaryDirectory(prefix="acctsched-demo-") as name:
        folder = Path(name)
        # The stop is cut short, as Celery's pool can take 30 s to end and the demo keeps nothing.
        with Supervisor(folder, stop_seconds=5) as supervisor:
            record, job_runs = CallLog(folder / "calls"), JobRuns(folder / "job-runs")
            _isolate(_start_redis(supervisor, folder), record, job_runs)
            project = Project(BUNDLED_APP, ["acctsched.cli.demo.sample"])
            command = celery_commands.worker(project, WORKER_PROCESSES, "info")
            worker = supervisor.start("worker", command)
            supervisor.start("beat", celery_commands.beat(project))
            supervisor.wait_for_start(worker, lambda: worker.has_printed(" ready."))
            _measure(supervisor, record, job_runs, seconds)


def _start_redis(supervisor: Supervisor, folder: Path) -> str:
    port = free_port()
    if program := redis_server.find_program():
        kind, command = Path(program).name, redis_server.real_server(port, folder)
    else:
        kind, command = "in-memory Redis", redis_server.in_memory_server(port)
    say(f"Starting a throwaway {kind}, Celery beat and a worker...")
    return redis_server.start_server(supervisor, command, port)


def _isolate(redis_url: str, record: CallLog, job_runs: JobRuns) -> None:
    """Replace the user's settings, here and in the children, before any app reads them."""
    for name in list(os.environ):
        if name.startswith(("ACCTSCHED_", "CELERY_")):
            del os.environ[name]
    os.environ["CELERY_CONFIG_MODULE"] = "acctsched.defaults"
    os.environ["CELERY_BROKER_URL"] = redis_url
    os.environ["ACCTSCHED_TICK"] = "1s"
    os.environ[RECORD_VARIABLE] = str(record.path)
    os.environ[RUNS_VARIABLE] = str(job_runs.path)
    os.environ[OUTAGE_VARIABLE] = str(record.path.with_name("outage"))


def _measure(supervisor: Supervisor, record: CallLog, job_runs: JobRuns, seconds: int) -> None:
    from acctsched import scheduler
    from acctsched.cli.demo.sample import (
        BROKEN_SHOPS,
        CALLS_A_SECOND,
        REPORT_INTERVAL,
        SHOPS,
        inventory,
        welcome,
    )

    supervisor.watch(until=lambda: scheduler.status().last_tick)
    inventory.add(SHOPS)
    slots, first = inventory.status().slots, scheduler.step + 1
    say(
        f"{len(SHOPS):,} shops, {len(BROKEN_SHOPS)} of them broken, each due every {slots} seconds."
    )
    say(f"Their provider allows {CALLS_A_SECOND} calls a second.")
    steps = range(first, first + seconds)
    outage = plan_outage(steps)
    stats = CallStats(SHOPS, slots, steps, outage.steps.start if outage else None)
    # The one-off job is due between two ticks, to show that a job need not wait for one.
    welcome_due = first + seconds // 2 + 0.5
    scheduler.schedule(ONE_OFF, welcome, at=datetime.fromtimestamp(welcome_due, UTC))

    def flagged() -> dict[int | str, str | None]:
        return {account.id: account.error for account in inventory.errors()}

    with contextlib.suppress(Interrupted), showing(stats, outage) as redraw:

        def is_over() -> bool:
            overtime = time.time() - stats.steps.stop
            stats.count(record.new_calls())
            if outage:
                outage.observe(inventory.status(), stats, time.time())
            redraw()
            if overtime < 0 or (outage and not outage.caught_up):
                return overtime > PATIENCE_SECONDS
            settled = not stats.missed() and stats.raised == flagged().keys()
            return (settled and bool(job_runs.of(ONE_OFF))) or overtime > PATIENCE_SECONDS

        supervisor.watch(until=is_over)

    stats.end_before(scheduler.step)
    if stats.steps:
        print_summary(stats, flagged(), CALLS_A_SECOND)
        _print_outage(outage, stats)
        say()
        say("From the jobs' own record:")
        print_facts(job_runs.facts(REPORT_INTERVAL.total_seconds(), welcome_due))
    if (missed := stats.missed()) and not supervisor.interrupted:
        raise AcctschedError(f"{len(missed):,} accounts were not called in their turn.")
    if not job_runs.of(ONE_OFF) and not supervisor.interrupted:
        raise AcctschedError(f"The job {ONE_OFF!r} did not run.")


def _print_outage(outage: Outage | None, stats: CallStats) -> None:
    # Ctrl-C may have ended the demo before the outage was over.
    if outage and outage.steps.stop <= stats.steps.stop:
        say()
        say("The provider's outage, from that record and the fleet's status:")
        print_facts(outage.facts(stats))
