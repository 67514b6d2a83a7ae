"""What users read about a fleet as a whole, and how it follows from what is stored."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from acctsched.core.durations import format_ms, to_datetime
from acctsched.core.secrets import mask_stored
from acctsched.fleets.ids import AccountId
from acctsched.fleets.members.removals import is_much
from acctsched.fleets.stored import StoredFleet
from acctsched.limits.quota import name_and_key
from acctsched.storage.connection import SILENT_STEPS

WaitsFor = Literal["pause", "copy", "retry_after", "breaker", "quota", "worker", "backlog"]

# So many accounts in a row have begun to fail. Where calls time out, each takes long to tell.
_FAILURES_OF_AN_OUTAGE = 2


class Ages(NamedTuple):
    """What lua/lib/ages.lua returns."""

    new: int
    stale: int
    judged: int
    # Last successes, and the weight of the accounts that have each.
    times: Sequence[int] = ()
    weights: Sequence[int] = ()


class Counts(NamedTuple):
    """What lua/read_counts.lua returns."""

    now: int
    lag: int = 0
    overdue_slots: int = 0
    failing: int = 0
    newly_failing: int = 0
    parked: int = 0
    running: int = 0
    stuck: int = 0
    held_until: int = 0
    short_bucket: str | None = None
    put_off: int = 0
    waitlisted: int = 0
    waitlist_quotas: Sequence[str] = ()
    waitlist_lag: int = 0
    is_paused: bool = False
    needs_copy: bool = False
    schedules: int = 0
    next_in: int = 0
    turns_per_step: str = "0"
    ages: Ages | None = None


class Reading(NamedTuple):
    """A fleet's counters at one tick."""

    at: int
    refreshed: int
    failed: int
    lag: int
    failing: int
    stale: int
    judged: int


@dataclass(frozen=True)
class Freshness:
    """How up to date a fleet's accounts are."""

    accounts: int = 0
    #: The accounts that wait for their first call. They, and parked ones, are neither fresh nor
    #: stale.
    new: int = 0
    #: The accounts whose own turn, plus a step, has passed with no success.
    stale: int = 0
    #: The share of the others that are not stale.
    fresh: float | None = None
    #: The age of the data, of accounts that have any.
    p50: timedelta | None = None
    p99: timedelta | None = None
    worst: timedelta | None = None

    @classmethod
    def of(cls, fleet: StoredFleet, read: Ages, now: int) -> "Freshness":
        each_age = (max(0, now - at) for at in read.times)
        ages = _quantiles(zip(each_age, read.weights, strict=True), 0.5, 0.99, 1)
        p50, p99, worst = (None if age is None else timedelta(milliseconds=age) for age in ages)
        fresh = _share(read.stale, read.judged)
        return cls(fleet.number("accounts"), read.new, read.stale, fresh, p50, p99, worst)

    @property
    def percent(self) -> float | None:
        """`fresh` to a tenth of a percent, rounded down so that 100 means all."""
        return None if self.fresh is None else math.floor(round(self.fresh * 1000, 6)) / 10


@dataclass(frozen=True)
class Sample:
    """One point of a fleet's history."""

    at: datetime
    #: The two rates are since the sample before.
    refreshed_per_second: float
    failed_per_second: float
    lag: timedelta
    failing: int
    fresh: float | None

    @classmethod
    def between(cls, earlier: Reading, later: Reading) -> "Sample":
        elapsed = later.at - earlier.at
        return cls(
            at=to_datetime(later.at),
            refreshed_per_second=max(0, later.refreshed - earlier.refreshed) * 1000 / elapsed,
            failed_per_second=max(0, later.failed - earlier.failed) * 1000 / elapsed,
            lag=timedelta(milliseconds=later.lag),
            failing=later.failing,
            fresh=_share(later.stale, later.judged),
        )


