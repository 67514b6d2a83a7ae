"""acctsched's settings, from the environment or the Celery app. The environment wins."""

import os
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from celery import Celery

from acctsched.errors import InvalidInput
from acctsched.rules.durations import format_ms, seconds_or_duration_ms

_SHORTEST = {"tick": 1000, "lease": 3000}


@dataclass(frozen=True)
class Settings:
    key_prefix: str
    tick: timedelta
    lease: timedelta
    queue: str | None
    tick_queue: str | None
    _store_url: str | None = field(repr=False)
    _broker_url: str | None = field(repr=False)

    @classmethod
    def of(cls, app: Celery) -> "Settings":
        tick = read_tick(app)
        lease = _read_duration(app, "lease", max(tick // 2, _SHORTEST["lease"]))
        broker = app.conf.broker_url
        return cls(
            key_prefix=_read(app, "key_prefix") or "acctsched",
            tick=timedelta(milliseconds=tick),
            lease=timedelta(milliseconds=lease),
            queue=_read(app, "queue"),
            tick_queue=_read(app, "tick_queue"),
            _store_url=_read(app, "redis_url"),
            _broker_url=broker if isinstance(broker, str) else None,
        )

    @property
    def redis_url(self) -> str:
        url = self._store_url or self._broker_url or ""
        if url.startswith("redis+socket://"):
            return url.replace("redis+socket", "unix", 1).replace("virtual_host=", "db=")
        if not url.startswith(("redis://", "rediss://", "unix://")):
            raise InvalidInput(
                "acctsched keeps its data in Redis, and found no Redis URL in its settings or the"
                " broker's. Set ACCTSCHED_REDIS_URL or acctsched_redis_url to redis://host:6379/0."
            )
        return url


def read_tick(app: Celery | None) -> int:
    return _read_duration(app, "tick", 60_000)


def _read(app: Celery | None, name: str) -> Any:
    from_environment = os.environ.get(f"ACCTSCHED_{name.upper()}")
    return from_environment or (app.conf.get(f"acctsched_{name}") if app else None)


def _read_duration(app: Celery | None, name: str, default: int) -> int:
    if (value := _read(app, name)) is None:
        return default
    length = seconds_or_duration_ms(value, f"acctsched_{name}")
    if length < _SHORTEST[name]:
        raise InvalidInput(
            f"acctsched_{name} is {format_ms(length)}. Use {format_ms(_SHORTEST[name])} or more."
        )
    return length
