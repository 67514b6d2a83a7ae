"""The period that a fleet can keep, and what the wanted one needs."""

from __future__ import annotations

import functools
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise
from typing import TYPE_CHECKING

from acctsched.core.durations import format_duration
from acctsched.diagnosis.health import workers_of
from acctsched.diagnosis.quotas import fleets_by_bucket, quota_label, quotas_named
from acctsched.diagnosis.wording import counted, listed, span

if TYPE_CHECKING:
    from acctsched.control.status import Status
    from acctsched.control.workers import WorkerStatus
    from acctsched.fleets.status.models import FleetStatus
    from acctsched.limits.stored import QuotaStatus

ONE_PROCESS_POOLS = ("thread", "gevent", "eventlet")
_QUOTA_LIMITS = {"rate": "rate", "cap": "cap", "in_flight": "places"}
# A cron's shortest gap is sought among this many of its turns.
_CRON_TURNS = 200
# Each scrape of the metrics asks about every fleet's cron, and a walk takes milliseconds.
_CRONS_KEPT = 2048


@dataclass(frozen=True)
class Limit:
    """A resource that can run short. `needed` includes the other fleets that share it."""

    name: str
    available: float
    needed: float
    #: The quota and any key that it belongs to. Worker processes belong to none.
    quota: str | None = None
    key: str | None = None
    #: A cap's calls and its window. `available` and `needed` are still calls a second.
    cap: int | None = None
    window: timedelta | None = None

    @property
    def words(self) -> str:
        if self.quota is None:
            return "worker processes"
        return f"{_QUOTA_LIMITS[self.name]} of quota {quota_label(self.quota, self.key)}"

    @property
    def load(self) -> float:
        # Rates come from Redis as text, and an error in their last digit must not tip a verdict.
        return round(self.needed / self.available, 12) if self.available else math.inf


@dataclass(frozen=True)
class Burst:
    """One turn of a cron fleet, which makes its `accounts` due `within` its spread."""

    accounts: int
    within: timedelta
    #: The least time that their calls take, in whole steps. It is None while that is unknown.
    takes: timedelta | None


@dataclass(frozen=True)
class Plan:
    """What one fleet needs, beside what it has."""

    fleet: str
    schedule: str
    #: Whether some accounts have other schedules or use `next_in`.
    is_mixed: bool
    #: The fleet's period, or the shortest gap between the turns of its cron.
    wanted: timedelta
    burst: Burst | None
    accounts: int
    call_time: timedelta | None
    concurrency: int
    bulk: int
    calls_per_second: float
    quota: str | None
    quotas: list[str]
    #: The accounts that `take` has put off, and for which quotas. No limit here accounts for them.
    waitlisted: int
    waitlist_quotas: list[str]
    limits: list[Limit]
    #: The shortest period. It is None until a call is measured, or if no worker can run the fleet.
    achievable: timedelta | None
    limited_by: str | None
    #: The limit with the highest load. `limited_by` is its name.
    bottleneck: Limit | None
    fits: bool | None


def plans_for(report: Status, workers: Sequence[WorkerStatus]) -> dict[str, Plan]:
    """Each fleet's plan, by name, allowing for the fleets that share its workers and quotas."""
    report = replace(report, fleets=[at_busiest(fleet, report.tick) for fleet in report.fleets])
    limits = _limits_by_fleet(report)
    able = {fleet.name: workers_of(fleet, workers) for fleet in report.fleets}
    busy = processes_kept_busy(report)
    busy_by_worker: defaultdict[str, float] = defaultdict(float)
    for fleet in report.fleets:
        processes = processes_for(fleet.concurrency, able[fleet.name])
        for worker in able[fleet.name] if processes else ():
            busy_by_worker[worker.name] += (
                busy[fleet.name] * processes_for(fleet.concurrency, [worker]) / processes
            )

    def process_limit(fleet: FleetStatus) -> Limit:
        own = able[fleet.name]
        others = max(0, sum(busy_by_worker[worker.name] for worker in own) - busy[fleet.name])
        return Limit(
            "processes", processes_for(fleet.concurrency, own), _processes_wanted(fleet) + others
        )

    return {
        fleet.name: _plan(fleet, [process_limit(fleet), *limits[fleet.name]], report.tick)
        for fleet in report.fleets
    }


