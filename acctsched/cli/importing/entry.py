"""An entry of another scheduler, in the one form that every source is read into."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from acctsched.celery_integration.names import TICK_TASK

_CLEANUP_TASK = "celery.backend_cleanup"


@dataclass(frozen=True)
class Entry:
    name: str
    task: str
    #: One of Celery's schedule objects, or the instant of a clocked entry.
    schedule: Any
    args: Any
    kwargs: Any
    options: Any
    enabled: bool = True
    #: The instant from which its scheduler counts to the next run, if that is known.
    last_run: datetime | None = None
    start: datetime | None = None
    end: datetime | None = None
    one_off: bool = False


@dataclass(frozen=True)
class LeftOut:
    """An entry that cannot become a job (refused), or has no need to (ignored)."""

    name: str
    result: Literal["refused", "ignored"]
    reason: str


def kept_by_beat(name: str, task: object) -> LeftOut | None:
    if task == TICK_TASK:
        return LeftOut(name, "ignored", "It is acctsched's tick, which beat must go on sending.")
    if name == task == _CLEANUP_TASK:
        return LeftOut(name, "ignored", "Beat adds this entry by itself.")
    return None
