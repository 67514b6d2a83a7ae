"""Sentences on what keeps work from running."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from acctsched.core.durations import format_duration
from acctsched.diagnosis.quotas import quota_in_words, quota_label, quotas_named, waitlist_note
from acctsched.diagnosis.wording import counted, distance, moment, span

if TYPE_CHECKING:
    from datetime import datetime

    from acctsched.control.status import Status
    from acctsched.fleets.status.models import AccountStatus, FleetStatus

# With a limit of two, a health check that runs once a tick sees an outage within three.
SILENT_TICKS = 2
BREAKER_MEANS = {
    "open": "Nearly all recent calls failed, so only probes are made until one succeeds.",
    "recovering": "A probe succeeded, and calls are returning gradually.",
}
FLEET_WAITS = {
    "pause": "The fleet is paused.",
    "copy": "Work waits while the fleet is copied to its new period or placement.",
    "retry_after": "Work waits because the provider asked to retry later.",
    "breaker": "The breaker is holding calls back, because most were failing.",
    "quota": "Work waits for its quota.",
    "worker": "Work waits for a worker.",
    "backlog": "Workers are busy with a backlog.",
}
ACCOUNT_WAITS = {
    "parked": "being unparked",
    "own_retry_after": "the end of its RetryAfter, or of a call from before a move or removal",
    "waitlist": "its turn on a waitlist",
    "pause": "the end of its fleet's pause",
    "copy": "its fleet to be copied to a new period or placement",
    "retry_after": "the end of a RetryAfter that holds its whole fleet",
    "breaker": "its fleet's circuit breaker",
    "quota": "its fleet's quota",
    "worker": "a worker",
    "backlog": "older work of its fleet",
}
# These waits end as work gets done, so they do not apply to an account that is not yet due.
_QUEUEING = ("quota", "worker", "backlog")


def is_ticking(report: Status, within: int = SILENT_TICKS) -> bool:
    """Whether a tick has run in the last `within` steps."""
    return report.last_tick is not None and report.now - report.last_tick <= within * report.tick


def clock_notes(report: Status) -> list[str]:
    if report.last_tick is None:
        tick = format_duration(report.tick)
        return [f"No tick yet. The first comes within {tick} of starting beat and a worker."]
    if is_ticking(report):
        return []
    return ["No tick has run lately. Start beat and a worker, or `acctsched up`."]


def data_loss_notes(report: Status) -> list[str]:
    if not report.lost_data_lately:
        return []
    return [
        f"Redis came back empty at {moment(report.data_lost_at, report.now)}. Sources refill their"
        " fleets; `acctsched restore` brings back other accounts, history and jobs."
    ]


def listener_notes(report: Status) -> list[str]:
    notes = []
    for each in report.listeners:
        subject, waiting = f"Listener {each.name}", counted(each.waiting, "event")
        if each.error:
            notes.append(f"{subject} is failing, with {waiting} waiting. {each.error}")
        elif each.paused:
            notes.append(f"{subject} is paused, with {waiting} waiting.")
        elif each.oldest and (lag := report.now - each.oldest) > SILENT_TICKS * report.tick:
            notes.append(f"{subject} is {span(lag)} behind, with {waiting} waiting.")
        if each.dropped_at and (report.now - each.dropped_at).days < 1:
            notes.append(
                f"{subject} has dropped {counted(each.dropped, 'event')}, the last"
                f" {distance(each.dropped_at, report.now)}: its backlog was full, or their retries"
                " ran out."
            )
    return notes


def notes_on(fleets: Iterable[FleetStatus], report: Status) -> list[str]:
    notes = clock_notes(report)
    for fleet in fleets:
        notes += _hindrances(fleet, report)
        if (lag := max(fleet.lag, fleet.waitlist_lag)) and (wait := _wait(fleet, report)):
            notes.append(f"{fleet.name} is {span(lag)} behind and {wait}")
        if waiting := waitlist_note(fleet):
            notes.append(f"{waiting} `acctsched limit` shows the limits and the most crowded keys.")
        if fleet.has_many_parked:
            notes.append(many_parked_note(fleet))
        if fleet.stuck:
            notes.append(
                f"{fleet.name} has lost capacity to {counted(fleet.stuck, 'stuck call')}: timed"
                " out, but not stopped. It returns when they end or their worker restarts."
            )
    return notes


def needs_attention(fleet: FleetStatus) -> bool:
    is_stopped = fleet.paused is not None or fleet.breaker != "closed"
    return is_stopped or bool(fleet.problem) or fleet.has_many_parked


def many_parked_note(fleet: FleetStatus) -> str:
    return (
        f"{fleet.name} has {fleet.parked:,} of its {counted(fleet.accounts, 'account')} parked,"
        " and does not refresh those. `acctsched errors` says why, and how to unpark them."
    )


def other_schedules_note(fleet: FleetStatus) -> str:
    """How many accounts do not follow the fleet's schedule. It is empty if they all do."""
    notes = []
    if fleet.scheduled:
        others = counted(fleet.schedules, "other schedule")
        notes.append(f"{counted(fleet.scheduled, 'account')} on {others}")
    if fleet.next_in:
        notes.append(f"{counted(fleet.next_in, 'account')} due by next_in")
    return ", ".join(notes)


