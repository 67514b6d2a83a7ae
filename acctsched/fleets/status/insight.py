"""Answers to what an operator asks of a fleet: is it fresh, which accounts are not, and why."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from acctsched.core.durations import to_datetime
from acctsched.fleets.ids import AccountId
from acctsched.fleets.status.ages import quantiles
from acctsched.fleets.status.queries import Ages, Lease, Reading
from acctsched.fleets.stored import StoredFleet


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
    def of(cls, fleet: StoredFleet, read: Ages) -> "Freshness":
        ages = quantiles(
            ((max(0, read.now - at), weight) for at, weight in read.times), 0.5, 0.99, 1
        )
        p50, p99, worst = (None if age is None else timedelta(milliseconds=age) for age in ages)
        fresh = _share(read.stale, read.judged)
        return cls(fleet.number("accounts"), read.new, read.stale, fresh, p50, p99, worst)

    @property
    def percent(self) -> float | None:
        """`fresh` to a tenth of a percent, rounded down so that 100 means all."""
        return None if self.fresh is None else math.floor(round(self.fresh * 1000, 6)) / 10


@dataclass(frozen=True)
class Sample:
    at: datetime
    #: Since the sample before.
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
class Cause:
    id: str
    #: As one of its accounts has it.
    error: str
    accounts: int
    #: A few of them.
    ids: list[AccountId]
    traceback: str | None
    parked: bool
    #: Whether `accounts` comes from a sample.
    estimated: bool = False


@dataclass(frozen=True)
class RunningBatch:
    worker: str
    since: datetime
    #: None for retries and `refresh_now`.
    slot: int | None
    #: Up to ten of the accounts that it holds by themselves, as it does those whose calls are slow.
    ids: list[AccountId]
    stuck: bool
    stuck_since: datetime | None

    @classmethod
    def of(cls, fleet: StoredFleet, lease: Lease) -> "RunningBatch":
        since, ids = to_datetime(lease.since), fleet.ids_of(lease.keys)
        stuck_since = to_datetime(lease.stuck_since)
        return cls(lease.worker, since, lease.slot, ids, stuck_since is not None, stuck_since)


def _share(stale: int, judged: int) -> float | None:
    return 1 - stale / judged if judged else None
