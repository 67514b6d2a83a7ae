"""An entry of beat or RedBeat, as its source has it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any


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
