"""A fleet's history as points for SVG, in a box of 1000 by 100."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING

from acctsched.dashboard import words
from acctsched.diagnosis.notes import SILENT_TICKS

if TYPE_CHECKING:
    from acctsched.fleets.status.freshness import Sample

_ROUND_SECONDS = (10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400)
# A history has one sample a step for its latest steps, and the older ones are further apart.
_RECENT_SAMPLES, _OLDER_SPACING = 119, timedelta(minutes=5)


@dataclass(frozen=True)
class Stretch:
    """A part of a line that has no gap: its points, and those of the area under it."""

    points: str
    area: str


@dataclass(frozen=True)
class Line:
    name: str
    tone: str
    #: None while no samples are being taken.
    latest: str | None
    stretches: list[Stretch]


@dataclass(frozen=True)
class Chart:
    title: str
    top: str
    start: datetime
    lines: list[Line]
    #: The left edge and the width of each time in which no tick ran.
    gaps: list[tuple[float, float]]


def charts_of(history: Sequence[Sample], now: datetime, tick: timedelta) -> list[Chart]:
    """The charts of throughput and lag up to now, or none until there are two samples."""
    if len(history) < 2 or history[0].at == history[-1].at:
        return []
    start, last = history[0].at, history[-1]
    end, runs = max(now, last.at), _unbroken_runs(history, tick)
    is_current = end - last.at <= (SILENT_TICKS + 0.5) * tick

    def across(at: datetime) -> float:
        return round(1000 * (at - start) / (end - start), 1)

    def line(name: str, tone: str, latest: str, share: Callable[[Sample], float]) -> Line:
        points = ([(across(each.at), 100 - 100 * share(each)) for each in run] for run in runs)
        return Line(name, tone, latest if is_current else None, list(map(_stretch, points)))

    silences = [(before[-1].at, after[0].at) for before, after in pairwise(runs)]
    silences += [] if is_current else [(last.at, end)]
    gaps = [(across(left), round(across(right) - across(left), 1)) for left, right in silences]
    top = _round_up(max(max(s.refreshed_per_second, s.failed_per_second) for s in history))
    top_lag = _round_up_lag(max(each.lag for each in history))
    refreshed, failed = words.rate(last.refreshed_per_second), words.rate(last.failed_per_second)
    calls = [
        line("Refreshed", "accent", refreshed, lambda each: each.refreshed_per_second / top),
        line("Failed", "bad", failed, lambda each: each.failed_per_second / top),
    ]
    lag = line("Behind by", "warn", words.length(last.lag), lambda each: each.lag / top_lag)
    return [
        Chart("Throughput", words.rate(top), start, calls, gaps),
        Chart("Lag", words.length(top_lag), start, [lag], gaps),
    ]


def _unbroken_runs(history: Sequence[Sample], tick: timedelta) -> list[list[Sample]]:
    runs = [[history[0]]]
    for index, (before, sample) in enumerate(pairwise(history), 1):
        is_recent = index >= len(history) - _RECENT_SAMPLES
        longest = (SILENT_TICKS + 0.5) * tick + (timedelta(0) if is_recent else _OLDER_SPACING)
        if sample.at - before.at > longest:
            runs.append([])
        runs[-1].append(sample)
    return runs


def _stretch(points: list[tuple[float, float]]) -> Stretch:
    # The first point is repeated, so that a stretch of one sample is drawn as a dot.
    text = " ".join(f"{x},{y:.1f}" for x, y in [points[0], *points])
    return Stretch(text, f"{points[0][0]},100 {text} {points[-1][0]},100")


def _round_up_lag(lag: timedelta) -> timedelta:
    seconds = lag.total_seconds()
    days = math.ceil(seconds / 86_400) * 86_400
    return timedelta(seconds=next((top for top in _ROUND_SECONDS if top >= seconds), days))


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    magnitude = 10.0 ** math.floor(math.log10(value))
    return next(step * magnitude for step in (1, 2, 3, 5, 10, 20) if step * magnitude >= value)
