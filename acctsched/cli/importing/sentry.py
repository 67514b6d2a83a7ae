"""Finds the entries that Sentry monitors. Beat opens their check-ins, so a job makes none."""

import importlib.util
import sys
import weakref
from typing import Any

from celery import signals
from celery.schedules import crontab, schedule

from acctsched.cli.importing.entry import Entry

_REMEDY = "Decorate its task with @sentry_sdk.monitor."
# These packages listen for beat's start, and do not start Sentry.
_OTHER_LISTENERS = ("acctsched", "celery", "redbeat")


def lost_check_ins(entry: Entry) -> str | None:
    when = entry.schedule
    if not (isinstance(when, crontab) or (isinstance(when, schedule) and when.seconds >= 60)):
        return None
    if integration := _celery_integration():
        if not _is_monitored(entry.name, integration):
            return None
        return f"Its Sentry check-ins (monitor_beat_tasks) stop. {_REMEDY}"
    # Sentry's manual starts it in such a handler, which is not safe to call from here.
    if (handler := _beat_start_handler()) and importlib.util.find_spec("sentry_sdk"):
        return f"If {handler} starts Sentry with monitor_beat_tasks, its check-ins stop. {_REMEDY}"
    return None


def _celery_integration() -> Any:
    if not (sdk := sys.modules.get("sentry_sdk")):
        return None
    # Before version 2, the hub has the integrations.
    owner = sdk.get_client() if hasattr(sdk, "get_client") else sdk.Hub.current
    return owner.get_integration("celery")


def _is_monitored(name: str, integration: Any) -> bool:
    if not getattr(integration, "monitor_beat_tasks", False):
        return False
    excluded = getattr(integration, "exclude_beat_tasks", None)
    return not (excluded and sys.modules["sentry_sdk.utils"].match_regex_list(name, excluded))


def _beat_start_handler() -> str | None:
    starts: list[Any] = [signals.beat_init, signals.beat_embedded_init]
    for _, receiver in (pair for signal in starts for pair in signal.receivers):
        handler = receiver() if isinstance(receiver, weakref.ref) else receiver
        module = getattr(handler, "__module__", None) or ""
        if handler and module.partition(".")[0] not in _OTHER_LISTENERS:
            return str(getattr(handler, "__qualname__", "a handler of beat_init"))
    return None
