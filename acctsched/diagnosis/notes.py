"""Sentences on what keeps work from running. health.py has those that make `health` fail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from acctsched.core.durations import format_duration
from acctsched.diagnosis.quotas import quota_in_words, quota_label, quotas_named, waitlist_note
from acctsched.diagnosis.wording import counted, distance, moment, sentence, span

if TYPE_CHECKING:
    from datetime import datetime

    from acctsched.control.status import Status
    from acctsched.control.workers import WorkerStatus
    from acctsched.fleets.status.models import FleetStatus

Tone = Literal["good", "warn", "bad", "idle"]

# With a limit of two, a health check that runs once a tick sees an outage within three.
SILENT_TICKS = 2
# A fleet whose share of fresh accounts is below FRESH gets a warning. Below MOSTLY_FRESH it is red.
FRESH, MOSTLY_FRESH = 0.99, 0.95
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


@dataclass(frozen=True)
class Note:
    #: A "problem" makes `health` fail. A "warning" needs a look, and an "info" does not.
    level: Literal["problem", "warning", "info"]
    #: A word or two, for a badge.
    label: str
    #: Whole sentences that name their subject. A command in them is in backticks.
    text: str
    fleet: str | None = None
    job: str | None = None
    #: Whether it holds back every fleet and job.
    stops_all: bool = False

    @property
    def is_about_all(self) -> bool:
        return self.stops_all or self.label == "data lost"


def is_ticking(report: Status) -> bool:
    """Whether beat's ticks are running. Alarms do not count, as they go on for a while without."""
    return report.last_beat is not None and (
        report.now - report.last_beat <= SILENT_TICKS * report.tick
    )


def fresh_share(fleet: FleetStatus) -> float | None:
    return fleet.freshness.fresh if fleet.freshness else fleet.fresh_at_last_tick


def startup_notes(report: Status, workers: Sequence[WorkerStatus]) -> Iterator[Note]:
    """Note a missing first tick or worker, in the time before `health` calls that an outage."""
    if report.last_beat is None:
        text = (
            f"No tick yet. The first comes within {format_duration(report.tick)} of starting beat."
        )
        yield Note("info", "starting", text, stops_all=True)
    elif report.has_had_workers and not workers:
        yield Note("warning", "no worker", "No worker is alive. Start one.", stops_all=True)


def data_loss_notes(report: Status) -> Iterator[Note]:
    if report.lost_data_lately:
        text = (
            f"Redis came back empty at {moment(report.data_lost_at, report.now)}. Sources refill"
            " their fleets; `acctsched restore` brings back other accounts, history and jobs."
        )
        yield Note("warning", "data lost", text)


def job_notes(report: Status) -> Iterator[Note]:
    # A listener that fails has a note of its own.
    failing = report.jobs.failing - sum(bool(each.error) for each in report.listeners)
    if failing > 0:
        text = f"{counted(failing, 'job')} {'is' if failing == 1 else 'are'} failing."
        yield Note("warning", "jobs failing", text)
    for name in report.jobs.held_up:
        text = f"Job {name} is skipping its turns, as a limit or a RetryAfter has put its run off."
        yield Note("warning", "job held up", text, job=name)


def listener_notes(report: Status) -> Iterator[Note]:
    fleets = {fleet.name for fleet in report.fleets}
    # An abandoned listener is left to `health`, which reports it if events are still owed to it.
    for each in (listener for listener in report.listeners if not listener.abandoned):
        subject, waiting = f"Listener {each.name}", f"with {counted(each.waiting, 'event')} waiting"
        found = {}
        if each.subject and not each.kind.startswith("job_") and each.subject not in fleets:
            text = f"{subject} listens to fleet {each.subject}, and there is none of that name."
            found["no such fleet"] = text
        if each.error and each.waiting:
            found["failing"] = f"{subject} is failing, {waiting}. {each.error}"
        elif each.paused:
            found["paused"] = f"{subject} is paused, {waiting}."
        elif each.oldest and (lag := report.now - each.oldest) > SILENT_TICKS * report.tick:
            found["late"] = f"{subject} is {span(lag)} behind, {waiting}."
        if each.dropped_at and (report.now - each.dropped_at).days < 1:
            found["events dropped"] = (
                f"{subject} has dropped {counted(each.dropped, 'event')}, the last"
                f" {distance(each.dropped_at, report.now)}: its backlog was full, or their retries"
                " ran out."
            )
        yield from (Note("warning", label, text, job=each.name) for label, text in found.items())


