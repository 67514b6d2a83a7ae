"""The workers that are alive, and what Redis says of itself."""

import contextlib
import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import redis

from acctsched.core.durations import to_datetime
from acctsched.storage.connection import Connection


@dataclass(frozen=True)
class WorkerStatus:
    """A worker that has been heard from in the last three steps."""

    name: str
    seen: datetime
    #: Its pool's size: processes, threads or greenlets.
    processes: int
    pool: str
    queues: list[str]
    fleets: list[str]
    #: Its clock less Redis's.
    clock_offset: timedelta
    uptime: timedelta
    #: How many of its processes had a task then. A worker of release 0.1.0 does not say.
    busy: int | None = None

    @classmethod
    def of(cls, name: str, seen: int, details: dict[str, Any]) -> "WorkerStatus":
        """Make one from the details that a worker noted at the time `seen`."""
        return cls(
            name=name,
            seen=to_datetime(seen),
            processes=details["processes"],
            pool=details["pool"],
            queues=details["queues"],
            fleets=details["fleets"],
            clock_offset=timedelta(milliseconds=details["clock"] - seen),
            uptime=timedelta(seconds=details["uptime"]),
            busy=details.get("busy"),
        )


def note_worker(store: Connection, name: str, details: dict[str, Any] | None) -> None:
    """Note a live worker, or with no details that it has left."""
    store.run("control/note_worker", name=name, details=details and json.dumps(details))


def read_workers(store: Connection) -> list[WorkerStatus]:
    rows = sorted(store.run("control/read_workers"))
    return [WorkerStatus.of(name, seen, json.loads(details)) for name, seen, details in rows]


def read_info(store: Connection) -> dict[str, Any]:
    """Return Redis's INFO, or nothing where a managed Redis forbids it."""
    with store.translate_errors(), contextlib.suppress(redis.ResponseError):
        return dict(store.client.info())
    return {}
