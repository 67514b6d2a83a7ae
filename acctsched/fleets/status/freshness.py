"""How up to date a fleet's accounts are, now and over the last day."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from acctsched.core.durations import to_datetime
from acctsched.fleets.stored import StoredFleet


class Ages(NamedTuple):
    """What lua/lib/ages.lua returns."""

    new: int
    stale: int
    judged: int
    # Last successes, and the weight of the accounts that have each.
    times: Sequence[int] = ()
    weights: Sequence[int] = ()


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
        """Work it out from the ages that a script read at the time `now`."""
        each_age = (max(0, now - at) for at in read.times)
        ages = _quantiles(zip(each_age, read.weights, strict=True), 0.5, 0.99, 1)
        p50, p99, worst = (None if age is None else timedelta(milliseconds=age) for age in ages)
        fresh = fresh_share(read.stale, read.judged)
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
        """Return the sample for the time from one reading to the next."""
        elapsed = later.at - earlier.at
        return cls(
            at=to_datetime(later.at),
            refreshed_per_second=max(0, later.refreshed - earlier.refreshed) * 1000 / elapsed,
            failed_per_second=max(0, later.failed - earlier.failed) * 1000 / elapsed,
            lag=timedelta(milliseconds=later.lag),
            failing=later.failing,
            fresh=fresh_share(later.stale, later.judged),
        )


def fresh_share(stale: int, judged: int) -> float | None:
    """Return the share of `judged` accounts that are not stale, or None if there are none."""
    return 1 - stale / judged if judged else None


def _quantiles(weighted: Iterable[tuple[int, float]], *shares: float) -> list[int | None]:
    """For each share, the smallest value that at least so much of the weight is at or below."""
    ordered = sorted(pair for pair in weighted if pair[1] > 0)
    totals = list(accumulate(weight for _, weight in ordered))
    if not ordered:
        return [None] * len(shares)
    return [ordered[bisect_left(totals, share * totals[-1])][0] for share in shares]
