"""Whether work is moving. A worker that answers a ping may still consume nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from acctsched.cli.notes import SILENT_TICKS
from acctsched.cli.output import span

if TYPE_CHECKING:
    from datetime import datetime

    from acctsched.api.status import FleetStatus, Status
    from acctsched.api.worker_status import WorkerStatus


@dataclass(frozen=True)
class Health:
    state: Literal["healthy", "starting", "unhealthy"]
    problems: list[str]


def judge_health(
    report: Status,
    workers: Sequence[WorkerStatus],
    tick_queue: str,
    waiting_queues: Mapping[str, datetime],
) -> Health:
    problems = [
        _stall(fleet, report, workers) for fleet in report.fleets if _is_stalled(fleet, report)
    ]
    problems += (
        f"Jobs have waited {span(report.now - since)} on queue {queue}, which no worker consumes."
        f" Start one with -Q {queue}."
        for queue, since in waiting_queues.items()
        if report.now - since > SILENT_TICKS * report.tick and not consumers_of(queue, workers)
    )
    if report.last_tick is None or report.now - report.last_tick > SILENT_TICKS * report.tick:
        is_young = workers and all(each.uptime <= SILENT_TICKS * report.tick for each in workers)
        if report.last_tick is None and is_young and not (problems or report.jobs.overdue):
            return Health("starting", [])
        # Without ticks every fleet stalls, and naming each would bury the cause.
        problems = [_silence(report, workers, tick_queue)]
    return Health("unhealthy" if problems else "healthy", problems)


def consumers_of(queue: str, workers: Sequence[WorkerStatus]) -> list[WorkerStatus]:
    return [worker for worker in workers if queue in worker.queues]


def workers_of(fleet: FleetStatus, workers: Sequence[WorkerStatus]) -> list[WorkerStatus]:
    return [worker for worker in consumers_of(fleet.queue, workers) if fleet.name in worker.fleets]


def names_of(workers: Sequence[WorkerStatus]) -> str:
    more = f" and {len(workers) - 3:,} more" if len(workers) > 3 else ""
    return ", ".join(worker.name for worker in workers[:3]) + more


def _is_stalled(fleet: FleetStatus, report: Status) -> bool:
    patience = SILENT_TICKS * report.tick
    # Lag counts from the end of the step in which the work fell due.
    return (
        fleet.waits_for in ("worker", "backlog")
        and fleet.lag + report.tick > patience
        and (fleet.last_progress is None or report.now - fleet.last_progress > patience)
    )


def _silence(report: Status, workers: Sequence[WorkerStatus], queue: str) -> str:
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


def _stall(fleet: FleetStatus, report: Status, workers: Sequence[WorkerStatus]) -> str:
    stall = f"{fleet.name} has had work due for {span(fleet.lag + report.tick)}, and none is taken."
    if able := workers_of(fleet, workers):
        return (
            f"{stall} Queue {fleet.queue} is not moving: look at {names_of(able)}, which may be"
            " hung or busy with other tasks."
        )
    return f"{stall} Start a worker that imports its handler and consumes queue {fleet.queue}."
