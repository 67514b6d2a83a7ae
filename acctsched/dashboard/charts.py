"""A fleet's history as points for SVG, in a box of 1000 by 100."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from acctsched.dashboard import words

if TYPE_CHECKING:
    from acctsched.fleets.status.models import Sample

_ROUND_SECONDS = (10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400)


@dataclass(frozen=True)
class Line:
    name: str
    tone: str
    latest: str
    points: str


@dataclass(frozen=True)
class Chart:
    title: str
    top: str
    start: datetime
    end: datetime
    lines: list[Line]


def charts_of(history: Sequence[Sample]) -> list[Chart]:
    """The charts of throughput and lag, or none until there are samples from two times."""
    if len(history) < 2 or history[0].at == history[-1].at:
        return []
    start, end = history[0].at, history[-1].at
    across = [1000 * (sample.at - start) / (end - start) for sample in history]

    def points(values: list[float], top: float) -> str:
        pairs = zip(across, values, strict=True)
        return " ".join(f"{x:.1f},{100 - 100 * value / top:.1f}" for x, value in pairs)

    refreshed = [sample.refreshed_per_second for sample in history]
    failed = [sample.failed_per_second for sample in history]
    lags = [sample.lag.total_seconds() for sample in history]
    top_rate, longest = _round_up(max(refreshed + failed)), max(lags)
    top_lag = next(
        (top for top in _ROUND_SECONDS if top >= longest), math.ceil(longest / 86_400) * 86_400
    )
    calls = [
        Line("Refreshed", "accent", words.rate(refreshed[-1]), points(refreshed, top_rate)),
        Line("Failed", "bad", words.rate(failed[-1]), points(failed, top_rate)),
    ]
    lag = Line("Lag", "warn", words.length(history[-1].lag), points(lags, top_lag))
    return [
        Chart("Throughput", words.rate(top_rate), start, end, calls),
        Chart("Lag", words.length(timedelta(seconds=top_lag)), start, end, [lag]),
    ]


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    magnitude = 10.0 ** math.floor(math.log10(value))
    return next(step * magnitude for step in (1, 2, 3, 5, 10, 20) if step * magnitude >= value)
