"""Sentences on what keeps work from running."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from acctsched.core.durations import format_duration
from acctsched.diagnosis.wording import counted, moment, span

if TYPE_CHECKING:
    from acctsched.control.status import Status
    from acctsched.fleets.status.models import FleetStatus
    from acctsched.limits.stored import QuotaStatus

# Two, so that a probe which runs once a tick sees it within three.
SILENT_TICKS = 2
BREAKER_MEANS = {
    "open": "Nearly all recent calls failed, so only probes are made until one succeeds.",
    "recovering": "A probe succeeded, and calls are returning gradually.",
}


def clock_notes(report: Status) -> list[str]:
    if report.last_tick is None:
        tick = format_duration(report.tick)
        return [f"No tick yet. The first comes within {tick} of starting beat and a worker."]
    if report.now - report.last_tick <= SILENT_TICKS * report.tick:
        return []
    return ["No tick has run lately. Start beat and a worker, or `acctsched up`."]


def data_loss_notes(report: Status) -> list[str]:
    if not report.lost_data_lately:
        return []
    return [
        f"Redis came back empty at {moment(report.data_lost_at, report.now)}. Sources refill their"
        " fleets; `acctsched restore` brings back other accounts, history and jobs."
    ]


def notes_on(fleets: Iterable[FleetStatus], report: Status) -> list[str]:
    notes = clock_notes(report)
    for fleet in fleets:
        notes += _holds(fleet, report)
        if fleet.lag and (wait := _wait(fleet, report)):
            notes.append(f"{fleet.name} is {span(fleet.lag)} behind and {wait}")
        if fleet.has_many_parked:
            notes.append(many_parked_note(fleet))
        if fleet.stuck:
            notes.append(
                f"{fleet.name} has lost capacity to {counted(fleet.stuck, 'stuck call')}: timed"
                " out, but not stopped. It returns when they end or their worker restarts."
            )
    return notes


def many_parked_note(fleet: FleetStatus) -> str:
    return (
        f"{fleet.name} has {fleet.parked:,} of its {counted(fleet.accounts, 'account')} parked,"
        " and does not refresh those. `acctsched errors` says why, and how to unpark them."
    )


def limits_in_words(quota: QuotaStatus) -> str:
    in_flight = f"{quota.in_flight:,} in flight" if quota.in_flight else None
    origin = "set by an operator" if quota.overridden else None
    return ", ".join(filter(None, [quota.rate, in_flight, origin]))


def _holds(fleet: FleetStatus, report: Status) -> Iterator[str]:
    if fleet.problem:
        yield f"{fleet.name}: {fleet.problem}"
    if fleet.paused is not None:
        end = f" until {moment(fleet.paused_until, report.now)}" if fleet.paused_until else ""
        yield f"{fleet.name} is paused{end}: {fleet.paused}"
    if fleet.held_until:
        scope = f" for quota {fleet.quota}" if fleet.quota else ""
        yield (
            f"{fleet.name} is held until {moment(fleet.held_until, report.now)}:"
            f" a handler raised RetryAfter{scope}."
        )
    if fleet.breaker != "closed":
        yield f"{fleet.name}: Its breaker is {fleet.breaker}. {BREAKER_MEANS[fleet.breaker]}"


def _wait(fleet: FleetStatus, report: Status) -> str | None:
    match fleet.waits_for:
        case "quota":
            limits = (limits_in_words(each) for each in report.quotas if each.name == fleet.quota)
            return (
                f"waits for quota {fleet.quota} ({next(limits, '')})."
                " `acctsched plan` says what it needs, and `acctsched limit` changes it."
            )
        case "worker":
            return f"waits for a worker on queue {fleet.queue}. `acctsched health` says more."
        case "backlog":
            return "works through a backlog. `acctsched plan` says whether it can catch up."
    return None
