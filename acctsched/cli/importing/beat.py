"""The entries of an app's `beat_schedule`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from celery import Celery
from celery.schedules import schedule

from acctsched.cli.importing.entry import Entry, LeftOut
from acctsched.core.secrets import describe_error


def read_entries(app: Celery) -> list[Entry | LeftOut]:
    return [_entry(name, fields) for name, fields in declared_entries(app).items()]


def declared_entries(app: Celery) -> dict[str, Any]:
    # Entries are often added by handlers of on_after_finalize.
    app.finalize()
    return {str(name): fields for name, fields in (app.conf.beat_schedule or {}).items()}


def _entry(name: str, fields: Any) -> Entry | LeftOut:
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
        return LeftOut(name, "refused", f"It needs a task and a schedule. {describe_error(error)}")
