"""How many worker processes are needed at this moment, for an autoscaler, and why a fleet lags."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from acctsched.diagnosis.health import consumers_of
from acctsched.diagnosis.notes import is_ticking
from acctsched.diagnosis.plan import at_busiest, is_mixed, processes_for, processes_kept_busy

if TYPE_CHECKING:
    from acctsched.control.status import Status
    from acctsched.control.workers import WorkerStatus
    from acctsched.fleets.status.models import FleetStatus

LagCause = Literal["workers", "quota", "other"]

# A backlog asks for enough processes to clear it in this many steps.
_CATCH_UP_STEPS = 5


@dataclass(frozen=True)
class QueueNeed:
    needed: int
    processes: int


@dataclass(frozen=True)
class Needs:
    #: The processes that each fleet needs. One with no timed call is left out.
    fleets: dict[str, float]
    queues: dict[str, QueueNeed]
    #: Only the fleets that are behind have a cause.
    lag_causes: dict[str, LagCause]


def needs_of(report: Status, workers: Sequence[WorkerStatus]) -> Needs:
    at_work = [_at_work(fleet, report.tick) for fleet in report.fleets]
    busy = processes_kept_busy(replace(report, fleets=at_work))
    # Calls that time out inflate the mean call time, while probes have use for only one process.
    busy |= {each.name: min(busy[each.name], 1) for each in report.fleets if each.is_in_outage}

    by_queue: defaultdict[str, list[FleetStatus]] = defaultdict(list)
    for fleet in report.fleets:
        by_queue[fleet.queue].append(fleet)
    queues, causes = {}, {}
    for name in sorted(by_queue.keys() | {queue for each in workers for queue in each.queues}):
        consumers = consumers_of(name, workers)
        # If a queue's workers all lack a fleet's handler, more of them would do nothing for it.
        handlers = set[str]().union(*(each.fleets for each in consumers))
        served = [each for each in by_queue[name] if each.name in handlers or not consumers]
        queue = queues[name] = _queue_need(served, busy, consumers)
        for fleet in filter(_is_behind, by_queue[name]):
            is_beyond_scaling = fleet.is_in_outage or (consumers and fleet.name not in handlers)
            causes[fleet.name] = "other" if is_beyond_scaling else _lag_cause(fleet, queue, report)
    known = (each.name for each in report.fleets if each.call_time is not None or _is_idle(each))
    return Needs({name: busy[name] for name in known}, queues, causes)


def _at_work(fleet: FleetStatus, tick: timedelta) -> FleetStatus:
    """Give a fleet the rate at which it would now make calls, if it had the means."""
    if _is_idle(fleet):
        return replace(fleet, turns_per_second=0)
    extra = 0 if fleet.is_in_outage or fleet.held_until else _catch_up_rate(fleet, tick)
    fleet = at_busiest(fleet, tick)
    return replace(fleet, turns_per_second=fleet.turns_per_second + extra) if extra else fleet


def _catch_up_rate(fleet: FleetStatus, tick: timedelta) -> float:
    """Return the turns a second that a backlog or a `refresh_all` adds to the regular work.

    That is at most the rate at which work falls due, as only a few slots catch up at once.
    """
    if fleet.cron and not is_mixed(fleet):
        # A cron's turns fall due only within its spread, however long it has lagged since.
        rate = fleet.accounts / (fleet.slots * tick).total_seconds()
        steps = fleet.overdue_slots
    else:
        rate, steps = fleet.turns_per_second, math.ceil(max(fleet.lag, fleet.waitlist_lag) / tick)
    is_in_pass = fleet.refresh_all and not fleet.refresh_all.ended
    return max(rate * min(1, steps / _CATCH_UP_STEPS), fleet.turns_per_second if is_in_pass else 0)


def _queue_need(
    fleets: list[FleetStatus], busy: dict[str, float], consumers: Sequence[WorkerStatus]
) -> QueueNeed:
    # Calls can be timed only once there is a process to make them.
    least = 0 if all(map(_is_idle, fleets)) else 1
    needed = math.ceil(round(sum(busy[each.name] for each in fleets), 6))
    concurrency = max((each.concurrency for each in fleets), default=1)
    return QueueNeed(max(least, needed), processes_for(concurrency, consumers))


def _lag_cause(fleet: FleetStatus, queue: QueueNeed, report: Status) -> LagCause:
    if fleet.waits_for == "pause":
        return "other"
    if not queue.processes:
        return "workers"
    if fleet.waits_for in ("quota", "retry_after", None):
        return "quota"
    if fleet.waits_for == "copy" or not is_ticking(report):
        return "other"
    # Work that no process takes, although there are enough, waits behind other tasks.
    return "workers" if queue.needed > queue.processes or fleet.waits_for == "worker" else "other"


def _is_idle(fleet: FleetStatus) -> bool:
    return fleet.paused is not None or fleet.accounts == fleet.parked


def _is_behind(fleet: FleetStatus) -> bool:
    return bool(fleet.lag or fleet.overdue_slots or fleet.waitlisted)
