"""acctsched's settings, from the environment or the Celery app. The environment wins."""

import os
import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import redis
from celery import Celery

from acctsched.core.durations import format_ms, seconds_or_duration_ms
from acctsched.errors import InvalidInput
from acctsched.storage.clients import SCHEMES, connect

_SHORTEST = {"tick": 1000, "lease": 3000}
_SENTINEL_OPTIONS = ("master_name", "min_other_sentinels", "sentinel_kwargs")


@dataclass(frozen=True)
class Settings:
    """What `scheduler.settings` gives. docs/reference/configuration.md describes each."""

    key_prefix: str
    owner: str | None
    tick: timedelta
    lease: timedelta
    queue: str | None
    tick_queue: str | None
    redis_options: dict[str, Any] = field(repr=False, hash=False)
    _url: str = field(repr=False)

    @classmethod
    def of(cls, app: Celery) -> "Settings":
        """Read the settings that `app` and the environment give."""
        tick = read_tick(app)
        lease = _read_duration(app, "lease", max(tick // 2, _SHORTEST["lease"]))
        own_url, broker = _read(app, "redis_url"), broker_url(app)
        options = {} if own_url else _broker_options(app, broker)
        return cls(
            key_prefix=_read(app, "key_prefix") or "acctsched",
            owner=_read(app, "owner"),
            tick=timedelta(milliseconds=tick),
            lease=timedelta(milliseconds=lease),
            queue=_read(app, "queue"),
            tick_queue=_read(app, "tick_queue"),
            redis_options=options | (app.conf.get("acctsched_redis_options") or {}),
            _url=own_url or broker,
        )

    @property
    def redis_url(self) -> str:
        """The URL of the Redis that holds the data. It raises InvalidInput if there is none."""
        if (url := _as_redis_url(self._url)) is None:
            raise InvalidInput(
                "acctsched keeps its data in Redis, and found no Redis URL in its settings or the"
                " broker's. Set ACCTSCHED_REDIS_URL or acctsched_redis_url to redis://host:6379/0."
            )
        return url


def broker_url(app: Celery) -> str:
    urls = app.conf.broker_url or app.conf.broker_write_url or ""
    return urls if isinstance(urls, str) else ";".join(urls)


def connect_to_broker(app: Celery) -> redis.Redis | None:
    """Return a client of the broker, or None if that is not Redis."""
    urls = broker_url(app)
    url = _as_redis_url(urls if urls.startswith("sentinel://") else urls.partition(";")[0])
    return connect(url, _broker_options(app, urls)) if url else None


def _as_redis_url(url: str) -> str | None:
    if url.startswith("redis+socket://"):
        return url.replace("redis+socket", "unix", 1).replace("virtual_host=", "db=")
    return url if url.partition("://")[0] in SCHEMES else None


def _broker_options(app: Celery, url: str) -> dict[str, Any]:
    """What Celery needs beyond the URL to reach its Redis."""
    login = {"username": app.conf.broker_user, "password": app.conf.broker_password}
    options = {name: value for name, value in login.items() if value}
    if url.startswith("sentinel://"):
        transport = app.conf.broker_transport_options or {}
        options |= {name: transport[name] for name in _SENTINEL_OPTIONS if name in transport}
    tls = app.conf.broker_use_ssl
    # As in Celery, any TLS option in the URL replaces the whole setting.
    if isinstance(tls, dict) and not re.search("[?&]ssl_", url):
        options |= tls
    return options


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
