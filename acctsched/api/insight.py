"""What an operator asks of a fleet: is it fresh, which accounts are not, and why."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from acctsched.api.status import AccountStatus
from acctsched.rules.ages import quantiles
from acctsched.rules.causes import cause_of
from acctsched.rules.durations import to_datetime
from acctsched.rules.ids import AccountId
from acctsched.store.accounts import parked_accounts, read_accounts
from acctsched.store.fleets import StoredFleet


@dataclass(frozen=True)
class Freshness:
    accounts: int = 0
    #: Waiting for their first call. They, and parked accounts, are neither fresh nor stale.
    new: int = 0
    #: With no success within the period plus a step.
    stale: int = 0
    #: The share of the others that are not stale.
    fresh: float | None = None
    #: The age of the data, of accounts that have any.
    p50: timedelta | None = None
    p99: timedelta | None = None
    worst: timedelta | None = None

    @classmethod
    def of(cls, fleet: StoredFleet) -> "Freshness":
        now, new, stale, judged, times = fleet.run("fleets/read_ages")
        ages = quantiles(((max(0, now - at), weight) for at, weight in times), 0.5, 0.99, 1)
        p50, p99, worst = (None if age is None else timedelta(milliseconds=age) for age in ages)
        return cls(fleet.number("accounts"), new, stale, _share(stale, judged), p50, p99, worst)


@dataclass(frozen=True)
class Sample:
    at: datetime
    #: Since the sample before.
    refreshed_per_second: float
    failed_per_second: float
    lag: timedelta
    failing: int
    fresh: float | None


@dataclass(frozen=True)
class Cause:
    id: str
    #: As one of its accounts has it.
    error: str
    accounts: int
    sample_id: AccountId
    traceback: str | None
    parked: bool


@dataclass(frozen=True)
class RunningBatch:
    worker: str
    since: datetime
    #: None for retries and `refresh_now`.
    slot: int | None
    #: Up to ten of the accounts that it holds by themselves, as it does those whose calls are slow.
    ids: list[AccountId]
    stuck: bool


def history(fleet: StoredFleet) -> list[Sample]:
    return [
        Sample(
            at=to_datetime(later.at),
            refreshed_per_second=max(0, later.refreshed - earlier.refreshed)
            * 1000
            / (later.at - earlier.at),
            failed_per_second=max(0, later.failed - earlier.failed)
            * 1000
            / (later.at - earlier.at),
            lag=timedelta(milliseconds=later.lag),
            failing=later.failing,
            fresh=_share(later.stale, later.judged),
        )
        for earlier, later in pairwise(fleet.readings())
    ]


def causes(fleet: StoredFleet) -> list[Cause]:
    found = fleet.run("fleets/read_causes")
    errors = {
        each.key: each.record.error for each in read_accounts(fleet, [row[2] for row in found])
    }
    failing = [
        Cause(
            cause_id(cause), errors.get(key) or "", count, fleet.ids_of([key])[0], traceback, False
        )
        for cause, count, key, traceback in found
    ]
    return sorted([*failing, *_parked_causes(fleet)], key=lambda cause: -cause.accounts)


def stale(fleet: StoredFleet, limit: int) -> list[AccountStatus]:
    keys = list(dict.fromkeys(fleet.run("fleets/read_stale", limit=limit)))
    allowed = (fleet.slots + 1) * fleet.store.tick
    accounts = [
        each
        for each in read_accounts(fleet, keys)
        if each.parked is None
        and (
            each.record.failures
            if each.record.last_success is None
            else each.read_at - each.record.last_success > allowed
        )
    ]
    accounts.sort(
        key=lambda each: -1 if each.record.last_success is None else each.record.last_success
    )
    return [AccountStatus.of(fleet, each) for each in accounts[:limit]]


def running(fleet: StoredFleet) -> list[RunningBatch]:
    return [
        RunningBatch(worker, to_datetime(since), slot, fleet.ids_of(keys), bool(stuck))
        for worker, since, slot, keys, stuck in fleet.run("fleets/read_running")
    ]


def cause_id(cause: int) -> str:
    return f"{cause:08x}"


def _parked_causes(fleet: StoredFleet) -> Iterator[Cause]:
    counts: Counter[int] = Counter()
    samples = {}
    for key, reason in parked_accounts(fleet):
        counts[cause := cause_of(reason)] += 1
        samples[cause] = key, reason
    for cause, (key, reason) in samples.items():
        yield Cause(cause_id(cause), reason, counts[cause], fleet.ids_of([key])[0], None, True)


def _share(stale: int, judged: int) -> float | None:
    return 1 - stale / judged if judged else None
