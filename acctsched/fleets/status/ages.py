"""Quantiles of weighted values."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate


def quantiles(weighted: Iterable[tuple[int, float]], *shares: float) -> list[int | None]:
    """For each share, the smallest value that at least so much of the weight is at or below."""
    ordered = sorted(pair for pair in weighted if pair[1] > 0)
    totals = list(accumulate(weight for _, weight in ordered))
    if not ordered:
        return [None] * len(shares)
    return [ordered[bisect_left(totals, share * totals[-1])][0] for share in shares]
