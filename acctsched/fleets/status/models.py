"""Snapshots of what is stored, as users read them."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from acctsched.core.durations import format_ms, to_datetime
from acctsched.core.secrets import mask_stored
from acctsched.fleets.ids import AccountId
from acctsched.fleets.members.pages import slot_of_key
from acctsched.fleets.members.removals import is_large_removal
from acctsched.fleets.records import safe_since
from acctsched.fleets.status.insight import Freshness
from acctsched.fleets.status.queries import Ages, Counts
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import StoredAccount
from acctsched.jobs.status import JobCounts
from acctsched.limits.quota_status import QuotaStatus
from acctsched.storage.connection import SILENT_STEPS

AccountState = Literal["new", "ok", "failing", "parked"]
WaitsFor = Literal["pause", "copy", "retry_after", "breaker", "quota", "worker", "backlog"]

_LOSS_NOTED_FOR = timedelta(days=1)


@dataclass(frozen=True)
class AccountStatus:
    id: AccountId
    state: AccountState
    slot: int
    last_success: datetime | None
    error: str | None
    failures: int
    failed_at: datetime | None
    #: None while it is parked.
    next_due: datetime | None
    #: Why it is parked.
    parked: str | None
    #: Whether a worker holds it at this moment.
    running: bool
    cursor: Any
    #: While its own RetryAfter lasts.
    not_before: datetime | None

    @classmethod
    def of(cls, fleet: StoredFleet, account: StoredAccount) -> "AccountStatus":
        record, is_parked = account.record, account.parked is not None
        unparked: AccountState = "new" if record.last_success is None else "ok"
        since = safe_since(record.last_success, account.read_at, fleet.number("created"))
        return cls(
            id=fleet.ids_of([account.key])[0],
            state="parked" if is_parked else "failing" if record.error else unparked,
            slot=slot_of_key(account.key),
            last_success=to_datetime(since),
            error=mask_stored(account.parked if is_parked else record.error),
            failures=record.failures,
            failed_at=to_datetime(record.failed_at),
            next_due=None if is_parked else to_datetime(max(account.next_due, record.not_before)),
            parked=mask_stored(account.parked),
            running=account.running,
            not_before=to_datetime(record.not_before)
            if record.not_before > account.read_at
            else None,
            cursor=_cursor(account.cursor),
        )


@dataclass(frozen=True)
class SlotStatus:
    slot: int
    accounts: int
    #: When its last finished sweep began.
    last_swept: datetime | None
    next_due: datetime
    #: While a sweep is open, when that fell due.
    sweep_due: datetime | None


@dataclass(frozen=True)
class FleetStatus:
    name: str
    every: timedelta
    slots: int
    accounts: int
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
    quota: str | None
    #: "open" while only probes are made, and "recovering" while calls return gradually.
    breaker: Literal["closed", "open", "recovering"]
    #: While a handler's RetryAfter holds it or its quota.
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
    problem: str | None
    #: Read by `scheduler.status(freshness=True)`.
    freshness: Freshness | None

    @property
    def has_many_parked(self) -> bool:
        """Whether freshness, which leaves parked accounts out, would mislead by itself."""
        return is_large_removal(self.parked, self.accounts)

    @classmethod
    def of(cls, fleet: StoredFleet, counts: Counts, default_queue: str) -> "FleetStatus":
        tick, allowance = fleet.store.tick, _allowance(fleet)
        paused = mask_stored(fleet.fields["paused"]) if counts.is_paused else None
        return cls(
            name=fleet.name,
            every=timedelta(milliseconds=fleet.slots * tick),
            slots=fleet.slots,
            accounts=fleet.number("accounts"),
            failing=counts.failing,
            parked=counts.parked,
            overdue_slots=counts.overdue_slots,
            lag=timedelta(milliseconds=max(0, counts.now - (counts.oldest_turn + 1) * tick)),
            running=counts.running,
            refreshed=fleet.number("refreshed"),
            failed=fleet.number("failed"),
            paused=paused,
            paused_until=to_datetime(fleet.instant("paused_until")) if paused is not None else None,
            quota=fleet.fields.get("quota") or None,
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
            problem=_problem(fleet, counts),
            freshness=Freshness.of(fleet, counts.ages) if counts.ages else None,
        )

    @classmethod
    def of_unsaved(cls, fleet: StoredFleet, now: int, default_queue: str) -> "FleetStatus":
        counts = Counts(now, now // fleet.store.tick, ages=Ages(now, 0, 0, 0, []))
        return cls.of(fleet, counts, default_queue)


@dataclass(frozen=True)
class Status:
    now: datetime
    step: int
    tick: timedelta
    last_tick: datetime | None
    #: When a worker last found that Redis had come back empty.
    data_lost_at: datetime | None
    fleets: list[FleetStatus]
    quotas: list[QuotaStatus]
    jobs: JobCounts

    @property
    def lost_data_lately(self) -> bool:
        return self.data_lost_at is not None and self.now - self.data_lost_at <= _LOSS_NOTED_FOR


def _cursor(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except ValueError:
        return None


def _allowance(fleet: StoredFleet) -> int:
    """The breaker is not yet open while its first probes may still show a false alarm."""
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
    reasons: list[tuple[WaitsFor, object]] = [
        ("pause", counts.is_paused),
        ("copy", counts.needs_copy),
        ("retry_after", counts.held_until > counts.now),
        ("breaker", _allowance(fleet)),
        ("quota", counts.overdue_slots and counts.is_short_of_quota),
        ("backlog", counts.overdue_slots and "progress" in fleet.fields and is_moving),
        ("worker", counts.overdue_slots),
    ]
    return next((reason for reason, applies in reasons if applies), None)


def _problem(fleet: StoredFleet, counts: Counts) -> str | None:
    fields, announced, now = fleet.fields, fleet.instant("announced"), counts.now
    if fields.get("wanted_ids", fields["ids"]) != fields["ids"]:
        return (
            f"Its accounts have {fields['ids']} ids, but the code declares"
            f" ids={fields['wanted_ids']}. Change that back, or use a new fleet name."
        )
    if announced is None or now - announced > SILENT_STEPS * fleet.store.tick:
        silence = (
            "yet" if announced is None else f"for {format_ms((now - announced) // 1000 * 1000)}"
        )
        return (
            f"No worker has declared its handler {silence}."
            " Start a worker that imports it, or forget the fleet."
        )
    if counts.needs_copy:
        return "Its period or placement changed in code, so it holds until a worker has copied it."
    if error := mask_stored(fields.get("source_error")):
        return f"Its source failed. {error}"
    return None
