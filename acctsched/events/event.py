"""What a listener receives."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from acctsched.core.durations import to_datetime
from acctsched.core.secrets import mask_stored
from acctsched.fleets.members.pages import to_ids

EventKind = Literal[
    "account_failing",
    "account_recovered",
    "account_parked",
    "breaker_opened",
    "breaker_closed",
    "pass_finished",
    "job_failed",
    "job_recovered",
]


@dataclass(frozen=True)
class Event:
    """Something that has happened. The fields that do not apply to its kind are None."""

    #: It is the same each time that this event is delivered.
    id: str
    kind: EventKind
    at: datetime
    fleet: str | None = None
    #: An int or a str, as the fleet declares.
    account_id: Any = None
    job: str | None = None
    #: The latest error, or the reason for a park. Secrets in it are masked.
    error: str | None = None
    #: When the run of failures began, or the breaker opened.
    since: datetime | None = None
    #: The turn of a job's run, or of a cron fleet's pass.
    scheduled_for: datetime | None = None
    #: How many of a pass's accounts succeeded, and how many failed.
    ok: int | None = None
    failed: int | None = None


def load_event(stored: dict[str, Any]) -> Event:
    """Read what runtime/lua/lib/events.lua has recorded."""
    token, id_type = stored.get("token"), int if stored.get("id_type") == "int" else str
    return Event(
        id=stored["id"],
        kind=stored["kind"],
        at=to_datetime(int(stored["at"])),
        fleet=stored.get("fleet"),
        account_id=None if token is None else to_ids([token], id_type)[0],
        job=stored.get("job"),
        error=mask_stored(stored.get("error")),
        since=to_datetime(stored.get("since")),
        scheduled_for=to_datetime(stored.get("scheduled_for")),
        ok=stored.get("ok"),
        failed=stored.get("failed"),
    )