@dataclass(frozen=True)
class RunningBatch:
    """A batch that a worker has under a lease."""

    worker: str
    since: datetime
    #: None for retries and `refresh_now`.
    slot: int | None
    #: Up to ten of its accounts that are leased by themselves, as those with slow calls are.
    ids: list[AccountId]
    stuck: bool
    stuck_since: datetime | None

    @classmethod
    def of(cls, fleet: StoredFleet, lease: dict[str, Any]) -> "RunningBatch":
        since, ids = to_datetime(lease["since"]), fleet.ids_of(lease["keys"])
        stuck_since = to_datetime(lease.get("stuck_since"))
        return cls(lease["worker"], since, lease.get("slot"), ids, bool(stuck_since), stuck_since)


def _share(stale: int, judged: int) -> float | None:
    return 1 - stale / judged if judged else None


@dataclass(frozen=True)
class Balance:
    """How evenly a fleet's accounts fill its slots."""

    slots: int
    filled: int
    accounts: int
    smallest: int
    largest: int

    @classmethod
    def of(cls, sizes: Collection[int], slots: int) -> "Balance":
        """Build it from the sizes of the slots that hold any account."""
        smallest = min(sizes) if len(sizes) == slots else 0
        return cls(slots, len(sizes), sum(sizes), smallest, max(sizes, default=0))

    @property
    def uneven(self) -> bool:
        """Whether the fullest slot is further above the mean than chance would put it."""
        mean = self.accounts / self.slots
        return self.largest > 1.2 * mean + 4 * math.sqrt(mean) + 5


@dataclass(frozen=True)
class SlotStatus:
    """One slot, as `fleet.slots` gives it."""

    slot: int
    accounts: int
    #: When its last finished sweep began.
    last_swept: datetime | None
    next_due: datetime
    #: While a sweep is open, when that fell due.
    sweep_due: datetime | None


@dataclass(frozen=True)
class ScheduleStatus:
    """One schedule that accounts have, as `fleet.schedules` gives it."""

    schedule: str
    accounts: int
    #: From one turn to the next. For a cron, this is an estimate of the mean.
    period: timedelta
    is_fleets_own: bool

    @classmethod
    def all_of(cls, fleet: StoredFleet) -> list["ScheduleStatus"]:
        sizes = {int(number): int(size) for number, size in fleet.scan("schedule_sizes")}
        texts = fleet.schedule_texts(list(sizes))
        found = [(text, size) for text, size in zip(texts, sizes.values(), strict=True) if text]
        listed = []
        for text, size in [(None, fleet.number("accounts") - fleet.number("scheduled")), *found]:
            schedule = fleet.schedule_from(text)
            period = timedelta(milliseconds=round(schedule.period * schedule.tick))
            listed.append(cls(schedule.in_words(), size, period, is_fleets_own=text is None))
        return sorted(
            listed, key=lambda each: (not each.is_fleets_own, -each.accounts, each.schedule)
        )


@dataclass(frozen=True)
class PassStatus:
    """How far the latest `refresh_all` has got."""

    began: datetime
    ended: datetime | None
    #: The accounts that it has been through, in whole slots, of the fleet's `accounts`.
    done: int
    accounts: int

    @classmethod
    def of(cls, fleet: StoredFleet) -> "PassStatus | None":
        if (began := fleet.instant("pass_began")) is None:
            return None
        ended, done = to_datetime(fleet.instant("pass_ended")), fleet.number("pass_done")
        accounts = fleet.number("accounts")
        return cls(to_datetime(began), ended, accounts if ended else min(done, accounts), accounts)


