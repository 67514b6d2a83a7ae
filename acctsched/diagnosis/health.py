"""Judges whether work is moving, since a worker that answers a ping may consume nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from acctsched.diagnosis.notes import SILENT_TICKS, is_ticking, many_parked_note
from acctsched.diagnosis.wording import counted, span
from acctsched.fleets.records import FEW_PARKED

if TYPE_CHECKING:
    from datetime import datetime

    from acctsched import Scheduler
    from acctsched.control.status import Status
    from acctsched.control.workers import WorkerStatus
    from acctsched.fleets.status.models import FleetStatus

# A prefork worker takes about this long to end a process that has a stuck call.
_REPLACEMENT = timedelta(seconds=5)
VERDICTS = {
    "healthy": "Healthy: ticks run, and no due work is left waiting for a worker.",
    "starting": "Starting: a worker is alive, and the first tick has not come yet.",
    "unhealthy": "Unhealthy.",
}


@dataclass(frozen=True)
class Health:
    state: Literal["healthy", "starting", "unhealthy"]
    problems: list[str]


def check_health(scheduler: Scheduler) -> Health:
    """Read what `judge_health` needs from Redis, and return its verdict."""
    if problem := scheduler.ownership_problem():
        return Health("unhealthy", [problem])
    report = scheduler.status()
    stopped = list(stopped_work(scheduler, report))
    waits = scheduler.waiting_queues(idle=True)
    return judge_health(report, scheduler.workers(), scheduler.tick_queue, waits, stopped)


def judge_health(
    report: Status,
    workers: Sequence[WorkerStatus],
    tick_queue: str,
    waiting_queues: Mapping[str, datetime],
    stopped: Sequence[str] = (),
) -> Health:
    """Judge a status that is already read. `stopped` is what `stopped_work` found."""
    problems = [
        _not_taken_fault(fleet, report, workers)
        for fleet in report.fleets
        if _is_not_taken(fleet, report, workers)
    ]
    problems += _job_waits(report, workers, waiting_queues)
    problems += stopped
    if not is_ticking(report):
        is_young = workers and all(each.uptime <= SILENT_TICKS * report.tick for each in workers)
        if report.last_tick is None and is_young and not (problems or report.jobs.overdue):
            return Health("starting", [])
        # Without ticks every fleet falls behind, and naming each would bury the cause.
        problems = [_no_tick_fault(report, workers, tick_queue)]
    return Health("unhealthy" if problems else "healthy", problems)


def stopped_work(scheduler: Scheduler, report: Status) -> Iterator[str]:
    """Calls and jobs that will not run again unless someone acts."""
    # In this time a prefork worker replaces a stuck process, and that process's lease runs out.
    long_ago = report.now - SILENT_TICKS * report.tick - scheduler.settings.lease - _REPLACEMENT
    for fleet in (each for each in report.fleets if each.stuck):
        for batch in scheduler.get_fleet(fleet.name).running():
            if batch.stuck_since and batch.stuck_since < long_ago:
                yield (
                    f"A call of {fleet.name} (account {batch.ids[0]}) timed out"
                    f" {span(report.now - batch.stuck_since)} ago and has not ended, so it is not"
                    f" tried again. {_how_to_end(batch.worker)}"
                )
    for fleet in report.fleets:
        if fleet.accounts == fleet.parked > FEW_PARKED and fleet.paused is None:
            yield many_parked_note(fleet)
    for job in scheduler.halted_jobs():
        waited = span(report.now - job.since)
        if job.stuck_in and job.since < long_ago:
            yield (
                f"A run of job {job.name} timed out {waited} ago and has not ended, so later turns"
                f" are skipped. {_how_to_end(job.stuck_in)}"
            )
        elif not job.stuck_in and report.now - job.since > SILENT_TICKS * report.tick:
            yield f"Job {job.name} has been unable to run for {waited}. {job.error}"
    if (since := scheduler.jobs_undispatched_since()) and since < long_ago:
        yield (
            f"For {span(report.now - since)}, ticks have failed before they could start jobs."
            " The workers' log says why."
        )
    yield from map(abandoned_job_fault, scheduler.abandoned_jobs())


def abandoned_job_fault(name: str) -> str:
    return (
        f"No worker declares job {name} any more. Start one that does, or `acctsched jobs cancel`."
    )


def consumers_of(queue: str, workers: Sequence[WorkerStatus]) -> list[WorkerStatus]:
    return [worker for worker in workers if queue in worker.queues]


def workers_of(fleet: FleetStatus, workers: Sequence[WorkerStatus]) -> list[WorkerStatus]:
    return [worker for worker in consumers_of(fleet.queue, workers) if fleet.name in worker.fleets]


def names_of(workers: Sequence[WorkerStatus]) -> str:
    more = f" and {len(workers) - 3:,} more" if len(workers) > 3 else ""
    return ", ".join(worker.name for worker in workers[:3]) + more


def _how_to_end(process: str) -> str:
    return (
        f"It is in process {process}, which a prefork worker replaces once its other work has"
        " ended. On any other pool, kill that worker and start it again."
    )


def _job_waits(
    report: Status, workers: Sequence[WorkerStatus], waiting_queues: Mapping[str, datetime]
) -> Iterator[str]:
    for queue, since in waiting_queues.items():
        if report.now - since <= SILENT_TICKS * report.tick:
            continue
        wait = f"Jobs have waited {span(report.now - since)} on queue {queue}"
        if not (consumers := consumers_of(queue, workers)):
            yield f"{wait}, which no worker consumes. Start one with -Q {queue}."
        else:
            yield (
                f"{wait}, and none is running. Look at {names_of(consumers)}, which may be hung or"
                " busy with other tasks."
            )


def _is_not_taken(fleet: FleetStatus, report: Status, workers: Sequence[WorkerStatus]) -> bool:
    longest_wait = SILENT_TICKS * report.tick
    # A quota, a breaker or a waitlist explains a wait only while some worker could take the work.
    is_explained = fleet.waits_for in ("quota", "breaker") or bool(
        fleet.waitlisted and fleet.waits_for in (None, "worker")
    )
    is_unattended = is_explained and not workers_of(fleet, workers)
    return (
        (fleet.waits_for in ("worker", "backlog", "copy") or is_unattended)
        and (_due_for(fleet, report) > longest_wait or (is_unattended and fleet.waitlisted > 0))
        and all(
            report.now - at > longest_wait for at in (fleet.last_progress, fleet.released_at) if at
        )
    )


def _due_for(fleet: FleetStatus, report: Status) -> timedelta:
    # A tick is added because lag counts from the end of the step in which the work fell due.
    return max(fleet.lag, fleet.waitlist_lag) + report.tick


def _no_tick_fault(report: Status, workers: Sequence[WorkerStatus], queue: str) -> str:
    since = f"for {span(report.now - report.last_tick)}" if report.last_tick else "yet"
    silence = f"No tick has run {since}"
    if not workers:
        return f"{silence}, and no worker is alive. Start a worker and beat."
    if not (consumers := consumers_of(queue, workers)):
        return f"{silence}, and no worker consumes queue {queue}. Start one with -Q {queue}."
    return (
        f"{silence}. Check that beat is running and sending. If it is, queue {queue} is not"
        f" moving: look at {names_of(consumers)}, which may be hung or busy with other tasks."
    )


def _not_taken_fault(fleet: FleetStatus, report: Status, workers: Sequence[WorkerStatus]) -> str:
    fault = f"{fleet.name} has had work due for {span(_due_for(fleet, report))}, and none is taken."
    if fleet.waitlisted and not fleet.lag:
        waiting = counted(fleet.waitlisted, "account")
        fault = f"{fleet.name} has {waiting} on a waitlist that no worker attends."
    if able := workers_of(fleet, workers):
        return (
            f"{fault} Queue {fleet.queue} is not moving: look at {names_of(able)}, which may be"
            " hung, busy with other tasks, or failing in a startup hook."
        )
    return f"{fault} Start a worker that imports its handler and consumes queue {fleet.queue}."
