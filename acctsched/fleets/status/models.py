"""What users read about a fleet as a whole, and how it follows from what is stored."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from acctsched.core.durations import format_ms, to_datetime
from acctsched.core.secrets import mask_stored
from acctsched.fleets.ids import AccountId
from acctsched.fleets.members.removals import is_much
from acctsched.fleets.status.freshness import Ages, Freshness, fresh_share
from acctsched.fleets.stored import StoredFleet
from acctsched.limits.quota import name_and_key
from acctsched.storage.connection import SILENT_STEPS

WaitsFor = Literal["pause", "copy", "retry_after", "breaker", "quota", "worker", "backlog"]

# A fleet that lags is in an outage once this many accounts have begun to fail since its last
# success. The number is small because each failure may take a whole timeout.
_FAILURES_OF_AN_OUTAGE = 2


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
    schedule_sample: Sequence[tuple[int, int, str]] = ()
    next_in: int = 0
    turns_per_step: str = "0"
    ages: Ages | None = None


class ScheduleSize(NamedTuple):
    """The accounts on one schedule, the slots that they are spread over, and its period."""

    accounts: int
    slots: int
    period: timedelta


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
        """Make one from a batch that lua/read_running.lua gives."""
        since, ids = to_datetime(lease["since"]), fleet.ids_of(lease["keys"])
        stuck_since = to_datetime(lease.get("stuck_since"))
        return cls(lease["worker"], since, lease.get("slot"), ids, bool(stuck_since), stuck_since)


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

    @classmethod
    def all_of(cls, fleet: StoredFleet) -> list["SlotStatus"]:
        """Read the slots of the fleet's own schedule that hold any account."""
        sizes, tick = fleet.home_slot_sizes(), fleet.store.tick
        return [
            cls(
                slot,
                sizes[slot],
                to_datetime(state.shared),
                to_datetime(state.turn * tick),
                to_datetime(state.open_turn * tick) if state.is_open else None,
            )
            for slot, state in zip(sizes, fleet.slot_states(sizes), strict=True)
        ]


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
        """Read the fleet's own schedule, and then its accounts', the commonest first."""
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
        """Return the fleet's latest pass, or None if it has had none."""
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
    #: For a bulk fleet, up to a hundred of its accounts' own schedules. It is not printed.
    schedule_sample: list[ScheduleSize] = field(repr=False, compare=False)

    @property
    def has_many_parked(self) -> bool:
        """Whether freshness, which leaves parked accounts out, would mislead by itself."""
        return self.is_large_part(self.parked)

    def is_large_part(self, count: int) -> bool:
        """Whether `count` accounts are over half of the fleet, or over a fifth and over ten."""
        return count > self.accounts / 2 or is_much(count, self.accounts)

    @classmethod
    def of(cls, fleet: StoredFleet, counts: Counts, default_queue: str) -> "FleetStatus":
        """Work it out from the fleet's hash and counts."""
        tick, allowance, schedule = fleet.store.tick, _allowance(fleet), fleet.schedule
        paused = mask_stored(fleet.fields["paused"]) if counts.is_paused else None
        quotas = list(dict.fromkeys(name_and_key(bucket)[0] for bucket in fleet.buckets))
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
            fresh_at_last_tick=fresh_share(fleet.number("read_stale"), fleet.number("read_judged")),
            freshness=Freshness.of(fleet, counts.ages, counts.now) if counts.ages else None,
            is_in_outage=bool(allowance) or counts.newly_failing >= _FAILURES_OF_AN_OUTAGE,
            schedule_sample=[
                ScheduleSize(accounts, slots, timedelta(milliseconds=float(period) * tick))
                for accounts, slots, period in counts.schedule_sample
            ],
        )

    @classmethod
    def of_unsaved(cls, fleet: StoredFleet, now: int, default_queue: str) -> "FleetStatus":
        """Return the status of a fleet that code declares and Redis does not have yet."""
        counts = Counts(now, ages=Ages(0, 0, 0))
        return cls.of(fleet, counts, default_queue)


def _allowance(fleet: StoredFleet) -> int:
    """Return the calls that the breaker allows in a round: 0 if it is closed, and 1 if open.

    During a check it is reported as it was before, since the provider may be up.
    """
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