def processes_kept_busy(report: Status) -> dict[str, float]:
    """The processes that each fleet has use for. One that its quotas slow has use for fewer."""
    limits = _limits_by_fleet(report)
    return {
        fleet.name: _processes_wanted(fleet) / max([1, *(each.load for each in limits[fleet.name])])
        for fleet in report.fleets
    }


def plan_supposing(
    report: Status, workers: Sequence[WorkerStatus], fleet: FleetStatus, slots: int, accounts: int
) -> Plan:
    """One fleet's plan if it had so many slots and accounts. Zero keeps the number that it has."""
    if slots:
        fleet = _with_period(fleet, every := slots * report.tick)
        words = f"Every {format_duration(every)}"
        fleet = replace(fleet, schedule=words, cron=None, tz=None, slots=slots)
    if accounts:
        fleet = _with_accounts(fleet, accounts)
    fleets = [fleet, *(each for each in report.fleets if each.name != fleet.name)]
    return plans_for(replace(report, fleets=fleets), workers)[fleet.name]


def verdict_on(plan: Plan) -> str:
    verdict = _verdict_on_limits(plan)
    if not plan.waitlisted:
        return verdict
    return (
        f"{verdict} That leaves out `take`, which has {counted(plan.waitlisted, 'account')}"
        f" waiting for {quotas_named(plan.waitlist_quotas)}."
    )


def _verdict_on_limits(plan: Plan) -> str:
    wanted = format_duration(plan.wanted)
    if plan.call_time is None or plan.limited_by is None:
        return "no call has been measured yet. Ask again once a worker has run it."
    if plan.achievable is None:
        return "no worker runs it. Start one that imports its handler and consumes its queue."
    load = max(limit.load for limit in plan.limits)
    if plan.burst:
        wanted = f"a turn every {wanted}"
    if plan.fits and plan.is_mixed:
        return f"its schedules fit, at {load:.0%} load."
    if plan.fits:
        return f"{wanted} fits. The shortest achievable period is about {span(plan.achievable)}."
    short = [
        each.words for each in sorted(plan.limits, key=lambda each: -each.load) if each.load > 1
    ]
    cause = f"It is short of {short[0]}." if short else "One call takes that long."
    if short[1:]:
        cause = f"It is most short of {short[0]}, and also of {listed(short[1:])}."
    if plan.is_mixed:
        return f"its schedules do not fit, at {load:.0%} load. {cause}"
    return f"{wanted} does not fit; about {span(plan.achievable)} is achievable. {cause}"


def burst_note(plan: Plan) -> str | None:
    if not (burst := plan.burst) or not burst.accounts:
        return None
    due = f"{counted(burst.accounts, 'account')} due within {format_duration(burst.within)}"
    if burst.takes is None or burst.takes <= burst.within:
        return due
    takes = format_duration(burst.takes)
    advice = f' Declare spread="{takes}" or more.' if plan.fits else ""
    return f"{due}. Their calls take at least {takes}, so it lags and some go stale.{advice}"


def is_mixed(fleet: FleetStatus) -> bool:
    """Whether some of its accounts have other schedules or use `next_in`."""
    return bool(fleet.scheduled or fleet.next_in)


def _followers(fleet: FleetStatus) -> float:
    """Estimate how many accounts take their next turn from the fleet's schedule."""
    return (fleet.accounts - fleet.scheduled) * (1 - fleet.next_in / max(1, fleet.accounts))


