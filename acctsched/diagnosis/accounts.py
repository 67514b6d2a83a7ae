"""What one account waits for, and when it will really be tried."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from acctsched.diagnosis.quotas import turn_in_words

if TYPE_CHECKING:
    from datetime import datetime

    from acctsched.diagnosis.notes import Tone
    from acctsched.fleets.status.accounts import AccountStatus, Forecast
    from acctsched.fleets.status.models import FleetStatus

# Each has two phrases: what the account waits for, and when it is tried if no instant is known.
ACCOUNT_WAITS = {
    "parked": ("being unparked", "when it is unparked"),
    "own_retry_after": (
        "the end of its RetryAfter (or, if it was just moved, of its last call)",
        "",
    ),
    "waitlist": ("its turn on a waitlist", ""),
    "pause": ("the end of its fleet's pause", "when its fleet is resumed"),
    "copy": ("its fleet to be copied to a new period or placement", "when the copy is made"),
    "retry_after": ("the end of a RetryAfter that holds its whole fleet", ""),
    "breaker": ("its fleet's circuit breaker", "as the breaker lets calls return"),
    "quota": ("its fleet's quota", "as soon as the quota has room for it"),
    "worker": ("a worker", "as soon as a worker takes it"),
    "backlog": ("older work of its fleet", "when that work is done"),
}
_IN_OUTAGE = ("ticks to run again", "when ticks run again")
# These waits end as work gets done, so they do not apply to an account that is not yet due.
_QUEUEING = ("quota", "worker", "backlog")


@dataclass(frozen=True)
class Explanation:
    """What `why` and the dashboard say of an account, beyond what is stored."""

    #: Its state, but "stale" in place of "ok" or "new" if its data is too old.
    state: str
    tone: Tone
    #: What keeps it from its next call, as a key and in words.
    waits_for: str | None
    waits_for_words: str | None
    #: When it is next called, which is never in the past. If that is None, the words say when.
    next_try: datetime | None
    next_try_words: str | None
    forecast: Forecast | None


def explain_account(
    account: AccountStatus,
    fleet: FleetStatus,
    now: datetime,
    forecast: Forecast | None,
    is_outage: bool,
) -> Explanation:
    waits_for = _waits_for(account, fleet, now)
    what, when = ACCOUNT_WAITS[waits_for] if waits_for else (None, "")
    next_try = _next_try(account, fleet, now, forecast)
    if account.running:
        next_try, when = None, "now: a worker has it"
    elif is_outage and waits_for in (None, "waitlist", *_QUEUEING):
        (what, when), next_try = _IN_OUTAGE, None
    elif waits_for == "waitlist":
        when = turn_in_words(forecast, now)
    elif next_try:
        when = ""
    elif not when and fleet.waits_for:
        # The fleet's wait has no known end, so it outlasts the account's own RetryAfter.
        when = ACCOUNT_WAITS[fleet.waits_for][1]
    state = "stale" if account.stale and account.state in ("ok", "new") else account.state
    tones: dict[str, Tone] = {"ok": "good", "new": "idle", "failing": "bad"}
    words = when or (None if next_try else "in a moment")
    return Explanation(state, tones.get(state, "warn"), waits_for, what, next_try, words, forecast)


def _waits_for(account: AccountStatus, fleet: FleetStatus, now: datetime) -> str | None:
    if account.next_due is None:
        return "parked"
    if account.running:
        return None
    if account.waitlisted:
        return "waitlist" if fleet.waits_for in (None, *_QUEUEING) else fleet.waits_for
    if account.not_before and account.not_before > now:
        return "own_retry_after"
    if fleet.waits_for not in _QUEUEING:
        return fleet.waits_for
    return None if account.next_due > now else fleet.waits_for


def _next_try(
    account: AccountStatus, fleet: FleetStatus, now: datetime, forecast: Forecast | None
) -> datetime | None:
    has_no_end = fleet.waits_for == "breaker" or (
        fleet.paused is not None and not fleet.paused_until
    )
    due = (forecast and forecast.at) if account.waitlisted else account.next_due
    if has_no_end or not due:
        return None
    earliest = max(due, fleet.paused_until or due, fleet.held_until or due)
    return earliest if earliest > now else None
