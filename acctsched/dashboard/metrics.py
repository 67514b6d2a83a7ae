"""Prometheus metrics, read from Redis at each scrape. Only a fleet's name varies in a label."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from acctsched import AcctschedError, Scheduler
from acctsched.fleets.status.models import Freshness

if TYPE_CHECKING:
    from datetime import timedelta

    from acctsched.control.status import Status
    from acctsched.fleets.status.models import FleetStatus

logger = logging.getLogger("acctsched.dashboard")

_FLEET_METRICS = {
    "accounts": "Accounts in the fleet.",
    "new_accounts": "Accounts waiting for a first call.",
    "stale_accounts": "Accounts whose turn, plus a step, has passed with no success.",
    "failing_accounts": "Accounts whose latest call failed.",
    "parked_accounts": "Accounts left out until they are unparked.",
    "fresh_ratio": "Share of accounts that are not stale.",
    "age_p50_seconds": "Median age of the accounts' data.",
    "age_p99_seconds": "99th percentile of the age of the accounts' data.",
    "age_max_seconds": "Age of the oldest data.",
    "period_seconds": "The period of the fleet's schedule; for a cron, the mean.",
    "scheduled_accounts": "Accounts with a schedule of their own.",
    "schedules": "Distinct schedules that those accounts have.",
    "next_in_accounts": "Accounts that wait for a turn that they asked for with next_in.",
    "turns_per_second": "Mean rate at which accounts fall due, parked ones included.",
    "refresh_all_remaining_accounts": "Accounts that a refresh_all has yet to reach.",
    "lag_seconds": "How long ago the oldest unfinished sweep's step ended.",
    "overdue_slots": "Slots whose step has passed with their sweep unfinished.",
    "running_batches": "Batches under lease.",
    "stuck_calls": "Calls that timed out and could not be stopped.",
    "call_seconds": "Mean duration of one handler call.",
    "paused": "1 while the fleet is paused.",
    "breaker_open": "1 while the breaker allows only probes.",
    "refreshed_total": "Calls that succeeded.",
    "failed_total": "Calls that failed.",
}
_JOB_METRICS = {
    "pending": "Jobs with a turn to come.",
    "overdue": "Jobs due a step ago or more, and not started.",
    "waiting": "Runs that wait for a worker or a retry.",
    "running": "Runs in progress.",
    "failing": "Jobs whose latest run failed, or that no worker declares.",
}


class Metrics(Collector):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def collect(self) -> list[Metric]:
        """Read every metric. If Redis cannot be read, return only `acctsched_up`, as 0."""
        try:
            status, workers = self._scheduler.status(freshness=True), self._scheduler.workers()
            read = [*_scheduler_metrics(status, len(workers)), *_fleet_metrics(status.fleets)]
        except AcctschedError as error:
            logger.warning("Metrics cannot be read. %s", error)
            read = []
        return [_gauge("up", "1 if the store in Redis could be read.", bool(read)), *read]


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"acctsched_{name}", meaning, value)


def _fleet_metrics(fleets: list[FleetStatus]) -> Iterator[Metric]:
    figures = {fleet.name: _figures(fleet) for fleet in fleets}
    for name, meaning in _FLEET_METRICS.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"acctsched_fleet_{name}", meaning, labels=["fleet"])
        for fleet, values in figures.items():
            if (value := values[name]) is not None:
                family.add_metric([fleet], value)
        yield family


def _scheduler_metrics(status: Status, workers: int) -> Iterator[Metric]:
    silence = (status.now - status.last_tick).total_seconds() if status.last_tick else math.inf
    yield _gauge("tick_seconds", "The length of a step.", status.tick.total_seconds())
    yield _gauge("last_tick_age_seconds", "Time since a tick; +Inf before the first.", silence)
    yield _gauge("workers", "Workers heard from in the last three steps.", workers)
    yield _gauge("jobs", "Stored jobs.", status.jobs.total)
    for name, meaning in _JOB_METRICS.items():
        yield _gauge(f"jobs_{name}", meaning, getattr(status.jobs, name))


def _figures(fleet: FleetStatus) -> dict[str, float | None]:
    freshness, progress = fleet.freshness or Freshness(), fleet.refresh_all
    return {
        "new_accounts": freshness.new,
        "stale_accounts": freshness.stale,
        "fresh_ratio": freshness.fresh,
        "age_p50_seconds": _seconds(freshness.p50),
        "age_p99_seconds": _seconds(freshness.p99),
        "age_max_seconds": _seconds(freshness.worst),
        "accounts": fleet.accounts,
        "failing_accounts": fleet.failing,
        "parked_accounts": fleet.parked,
        "period_seconds": _seconds(fleet.every),
        "scheduled_accounts": fleet.scheduled,
        "schedules": fleet.schedules,
        "next_in_accounts": fleet.next_in,
        "turns_per_second": fleet.turns_per_second,
        "refresh_all_remaining_accounts": progress.accounts - progress.done if progress else 0,
        "lag_seconds": _seconds(fleet.lag),
        "call_seconds": _seconds(fleet.call_time),
        "overdue_slots": fleet.overdue_slots,
        "running_batches": fleet.running,
        "stuck_calls": fleet.stuck,
        "paused": fleet.paused is not None,
        "breaker_open": fleet.breaker == "open",
        "refreshed_total": fleet.refreshed,
        "failed_total": fleet.failed,
    }


def _seconds(duration: timedelta | None) -> float | None:
    return None if duration is None else duration.total_seconds()