@dataclass(frozen=True)
class FleetStatus:
    """One fleet, as `fleet.status` gives it."""

    name: str
    #: The fleet's own schedule in words, and its period, which for a cron is about the mean.
    schedule: str
    every: timedelta
    #: The expression and the zone of a cron fleet, whose `slots` are the steps of its spread.
    cron: str | None
    tz: str | None
    slots: int
    accounts: int
    #: The accounts that have a schedule of their own, and how many distinct ones those are.
    scheduled: int
    schedules: int
    #: The accounts that wait for a turn that they asked for with `next_in`.
    next_in: int
    #: The mean rate at which all its accounts fall due, parked ones included.
    turns_per_second: float
    refresh_all: PassStatus | None
    #: The accounts whose latest call failed, and that are not parked.
    failing: int
    parked: int
    #: Slots whose step has passed with their sweep not finished.
    overdue_slots: int
    #: How long ago the oldest such step ended.
    lag: timedelta
    #: Batches under lease.
    running: int
    #: Calls since the fleet was created.
    refreshed: int
    failed: int
    #: Why it is paused.
    paused: str | None
    paused_until: datetime | None
    #: The first of its quotas, all of them, and the one that is too short for its work.
    quota: str | None
    quotas: list[str]
    short_quota: str | None
    #: The accounts that its handler has put off with RetryAfter.
    put_off: int
    #: The accounts that `take` has put off, and the quotas that they wait for.
    waitlisted: int
    waitlist_quotas: list[str]
    #: How long, beyond a step, any of them has been left there after its quota could serve it.
    waitlist_lag: timedelta
    paced: bool
    #: "open" while only probes are made, and "recovering" while calls return gradually.
    breaker: Literal["closed", "open", "recovering"]
    #: The end of a hold that a handler's RetryAfter has put on it or its quota.
    held_until: datetime | None
    #: Calls that have timed out and could not be stopped.
    stuck: int
    #: What holds its work back.
    waits_for: WaitsFor | None
    #: When a worker last took or tended a batch.
    last_progress: datetime | None
    #: When its last pause or RetryAfter hold ended.
    released_at: datetime | None
    #: The mean of about the last thousand calls of its handler.
    call_time: timedelta | None
    concurrency: int
    bulk: int
    queue: str
    #: Whether a live worker has declared its handler.
    has_handler: bool
    problem: str | None
    #: The share of its accounts that were fresh at the last tick.
    fresh_at_last_tick: float | None
    #: Only `scheduler.status(freshness=True)` fills this in.
    freshness: Freshness | None
    #: Whether its provider seems to be down, as its breaker is not closed, or it lags while every
    #: call fails. It is not printed.
    is_in_outage: bool = field(repr=False)

    @property
    def has_many_parked(self) -> bool:
        """Whether freshness, which leaves parked accounts out, would mislead by itself."""
        return self.is_large_part(self.parked)

    def is_large_part(self, count: int) -> bool:
        """Whether so many accounts are over half of it, or over a fifth and over ten."""
        return count > self.accounts / 2 or is_much(count, self.accounts)

    @classmethod
    def of(cls, fleet: StoredFleet, counts: Counts, default_queue: str) -> "FleetStatus":
        tick, allowance, schedule = fleet.store.tick, _allowance(fleet), fleet.schedule
        paused = mask_stored(fleet.fields["paused"]) if counts.is_paused else None
        quotas = _quota_names(fleet.buckets)
        return cls(
            name=fleet.name,
            schedule=schedule.in_words(),
            every=timedelta(milliseconds=round(schedule.period * tick)),
            cron=schedule.cron and schedule.cron.expression,
            tz=schedule.cron and schedule.cron.tz,
            slots=fleet.slots,
            accounts=fleet.number("accounts"),
            scheduled=fleet.number("scheduled"),
            schedules=counts.schedules,
            next_in=counts.next_in,
            turns_per_second=float(counts.turns_per_step) * 1000 / tick,
            refresh_all=PassStatus.of(fleet),
            failing=counts.failing,
            parked=counts.parked,
            overdue_slots=counts.overdue_slots,
            lag=timedelta(milliseconds=counts.lag),
            running=counts.running,
            refreshed=fleet.number("refreshed"),
            failed=fleet.number("failed"),
            paused=paused,
            paused_until=to_datetime(fleet.instant("paused_until")) if paused is not None else None,
            quota=next(iter(quotas), None),
            quotas=quotas,
            short_quota=counts.short_bucket and name_and_key(counts.short_bucket)[0],
            put_off=counts.put_off,
            waitlisted=counts.waitlisted,
            waitlist_quotas=list(counts.waitlist_quotas),
            waitlist_lag=timedelta(milliseconds=counts.waitlist_lag),
            paced=bool(fleet.number("paced")),
            breaker="closed" if not allowance else "open" if allowance == 1 else "recovering",
            held_until=to_datetime(counts.held_until) if counts.held_until > counts.now else None,
            stuck=counts.stuck,
            waits_for=_waits_for(fleet, counts),
            last_progress=to_datetime(fleet.instant("progress")),
            released_at=to_datetime(_released_at(fleet, counts)),
            call_time=timedelta(microseconds=fleet.number("call_us"))
            if fleet.number("timed_calls")
            else None,
            concurrency=fleet.number("concurrency") or 1,
            bulk=fleet.number("bulk") or 1,
            queue=fleet.fields.get("queue") or default_queue,
            has_handler=_has_handler(fleet, counts.now),
            problem=_problem(fleet, counts),
            fresh_at_last_tick=_share(fleet.number("read_stale"), fleet.number("read_judged")),
            freshness=Freshness.of(fleet, counts.ages, counts.now) if counts.ages else None,
            is_in_outage=bool(allowance) or counts.newly_failing >= _FAILURES_OF_AN_OUTAGE,
        )

    @classmethod
    def of_unsaved(cls, fleet: StoredFleet, now: int, default_queue: str) -> "FleetStatus":
        counts = Counts(now, ages=Ages(0, 0, 0))
        return cls.of(fleet, counts, default_queue)


