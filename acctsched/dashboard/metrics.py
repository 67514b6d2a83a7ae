"""Prometheus metrics, read from Redis at each scrape. No label ever holds a key or an id."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from acctsched import AcctschedError, Scheduler
from acctsched.diagnosis.quotas import keys_by_quota
from acctsched.diagnosis.scaling import Needs, needs_of
from acctsched.fleets.status.freshness import Freshness

if TYPE_CHECKING:
    from datetime import datetime, timedelta

    from acctsched.control.status import Status
    from acctsched.fleets.status.models import FleetStatus
    from acctsched.limits.stored import QuotaStatus

logger = logging.getLogger("acctsched.dashboard")

_FLEET_METRICS = {
    "accounts": "Accounts in the fleet.",
    "new_accounts": "Accounts waiting for a first call.",
    "stale_accounts": "Accounts whose turn, plus a step, has passed with no success.",
    "failing_accounts": "Accounts whose latest call failed, and that are not parked.",
    "parked_accounts": "Accounts left out until they are unparked.",
    "waitlisted_accounts": "Accounts that take has put off, and that wait for their turn.",
    "waitlist_lag_seconds": "How long, beyond a step, one has waited since it could be served.",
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
_LIMIT_METRICS = {
    "limit": "The cost that a rate or cap allows in its window, or the calls allowed in flight.",
    "window_seconds": "The window of a rate or cap.",
    "used": "The cost taken in the last window, or the calls in flight. Keys are left out.",
    "key_used_ratio": "The highest share of this limit that a crowded or fixed key has used.",
    "limiting": "1 while this limit keeps a take of the quota, or of such a key, waiting.",
}
_QUOTA_METRICS = {
    "waiting": "Callers and accounts that wait for the quota itself.",
    "waiting_for_keys": "Accounts on waitlists for its keys.",
    "held": "1 while a RetryAfter holds the whole quota.",
    "overridden": "1 while an operator's limits are in force.",
    "key_overrides": "Keys that an operator has given limits of their own.",
}
_JOB_METRICS = {
    "pending": "Jobs with a turn to come.",
    "overdue": "Jobs due a step ago or more, and not started.",
    "waiting": "Runs that wait for a worker or a retry.",
    "running": "Runs in progress.",
    "failing": "Jobs whose latest run failed, or that no worker declares.",
}
_LISTENER_METRICS = {
    "waiting": "Events that the listener has yet to handle.",
    "lag_seconds": "Age of the oldest of them.",
    "dropped_total": "Events dropped as its backlog was full or their retries ran out.",
    "last_drop_age_seconds": "Time since an event was last dropped.",
}


class Metrics(Collector):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def collect(self) -> list[Metric]:
        """Read every metric. If Redis cannot be read, return only `acctsched_up`, as 0."""
        try:
            status, workers = self._scheduler.status(freshness=True), self._scheduler.workers()
            read = [*_scheduler_metrics(status, len(workers)), *_fleet_metrics(status.fleets)]
            read += [*_quota_metrics(status), *_listener_metrics(status)]
            read.append(_job_waits(status, self._scheduler.waiting_queues(idle=True)))
            read += _scaling_metrics(needs_of(status, workers))
        except AcctschedError as error:
            logger.warning("Metrics cannot be read. %s", error)
            read = []
        return [_gauge("up", "1 if the store in Redis could be read.", bool(read)), *read]


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"acctsched_{name}", meaning, value)


def _gauges(
    name: str, meaning: str, labels: list[str], values: dict[tuple[str, ...], float]
) -> Metric:
    family = GaugeMetricFamily(f"acctsched_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def _families(
    label: str, meanings: dict[str, str], figures: dict[str, dict[str, float | None]]
) -> Iterator[Metric]:
    """`figures` has each metric's value, for each value of the label."""
    for name, meaning in meanings.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"acctsched_{label}_{name}", meaning, labels=[label])
        for each, values in figures.items():
            if (value := values[name]) is not None:
                family.add_metric([each], value)
        yield family


def _fleet_metrics(fleets: list[FleetStatus]) -> Iterator[Metric]:
    return _families("fleet", _FLEET_METRICS, {fleet.name: _figures(fleet) for fleet in fleets})