def refresh_all_note(fleet: FleetStatus, now: datetime) -> str | None:
    """The progress of a `refresh_all` that is under way, or that ended in the last day."""
    if (progress := fleet.refresh_all) is None:
        return None
    accounts = counted(progress.accounts, "account")
    if progress.ended is None:
        began = distance(progress.began, now)
        return f"Refreshing all: {progress.done:,} of {accounts}, begun {began}."
    if (now - progress.ended).days < 1:
        return f"A refresh of all {accounts} ended {distance(progress.ended, now)}."
    return None


def _hindrances(fleet: FleetStatus, report: Status) -> Iterator[str]:
    if fleet.problem:
        yield f"{fleet.name}: {fleet.problem}"
    if fleet.paused is not None:
        end = f" until {moment(fleet.paused_until, report.now)}" if fleet.paused_until else ""
        yield f"{fleet.name} is paused{end}: {fleet.paused}"
    if fleet.held_until:
        quotas = report.fleet_quotas.get(fleet.name, ())
        held = [quota_label(each.name, each.key) for each in quotas if each.held_until]
        scope = f" for {quotas_named(held)}" if held else ""
        yield (
            f"{fleet.name} is held until {moment(fleet.held_until, report.now)}:"
            f" a handler raised RetryAfter{scope}."
        )
    if fleet.breaker != "closed":
        yield f"{fleet.name}: Its breaker is {fleet.breaker}. {BREAKER_MEANS[fleet.breaker]}"


def _wait(fleet: FleetStatus, report: Status) -> str | None:
    match fleet.waits_for:
        case "quota":
            return (
                f"waits for {_short_quota(fleet, report)}."
                " `acctsched plan` says what it needs, and `acctsched limit` changes it."
            )
        case "worker":
            return f"waits for a worker on queue {fleet.queue}. `acctsched health` says more."
        case "backlog":
            return "works through a backlog. `acctsched plan` says whether it can catch up."
    return None


def _short_quota(fleet: FleetStatus, report: Status) -> str:
    quotas = report.fleet_quotas.get(fleet.name, ())
    short = [each for each in quotas if each.name == fleet.short_quota]
    # A fleet may name several keys of one quota, and the one that is free last holds it back.
    quota = max(short, key=lambda each: each.free_at or report.now, default=None)
    return f"quota {quota_in_words(quota) if quota else fleet.short_quota}"


def account_waits_for(account: AccountStatus, fleet: FleetStatus, now: datetime) -> str | None:
    """What keeps the account from its next call, as a key of ACCOUNT_WAITS."""
    if account.next_due is None:
        return "parked"
    if account.running:
        return None
    if account.waitlisted:
        return "waitlist" if fleet.waits_for in (None, *_QUEUEING) else fleet.waits_for
    if account.not_before and account.not_before > now:
        return "own_retry_after"
    return None if account.next_due > now and fleet.waits_for in _QUEUEING else fleet.waits_for
