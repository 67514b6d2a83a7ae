"""The one beat entry."""

import functools
from datetime import UTC, datetime
from typing import Any

from celery import Celery
from celery.schedules import schedule

from acctsched.celery_integration.names import TICK_TASK
from acctsched.celery_integration.settings import Settings, read_tick

# Before 5.7, Celery adds an interval to local time, and stalls an hour when daylight saving ends.
_utc_now = functools.partial(datetime.now, UTC)


def beat_entry(app: Celery | None) -> dict[str, Any]:
    queue = Settings.of(app).tick_queue if app else None
    return {
        "task": TICK_TASK,
        # Ticks do not expire: a stale one is a cheap no-op, and all would expire in a long queue.
        "schedule": schedule(read_tick(app) / 1000, relative=True, nowfun=_utc_now),
        "options": {"queue": queue} if queue else {},
    }


def add_beat_entry(app: Celery) -> None:
    entries = app.conf.beat_schedule
    if isinstance(entries, dict):
        entries[TICK_TASK] = beat_entry(app)
    else:
        app.conf.beat_schedule = {**(entries or {}), TICK_TASK: beat_entry(app)}