def _listener_metrics(status: Status) -> Iterator[Metric]:
    figures: dict[str, dict[str, float | None]] = {
        each.name: {
            "waiting": each.waiting,
            "lag_seconds": _seconds(status.now - (each.oldest or status.now)),
            "dropped_total": each.dropped,
            "last_drop_age_seconds": _seconds(status.now - each.dropped_at)
            if each.dropped_at
            else None,
        }
        for each in status.listeners
    }
    return _families("listener", _LISTENER_METRICS, figures)


def _job_waits(status: Status, waits: dict[str, datetime]) -> Metric:
    return _gauges(
        "queue_jobs_wait_seconds",
        "How long the queue has had a job's run due, with none started or in progress.",
        ["queue"],
        {(name,): max(0, (status.now - since).total_seconds()) for name, since in waits.items()},
    )


def _scaling_metrics(needs: Needs) -> Iterator[Metric]:
    yield _gauges(
        "fleet_needed_processes",
        "Worker processes that the fleet could keep busy now, within its quotas.",
        ["fleet"],
        {(name,): needed for name, needed in needs.fleets.items()},
    )
    yield _gauges(
        "fleet_lag_cause",
        "1 while the fleet is behind for want of workers or of quota, or for some other cause.",
        ["fleet", "cause"],
        dict.fromkeys(needs.lag_causes.items(), 1),
    )
    yield _gauges(
        "queue_needed_processes",
        "Worker processes that the queue's fleets need, rounded up.",
        ["queue"],
        {(name,): queue.needed for name, queue in needs.queues.items()},
    )
    yield _gauges(
        "queue_processes",
        "Processes of the live workers that consume the queue.",
        ["queue"],
        {(name,): queue.processes for name, queue in needs.queues.items()},
    )


def _quota_metrics(status: Status) -> Iterator[Metric]:
    families = {
        name: GaugeMetricFamily(f"acctsched_quota_{name}", meaning, labels=labels)
        for metrics, labels in ((_LIMIT_METRICS, ["quota", "limit"]), (_QUOTA_METRICS, ["quota"]))
        for name, meaning in metrics.items()
    }
    fixed_keys = keys_by_quota(status)
    for quota in status.quotas:
        keys = [*quota.crowded, *fixed_keys[quota.name]]
        for limit, figures in _limit_figures(quota, keys).items():
            for name, value in figures.items():
                families[name].add_metric([quota.name, limit], value)
        for name in _QUOTA_METRICS:
            value = quota.held_until is not None if name == "held" else getattr(quota, name)
            families[name].add_metric([quota.name], value)
    yield from families.values()


def _limit_figures(quota: QuotaStatus, keys: list[QuotaStatus]) -> dict[str, dict[str, float]]:
    limits, of_keys = _uses(quota), list(map(_uses, keys))
    for name, figures in limits.items():
        shares = (each[name]["used"] / each[name]["limit"] for each in of_keys if name in each)
        figures["key_used_ratio"] = max(shares, default=0)
        figures["limiting"] = any(each.limited_by == name for each in (quota, *keys))
    return limits


def _uses(quota: QuotaStatus) -> dict[str, dict[str, float]]:
    uses: dict[str, dict[str, float]] = {}
    for name, (calls, window) in quota.windows.items():
        used = quota.rate_used if name == "rate" else quota.cap_used
        uses[name] = {"limit": calls, "window_seconds": window / 1000, "used": used}
    if quota.in_flight:
        uses["in_flight"] = {"limit": quota.in_flight, "used": quota.running}
    return uses


def _scheduler_metrics(status: Status, workers: int) -> Iterator[Metric]:
    silence = (status.now - status.last_beat).total_seconds() if status.last_beat else math.inf
    yield _gauge("tick_seconds", "The length of a step.", status.tick.total_seconds())
    yield _gauge("last_tick_age_seconds", "Time since beat's tick; +Inf before the first.", silence)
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
        "waitlisted_accounts": fleet.waitlisted,
        "waitlist_lag_seconds": _seconds(fleet.waitlist_lag),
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
