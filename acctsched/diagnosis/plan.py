"""The period that a fleet can keep, and what the wanted one needs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from acctsched.core.durations import format_duration
from acctsched.diagnosis.health import workers_of
from acctsched.diagnosis.wording import span

if TYPE_CHECKING:
    from acctsched.control.status import Status
    from acctsched.control.workers import WorkerStatus
    from acctsched.fleets.status.models import FleetStatus
    from acctsched.limits.stored import QuotaStatus

ONE_PROCESS_POOLS = ("thread", "gevent", "eventlet")
LIMIT_NAMES = {"processes": "Worker processes", "rate": "Quota rate", "in_flight": "Quota places"}


@dataclass(frozen=True)
class Limit:
    """A resource that can run short. `needed` includes the other fleets that share it."""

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
    #: The shortest period. It is None until a call is measured, or if no worker can run the fleet.
    achievable: timedelta | None
    limited_by: str | None
    fits: bool | None


def plans_for(report: Status, workers: Sequence[WorkerStatus]) -> dict[str, Plan]:
    """Each fleet's plan, by name, allowing for the fleets that share its workers and quotas."""
    quota_limits = {quota.name: _quota_limits(quota, report.fleets) for quota in report.quotas}
    limits = {fleet.name: quota_limits.get(fleet.quota or "", []) for fleet in report.fleets}
    able = {fleet.name: workers_of(fleet, workers) for fleet in report.fleets}
    # A fleet that its quota slows needs fewer processes, which leaves more for the others.
    busy = {
        fleet.name: _processes_wanted(fleet) / max([1, *(each.load for each in limits[fleet.name])])
        for fleet in report.fleets
    }
    busy_by_worker: defaultdict[str, float] = defaultdict(float)
    for fleet in report.fleets:
        processes = _processes(fleet, able[fleet.name])
        for worker in able[fleet.name] if processes else ():
            busy_by_worker[worker.name] += (
                busy[fleet.name] * _processes(fleet, [worker]) / processes
            )

    def process_limit(fleet: FleetStatus) -> Limit:
        own = able[fleet.name]
        others = max(0, sum(busy_by_worker[worker.name] for worker in own) - busy[fleet.name])
        return Limit("processes", _processes(fleet, own), _processes_wanted(fleet) + others)

    return {
        fleet.name: _plan(fleet, [process_limit(fleet), *limits[fleet.name]], report.tick)
        for fleet in report.fleets
    }


def plan_supposing(
    report: Status, workers: Sequence[WorkerStatus], fleet: FleetStatus, slots: int, accounts: int
) -> Plan:
    """One fleet's plan if it had so many slots and accounts. Zero keeps the number that it has."""
    if slots:
        fleet = replace(fleet, every=slots * report.tick, slots=slots)
    if accounts:
        fleet = replace(fleet, accounts=accounts, parked=0)
    fleets = [fleet, *(each for each in report.fleets if each.name != fleet.name)]
    return plans_for(replace(report, fleets=fleets), workers)[fleet.name]


def verdict_on(plan: Plan) -> str:
    wanted = format_duration(plan.wanted)
    if plan.call_time is None or plan.limited_by is None:
        return "no call has been measured yet. Ask again once a worker has run it."
    if plan.achievable is None:
        return "no worker runs it. Start one that imports its handler and consumes its queue."
    if plan.fits:
        return f"{wanted} fits. The shortest achievable period is about {span(plan.achievable)}."
    short = [LIMIT_NAMES[limit.name].lower() for limit in plan.limits if limit.load > 1]
    cause = f"It is short of {' and '.join(short)}." if short else "One call takes that long."
    return f"{wanted} does not fit; about {span(plan.achievable)} is achievable. {cause}"


def _plan(fleet: FleetStatus, limits: list[Limit], tick: timedelta) -> Plan:
    achievable = tightest = None
    if fleet.call_time is None:
        limits = [limit for limit in limits if limit.name == "rate"]
    elif (tightest := max(limits, key=lambda limit: limit.load)).available:
        achievable = max(fleet.every * tightest.load, fleet.call_time, tick)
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
    # A bulk call takes accounts of one slot only, so each slot's calls are rounded up.
    calls = min(accounts, fleet.slots * math.ceil(accounts / fleet.slots / bulk))
    return calls / fleet.every.total_seconds()


def _calls_at_once(fleet: FleetStatus) -> float:
    return _calls_per_second(fleet) * (fleet.call_time or timedelta()).total_seconds()


def _processes_wanted(fleet: FleetStatus) -> float:
    return _calls_at_once(fleet) / fleet.concurrency


def _quota_limits(quota: QuotaStatus, fleets: list[FleetStatus]) -> list[Limit]:
    sharing = [each for each in fleets if each.quota == quota.name]
    limits = []
    if quota.usable_rate:
        limits.append(Limit("rate", quota.usable_rate, sum(map(_calls_per_second, sharing))))
    if quota.in_flight:
        limits.append(Limit("in_flight", quota.in_flight, sum(map(_calls_at_once, sharing))))
    return limits


def _processes(fleet: FleetStatus, workers: Sequence[WorkerStatus]) -> int:
    # A fleet's concurrency is for a whole process, however many threads the pool has.
    return sum(
        1
        if fleet.concurrency > 1 and any(pool in worker.pool for pool in ONE_PROCESS_POOLS)
        else worker.processes
        for worker in workers
    )
