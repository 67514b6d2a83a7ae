"""The period that a fleet can keep, and what the wanted one needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from acctsched.cli.diagnosis.health import workers_of
from acctsched.rules.quota import Rate, parse_rate

if TYPE_CHECKING:
    from acctsched.api.status import FleetStatus, Status
    from acctsched.api.worker_status import WorkerStatus

ONE_PROCESS_POOLS = ("thread", "gevent", "eventlet")


@dataclass(frozen=True)
class Limit:
    """One thing that can run short. `needed` includes the other fleets that share it."""

    name: str
    available: float
    needed: float

    @property
    def load(self) -> float:
        return self.needed / self.available if self.available else math.inf


@dataclass(frozen=True)
class Plan:
    fleet: str
    wanted: timedelta
    accounts: int
    call_time: timedelta | None
    concurrency: int
    bulk: int
    calls_per_second: float
    quota: str | None
    limits: list[Limit]
    #: None until a call has been measured, and while no worker can run the fleet.
    achievable: timedelta | None
    limited_by: str | None
    fits: bool | None


def plan_for(fleet: FleetStatus, report: Status, workers: Sequence[WorkerStatus]) -> Plan:
    """`fleet` may differ from its entry in `report`, to ask about another period or size."""
    others = [each for each in report.fleets if each.name != fleet.name]
    fleets = [fleet, *others]
    limits = _quota_limits(fleet, fleets, report)
    achievable = tightest = None
    if fleet.call_time is not None:
        limits.insert(0, _process_limit(fleet, fleets, report, workers))
        tightest = max(limits, key=lambda limit: limit.load)
        if tightest.available:
            achievable = max(fleet.every * tightest.load, fleet.call_time, report.tick)
    return Plan(
        fleet=fleet.name,
        wanted=fleet.every,
        accounts=fleet.accounts - fleet.parked,
        call_time=fleet.call_time,
        concurrency=fleet.concurrency,
        bulk=fleet.bulk,
        calls_per_second=_calls_per_second(fleet),
        quota=fleet.quota,
        limits=limits,
        achievable=achievable,
        limited_by=tightest.name if tightest else None,
        fits=None if tightest is None else achievable is not None and achievable <= fleet.every,
    )


def _calls_per_second(fleet: FleetStatus) -> float:
    accounts, bulk = fleet.accounts - fleet.parked, fleet.bulk or 1
    # A bulk call takes accounts of one slot only, so each slot's last list is short.
    calls = min(accounts, fleet.slots * math.ceil(accounts / fleet.slots / bulk))
    return calls / fleet.every.total_seconds()


def _calls_at_once(fleet: FleetStatus) -> float:
    return _calls_per_second(fleet) * (fleet.call_time or timedelta()).total_seconds()


def _quota_limits(fleet: FleetStatus, fleets: list[FleetStatus], report: Status) -> list[Limit]:
    sharing = [each for each in fleets if each.quota == fleet.quota]
    limits = []
    for quota in (each for each in report.quotas if each.name == fleet.quota):
        if quota.rate:
            allowed = _usable_per_second(parse_rate(quota.rate))
            limits.append(Limit("rate", allowed, sum(map(_calls_per_second, sharing))))
        if quota.in_flight and fleet.call_time is not None:
            limits.append(Limit("in_flight", quota.in_flight, sum(map(_calls_at_once, sharing))))
    return limits


def _usable_per_second(rate: Rate) -> float:
    # Calls are spaced over the window plus a margin, as in the store's quota.lua.
    return 1000 * rate.calls / (rate.window + max(25, rate.window / 200))


def _process_limit(
    fleet: FleetStatus, fleets: list[FleetStatus], report: Status, workers: Sequence[WorkerStatus]
) -> Limit:
    own = workers_of(fleet, workers)
    needed = _calls_at_once(fleet) / fleet.concurrency
    for other in fleets[1:]:
        theirs = workers_of(other, workers)
        if shared := _processes(other, [worker for worker in theirs if worker in own]):
            # What its quota holds back takes no process.
            held = max([1, *(limit.load for limit in _quota_limits(other, fleets, report))])
            busy = _calls_at_once(other) / other.concurrency / held
            needed += busy * shared / _processes(other, theirs)
    return Limit("processes", _processes(fleet, own), needed)


def _processes(fleet: FleetStatus, workers: Sequence[WorkerStatus]) -> int:
    # A fleet's concurrency is for a whole process, however many threads the pool has.
    return sum(
        1
        if fleet.concurrency > 1 and any(pool in worker.pool for pool in ONE_PROCESS_POOLS)
        else worker.processes
        for worker in workers
    )