def _quota_names(buckets: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name_and_key(bucket)[0] for bucket in buckets))


def _allowance(fleet: StoredFleet) -> int:
    """During a check, the breaker is reported as it was before, since the provider may be up."""
    is_checking = fleet.number("unconfirmed") and "allowance_after_check" in fleet.fields
    allowance = fleet.number("allowance")
    return fleet.number("allowance_after_check") if is_checking and allowance == 1 else allowance


def _released_at(fleet: StoredFleet, counts: Counts) -> int | None:
    ends = fleet.number("resumed"), fleet.number("paused_until"), counts.held_until
    return max((end for end in ends if 0 < end <= counts.now), default=None)


def _waits_for(fleet: StoredFleet, counts: Counts) -> WaitsFor | None:
    is_moving = (
        counts.now - (fleet.instant("progress") or 0) <= fleet.store.tick + fleet.store.lease
    )
    is_behind = counts.overdue_slots or counts.lag or counts.waitlist_lag
    reasons: list[tuple[WaitsFor, object]] = [
        ("pause", counts.is_paused),
        ("copy", counts.needs_copy),
        ("retry_after", counts.held_until > counts.now),
        ("breaker", _allowance(fleet)),
        ("quota", is_behind and counts.short_bucket),
        ("backlog", is_behind and "progress" in fleet.fields and is_moving),
        ("worker", is_behind),
    ]
    return next((reason for reason, applies in reasons if applies), None)


def _has_handler(fleet: StoredFleet, now: int) -> bool:
    announced = fleet.instant("announced")
    return announced is not None and now - announced <= SILENT_STEPS * fleet.store.tick


def _problem(fleet: StoredFleet, counts: Counts) -> str | None:
    fields, announced, now = fleet.fields, fleet.instant("announced"), counts.now
    if fields.get("wanted_ids", fields["ids"]) != fields["ids"]:
        return (
            f"Its accounts have {fields['ids']} ids, but the code declares"
            f" ids={fields['wanted_ids']}. Change that back, or use a new fleet name."
        )
    if not _has_handler(fleet, now):
        silence = (
            "yet" if announced is None else f"for {format_ms((now - announced) // 1000 * 1000)}"
        )
        return (
            f"No worker has declared its handler {silence}."
            " Start a worker that imports it, or forget the fleet."
        )
    if counts.needs_copy:
        return (
            "Its schedule or placement changed in code, so it holds until a worker has copied it."
        )
    if error := mask_stored(fields.get("source_error")):
        return f"Its source failed. {error}"
    return None


def _quantiles(weighted: Iterable[tuple[int, float]], *shares: float) -> list[int | None]:
    """For each share, the smallest value that at least so much of the weight is at or below."""
    ordered = sorted(pair for pair in weighted if pair[1] > 0)
    totals = list(accumulate(weight for _, weight in ordered))
    if not ordered:
        return [None] * len(shares)
    return [ordered[bisect_left(totals, share * totals[-1])][0] for share in shares]
