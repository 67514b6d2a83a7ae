"""Judges whether work is moving, since a worker that answers a ping may consume nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from acctsched.diagnosis.notes import SILENT_TICKS, Note, is_ticking, many_parked_note
from acctsched.diagnosis.wording import counted, first_few, span

if TYPE_CHECKING:
    from datetime import datetime

    from acctsched import Scheduler
    from acctsched.control.status import Status
    from acctsched.control.workers import WorkerStatus
    from acctsched.fleets.status.models import FleetStatus

# A prefork worker takes about this long to end a process that has a stuck call.
_REPLACEMENT = timedelta(seconds=5)
# Up to so many parked accounts are routine, whatever share of their fleet they are.
_FEW_PARKED = 10
VERDICTS = {
    "healthy": "Healthy: ticks run, and no due work is left waiting for a worker.",
    "starting": "Starting: a worker is alive, and the first tick has not come yet.",
    "unhealthy": "Unhealthy.",
}


@dataclass(frozen=True)
class Health:
    state: Literal["healthy", "starting", "unhealthy"]
    problems: list[str]
    #: The same problems, with what each is about. They are not printed.
    notes: Sequence[Note] = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, notes: Sequence[Note]) -> Health:
        return cls("unhealthy" if notes else "healthy", [note.text for note in notes], notes)

    @property
    def outage(self) -> Note | None:
        return next((note for note in self.notes if note.stops_all), None)


def check_health(
    scheduler: Scheduler,
    report: Status | None = None,
    workers: Sequence[WorkerStatus] | None = None,
) -> Health:
    """Read what `judge_health` needs from Redis, unless it is given, and return its verdict."""
    if problem := scheduler.ownership_problem():
        return Health.of([Note("problem", "not running", problem, stops_all=True)])
    report = report or scheduler.status()
    workers = scheduler.workers() if workers is None else workers
    stopped = list(stopped_work(scheduler, report))
    waits = scheduler.waiting_queues(idle=True)
    return judge_health(report, workers, scheduler.tick_queue, waits, stopped)


def judge_health(
    report: Status,
    workers: Sequence[WorkerStatus],
    tick_queue: str,
    waiting_queues: Mapping[str, datetime],
    stopped: Sequence[Note] = (),
) -> Health:
    """Judge a status that is already read. `stopped` is what `stopped_work` found."""
    problems = [
        Note("problem", "late", _not_taken_fault(fleet, report, workers), fleet.name)
        for fleet in report.fleets
        if _is_not_taken(fleet, report, workers)
    ]
    waits = _job_waits(report, workers, waiting_queues)
    problems += (Note("problem", "jobs waiting", text) for text in waits)
    problems += stopped
    if not is_ticking(report):
        is_young = workers and all(each.uptime <= SILENT_TICKS * report.tick for each in workers)
        if report.last_beat is None and is_young and not (problems or report.jobs.overdue):
            return Health("starting", [])
        # Without ticks every fleet falls behind, and naming each would bury the cause.
        label, text = _no_tick_fault(report, workers, tick_queue)
        problems = [Note("problem", label, text, stops_all=True)]
    return Health.of(problems)


def stopped_work(scheduler: Scheduler, report: Status) -> Iterator[Note]:
    """Calls and jobs that will not run again unless someone acts."""
    # In this time a prefork worker replaces a stuck process, and that process's lease runs out.
    long_ago = report.now - SILENT_TICKS * report.tick - scheduler.settings.lease - _REPLACEMENT
    yield from _stopped_fleets(scheduler, report, long_ago)
    yield from _stopped_jobs(scheduler, report, long_ago)


def _stopped_fleets(scheduler: Scheduler, report: Status, long_ago: datetime) -> Iterator[Note]:
    for fleet in (each for each in report.fleets if each.stuck):
        for batch in scheduler.get_fleet(fleet.name).running():
            if batch.stuck_since and batch.stuck_since < long_ago:
                text = (
                    f"A call of {fleet.name} (account {batch.ids[0]}) timed out"
                    f" {span(report.now - batch.stuck_since)} ago and has not ended, so it is not"
                    f" tried again. {_how_to_end(batch.worker)}"
                )
                yield Note("problem", "stuck", text, fleet.name)
    for fleet in report.fleets:
        if fleet.accounts == fleet.parked > _FEW_PARKED and fleet.paused is None:
            yield Note("problem", "parked", many_parked_note(fleet), fleet.name)


def _stopped_jobs(scheduler: Scheduler, report: Status, long_ago: datetime) -> Iterator[Note]:
    for job in scheduler.halted_jobs():
        waited = span(report.now - job.since)
        if job.stuck_in and job.since < long_ago:
            text = (
                f"A run of job {job.name} timed out {waited} ago and has not ended, so later turns"
                f" are skipped. {_how_to_end(job.stuck_in)}"
            )
            yield Note("problem", "stuck", text, job=job.name)
        elif not job.stuck_in and report.now - job.since > SILENT_TICKS * report.tick:
            text = f"Job {job.name} has been unable to run for {waited}. {job.error}"
            yield Note("problem", "halted", text, job=job.name)
    if (since := scheduler.jobs_undispatched_since()) and since < long_ago:
        text = (
            f"For {span(report.now - since)}, ticks have failed before they could start jobs."
            " The workers' log says why."
        )
        yield Note("problem", "ticks failing", text)
    for name in scheduler.abandoned_jobs():
        yield Note("problem", "abandoned", abandoned_job_fault(name), job=name)


def abandoned_job_fault(name: str) -> str:
    return (
        f"No worker declares job {name} any more. Start one that does, or `acctsched jobs cancel`."
    )


def consumers_of(queue: str, workers: Sequence[WorkerStatus]) -> list[WorkerStatus]:
    return [worker for worker in workers if queue in worker.queues]


def workers_of(fleet: FleetStatus, workers: Sequence[WorkerStatus]) -> list[WorkerStatus]:
    return [worker for worker in consumers_of(fleet.queue, workers) if fleet.name in worker.fleets]


def names_of(workers: Sequence[WorkerStatus]) -> str:
    return first_few([worker.name for worker in workers], 3)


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
    """Whether the fleet's due work has been left waiting for a worker for too long."""
    longest_wait = SILENT_TICKS * report.tick
    # A quota, a breaker or a waitlist explains a wait only while some worker could take the work.
    is_explained = fleet.waits_for in ("quota", "breaker") or bool(
        fleet.waitlisted and fleet.waits_for in (None, "worker")
    )
    has_workers = bool(workers) or report.has_had_workers  # A simulation lists none.
    is_unattended = is_explained and has_workers and not workers_of(fleet, workers)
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


def _no_tick_fault(report: Status, workers: Sequence[WorkerStatus], queue: str) -> tuple[str, str]:
    """Return the label and text of the note that says why no tick runs."""
    last = report.last_beat
    silence = f"No tick has run {f'for {span(report.now - last)}' if last else 'yet'}"
    # A killed worker stays listed for a while, so only those heard from since the last tick count.
    alive = [each for each in workers if last is None or each.seen > last + report.tick]
    if not alive:
        beat = ", and beat if it has stopped too" if last else " and beat, or run `acctsched up`"
        return "no worker", f"{silence}, and no worker is alive. Start a worker{beat}."
    if not (consumers := consumers_of(queue, alive)):
        text = f"{silence}, and no worker consumes queue {queue}. Start one with -Q {queue}."
        return "no worker", text
    if any(each.busy is not None and each.busy < each.processes for each in consumers):
        return "no beat", (
            f"{silence}, though workers are free to run one. Beat is not running, or its ticks do"
            " not reach them. Start beat, or look at its log."
        )
    return "no tick", (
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