def _with_period(fleet: FleetStatus, every: timedelta) -> FleetStatus:
    change = _followers(fleet) * (1 / every.total_seconds() - 1 / fleet.every.total_seconds())
    return replace(fleet, every=every, turns_per_second=max(0, fleet.turns_per_second + change))


def _with_accounts(fleet: FleetStatus, accounts: int) -> FleetStatus:
    """Scale the fleet, and keep the share of its accounts that each schedule has."""
    if not fleet.accounts:
        fleet = replace(fleet, accounts=1, turns_per_second=1 / fleet.every.total_seconds())
    scale = accounts / fleet.accounts
    return replace(
        fleet,
        accounts=accounts,
        parked=0,
        scheduled=round(fleet.scheduled * scale),
        next_in=round(fleet.next_in * scale),
        turns_per_second=fleet.turns_per_second * scale,
        schedule_sample=[
            each._replace(accounts=round(each.accounts * scale)) for each in fleet.schedule_sample
        ],
    )


def at_busiest(fleet: FleetStatus, tick: timedelta) -> FleetStatus:
    """Give a cron fleet its shortest gap for a period, since its mean hides busy hours."""
    if fleet.cron is None:
        return fleet
    return _with_period(fleet, max(tick, _shortest_gap(fleet.cron) or fleet.every))


@functools.lru_cache(maxsize=_CRONS_KEPT)
def _shortest_gap(cron: str) -> timedelta | None:
    return min((later - earlier for earlier, later in pairwise(_turns_of(cron))), default=None)


@functools.lru_cache(maxsize=_CRONS_KEPT)
def _turns_of(cron: str) -> tuple[timedelta, ...]:
    from acctsched.core.cron import CronRule, next_match

    # The walk is in UTC, so that a clock change does not shorten a day.
    rule, matches = CronRule(cron, "UTC"), [0]
    while len(matches) < _CRON_TURNS and (match := next_match(rule, matches[-1])):
        matches.append(match)
    return tuple(timedelta(milliseconds=match) for match in matches[1:])


def _calls_per_second_over(window: timedelta, fleet: FleetStatus) -> float:
    """Return the fleet's rate in its busiest `window`, which may include a cron's quiet hours."""
    turns = _turns_of(fleet.cron) if fleet.cron and not is_mixed(fleet) else ()
    if not turns or turns[-1] - turns[0] < window:
        return _calls_per_second(fleet)
    most = max(bisect_left(turns, turn + window) - at for at, turn in enumerate(turns))
    return _calls_per_second(fleet) * min(1, most * fleet.every / window)


def _burst(fleet: FleetStatus, limits: list[Limit], tick: timedelta) -> Burst:
    accounts, takes = round(_followers(fleet) * _unparked_share(fleet)), None
    if fleet.call_time is not None and all(limit.available for limit in limits):
        calls = _calls_in_turn(accounts, fleet.slots, fleet.bulk)
        seconds = fleet.call_time.total_seconds()
        costs = {"processes": seconds / fleet.concurrency, "rate": 1, "in_flight": seconds}

        def time_under(limit: Limit) -> float:
            if limit.cap and limit.window:
                # A cap serves a whole window's calls at once.
                return (math.ceil(calls / limit.cap) - 1) * limit.window.total_seconds()
            return calls * costs[limit.name] / limit.available

        longest = max(seconds, *map(time_under, limits))
        takes = math.ceil(round(longest / tick.total_seconds(), 6)) * tick
    return Burst(accounts, fleet.slots * tick, takes)


