"""A snapshot of a live worker."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from acctsched.core.durations import to_datetime


@dataclass(frozen=True)
class WorkerStatus:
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

    @classmethod
    def of(cls, name: str, seen: int, details: dict[str, Any]) -> "WorkerStatus":
        offset = timedelta(milliseconds=details["clock"] - seen)
        processes, pool = details["processes"], details["pool"]
        return cls(
            name,
            to_datetime(seen),
            processes,
            pool,
            details["queues"],
            details["fleets"],
            offset,
            timedelta(seconds=details["uptime"]),
        )