def fleet_notes(fleet: FleetStatus, report: Status, *, is_outage: bool) -> list[Note]:
    """Return the notes on a fleet, causes first. In an outage, its effects are left out."""
    warnings = dict(_hindrances(fleet, report, is_outage))
    lag = max(fleet.lag, fleet.waitlist_lag)
    if lag.total_seconds() >= 1 and not is_outage and (wait := _wait(fleet, report)):
        warnings["late"] = f"{fleet.name} is {span(lag)} behind and {wait}"
    if fleet.has_many_parked:
        warnings["parked"] = many_parked_note(fleet)
    if fleet.stuck:
        warnings["stuck"] = (
            f"{fleet.name} has lost capacity to {counted(fleet.stuck, 'stuck call')}: timed"
            " out, but not stopped. It returns when they end or their worker restarts."
        )
    if fleet.failing > (1 - FRESH) * fleet.accounts:
        warnings["failing"] = f"{fleet.name} has {_part_of(fleet.failing, fleet)} failing."
    fresh = fresh_share(fleet)
    if fresh is not None and fresh < FRESH and not (warnings or is_outage):
        warnings["stale"] = _stale_note(fleet)
    notes = [Note("warning", label, text, fleet.name) for label, text in warnings.items()]
    if waiting := waitlist_note(fleet):
        text = f"{waiting} `acctsched limit` shows the limits and the most crowded keys."
        notes.append(Note("info", "waitlist", text, fleet.name))
    return notes


def many_parked_note(fleet: FleetStatus) -> str:
    return (
        f"{fleet.name} has {_part_of(fleet.parked, fleet)} parked,"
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


def _part_of(count: int, fleet: FleetStatus) -> str:
    return f"{count:,} of its {counted(fleet.accounts, 'account')}"


def _stale_note(fleet: FleetStatus) -> str:
    stale = _part_of(fleet.freshness.stale, fleet) if fleet.freshness else "some accounts"
    reasons = [
        fleet.put_off and f"its handler has put {fleet.put_off:,} off with RetryAfter",
        fleet.waitlisted
        and f"it has {fleet.waitlisted:,} waiting for {quotas_named(fleet.waitlist_quotas)}",
    ]
    because = " and ".join(each for each in reasons if each)
    return f"{fleet.name} has {stale} stale{because and f': {because}'}."


def _hindrances(fleet: FleetStatus, report: Status, is_outage: bool) -> Iterator[tuple[str, str]]:
    """Yield the label and text of each thing that keeps the whole fleet from running."""
    if fleet.problem and (fleet.has_handler or not is_outage):
        yield "problem" if fleet.has_handler else "no handler", f"{fleet.name}: {fleet.problem}"
    if fleet.paused is not None:
        end = f" until {moment(fleet.paused_until, report.now)}" if fleet.paused_until else ""
        yield "paused", f"{fleet.name} is paused{end}: {sentence(fleet.paused)}"
    if fleet.held_until:
        quotas = report.fleet_quotas.get(fleet.name, ())
        held = [quota_label(each.name, each.key) for each in quotas if each.held_until]
        scope = f" for {quotas_named(held)}" if held else ""
        end = moment(fleet.held_until, report.now)
        yield "held", f"{fleet.name} is held until {end}: a handler raised RetryAfter{scope}."
    if fleet.breaker != "closed":
        text = f"{fleet.name}: Its breaker is {fleet.breaker}. {BREAKER_MEANS[fleet.breaker]}"
        yield f"breaker {fleet.breaker}", text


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