def _plan(fleet: FleetStatus, limits: list[Limit], tick: timedelta) -> Plan:
    achievable = tightest = None
    if fleet.call_time is None:
        limits = [limit for limit in limits if limit.name in ("rate", "cap")]
    elif (tightest := max(limits, key=lambda limit: limit.load)).available:
        achievable = max(fleet.every * tightest.load, fleet.call_time, tick)
    return Plan(
        fleet=fleet.name,
        schedule=fleet.schedule,
        is_mixed=is_mixed(fleet),
        wanted=fleet.every,
        burst=_burst(fleet, limits, tick) if fleet.cron else None,
        accounts=fleet.accounts - fleet.parked,
        call_time=fleet.call_time,
        concurrency=fleet.concurrency,
        bulk=fleet.bulk,
        calls_per_second=_calls_per_second(fleet),
        quota=fleet.quota,
        quotas=fleet.quotas,
        waitlisted=fleet.waitlisted,
        waitlist_quotas=fleet.waitlist_quotas,
        limits=limits,
        achievable=achievable,
        limited_by=tightest.name if tightest else None,
        bottleneck=tightest,
        fits=None if tightest is None else achievable is not None and achievable <= fleet.every,
    )


def _calls_per_second(fleet: FleetStatus) -> float:
    """Count the calls as if each list were full, and add what each schedule's short lists cost."""
    share, bulk, sample = _unparked_share(fleet), fleet.bulk, fleet.schedule_sample
    turns = fleet.turns_per_second * share
    if bulk == 1:
        return turns

    def extra_calls(accounts: int, slots: int, period: timedelta) -> float:
        called = round(accounts * share)
        return (_calls_in_turn(called, slots, bulk) - called / bulk) / period.total_seconds()

    extra = extra_calls(fleet.accounts - fleet.scheduled, fleet.slots, fleet.every)
    extra += sum(extra_calls(*each) * fleet.schedules / len(sample) for each in sample)
    return min(turns, turns / bulk + extra)


def _unparked_share(fleet: FleetStatus) -> float:
    return 1 - fleet.parked / max(1, fleet.accounts)


def _calls_in_turn(accounts: int, slots: int, bulk: int) -> int:
    # A bulk call takes accounts of one slot only, so each slot's calls are rounded up.
    return min(accounts, slots * math.ceil(accounts / slots / bulk))


def _calls_at_once(fleet: FleetStatus) -> float:
    return _calls_per_second(fleet) * (fleet.call_time or timedelta()).total_seconds()


def _processes_wanted(fleet: FleetStatus) -> float:
    return _calls_at_once(fleet) / fleet.concurrency


def _limits_by_fleet(report: Status) -> dict[str, list[Limit]]:
    fleets = {fleet.name: fleet for fleet in report.fleets}
    quotas = {each.bucket: each for each in (*report.quotas, *report.fixed_keys)}
    limits = {
        bucket: _quota_limits(quotas[bucket], [fleets[name] for name in names if name in fleets])
        for bucket, names in fleets_by_bucket(report).items()
    }
    return {
        name: [limit for each in report.fleet_quotas.get(name, ()) for limit in limits[each.bucket]]
        for name in fleets
    }


def _quota_limits(quota: QuotaStatus, sharing: list[FleetStatus]) -> list[Limit]:
    limit, limits = functools.partial(Limit, quota=quota.name, key=quota.key), []
    if quota.usable_rate:
        limits.append(limit("rate", quota.usable_rate, sum(map(_calls_per_second, sharing))))
    if quota.usable_cap:
        cap = quota.windows["cap"]
        window = timedelta(milliseconds=cap.window)
        needed = sum(_calls_per_second_over(window, each) for each in sharing)
        limits.append(limit("cap", quota.usable_cap, needed, cap=cap.calls, window=window))
    if quota.in_flight:
        limits.append(limit("in_flight", quota.in_flight, sum(map(_calls_at_once, sharing))))
    return limits


def processes_for(concurrency: int, workers: Sequence[WorkerStatus]) -> int:
    # A fleet's concurrency is for a whole process, however many threads the pool has.
    return sum(
        1
        if concurrency > 1 and any(pool in worker.pool for pool in ONE_PROCESS_POOLS)
        else worker.processes
        for worker in workers
    )
