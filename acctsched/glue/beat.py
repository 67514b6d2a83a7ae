"""The one beat entry."""

from typing import Any

from celery import Celery
from celery.schedules import schedule

from acctsched.glue.settings import Settings, read_tick

TICK_TASK = "acctsched.tick"


def beat_entry(app: Celery | None) -> dict[str, Any]:
    queue = Settings.of(app).tick_queue if app else None
    return {
        "task": TICK_TASK,
        # Unlike crontab(), this is not silent for an hour when daylight saving ends. Ticks do
        # not expire: a stale one is a cheap no-op, and all would expire behind a long queue.
        "schedule": schedule(read_tick(app) / 1000, relative=True),
        "options": {"queue": queue} if queue else {},
    }


def add_beat_entry(app: Celery) -> None:
    entries = app.conf.beat_schedule
    if isinstance(entries, dict):
        entries[TICK_TASK] = beat_entry(app)
    else:
        app.conf.beat_schedule = {**(entries or {}), TICK_TASK: beat_entry(app)}
