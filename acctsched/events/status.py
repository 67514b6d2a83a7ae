"""What users read about listeners and their events."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from acctsched.core.durations import to_datetime
from acctsched.core.secrets import mask_stored
from acctsched.events.event import Event, EventKind, load_event
from acctsched.storage.connection import Connection, by_name
from acctsched.storage.schema import root_key


@dataclass(frozen=True)
class ListenerStatus:
    """One listener that a worker has declared."""

    #: This is also the name of its job, for `describe`, `pause`, `resume` and `cancel`.
    name: str
    kind: EventKind
    #: The fleet or job that it listens to, or None for all.
    subject: str | None
    after: timedelta | None
    #: The events that it has yet to handle, and when the oldest of them happened.
    waiting: int
    oldest: datetime | None
    #: The events that it will never handle, as its backlog was full or their retries ran out.
    dropped: int
    dropped_at: datetime | None
    #: Its latest error. That stays until every event that has failed is settled, and one succeeds.
    error: str | None
    paused: bool
    #: Whether no live worker declares it any more.
    abandoned: bool

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "ListenerStatus":
        """Make one from what jobs/lua/read_listeners.lua gives."""
        return cls(
            name=stored["name"],
            kind=stored["kind"],
            subject=stored.get("subject"),
            after=timedelta(milliseconds=stored.get("after", 0)) or None,
            waiting=stored["waiting"],
            oldest=to_datetime(stored.get("oldest")),
            dropped=stored["dropped"],
            dropped_at=to_datetime(stored.get("dropped_at")),
            error=mask_stored(stored.get("error")),
            paused="paused" in stored,
            abandoned="abandoned" in stored,
        )


def read_listeners(store: Connection) -> list[ListenerStatus]:
    found = (ListenerStatus.of(by_name(each)) for each in store.run("jobs/read_listeners"))
    return sorted(found, key=lambda each: each.name)


def read_recent_events(store: Connection) -> list[Event]:
    with store.translate_errors():
        texts = store.client.lrange(root_key(store.key_prefix, "recent_events"), 0, -1)
    return [load_event(json.loads(text)) for text in texts]
