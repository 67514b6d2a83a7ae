"""An entry of beat or RedBeat, and the reader of an app's `beat_schedule`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from celery import Celery
from celery.schedules import schedule

from acctsched.core.secrets import describe_error


@dataclass(frozen=True)
class Entry:
    name: str
    task: str
    #: One of Celery's schedule objects.
    schedule: Any
    args: Any
    kwargs: Any
    options: Any
    enabled: bool = True
    last_run: datetime | None = None


@dataclass(frozen=True)
class Unreadable:
    name: str
    reason: str


def read_entries(app: Celery) -> list[Entry | Unreadable]:
    # Entries are often added by handlers of on_after_finalize.
    app.finalize()
    return [_entry(str(name), fields) for name, fields in (app.conf.beat_schedule or {}).items()]


def _entry(name: str, fields: Any) -> Entry | Unreadable:
    try:
        # Beat also takes a ready-made ScheduleEntry.
        fields = fields if isinstance(fields, Mapping) else vars(fields)
        when = fields["schedule"]
        if isinstance(when, int | float | timedelta):
            when = schedule(when, relative=fields.get("relative", False))
        return Entry(
            name,
            fields["task"],
            when,
            fields.get("args"),
            fields.get("kwargs"),
            fields.get("options"),
        )
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        return Unreadable(name, f"It needs a task and a schedule. {describe_error(error)}")
