"""The entries of a RedBeat, read from its keys so that the package need not be installed.

`<prefix>:schedule` is a sorted set of the entries' keys. Each is a hash of two JSON texts,
`definition` and `meta`, in which an object with a `__type__` stands for a Python value.
"""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import redis
from celery import Celery
from celery.schedules import ParseException, crontab, schedule

from acctsched.cli.importing.entry import Entry, LeftOut
from acctsched.core.secrets import describe_error
from acctsched.errors import AcctschedError, InvalidInput, NotFound

_AT_ONCE = 500
_TIMEOUTS = {"socket_timeout": 10, "socket_connect_timeout": 10}


@dataclass(frozen=True)
class Rrule:
    """Stands for RedBeat's own recurrence rules, which a job cannot follow."""


def is_configured(app: Celery) -> bool:
    return any(_setting(app, key) for key in ("redis_url", "key_prefix"))


def read_entries(app: Celery, url: str | None, prefix: str | None) -> list[Entry | LeftOut]:
    if prefix is None:
        prefix = _setting(app, "key_prefix") or "redbeat:"
    entries: list[Entry | LeftOut] = []
    try:
        with _connect(app, url) as client:
            # Paging by rank could miss entries, because a live RedBeat reorders the set.
            keys = sorted({key for key, _ in client.zscan_iter(f"{prefix}:schedule", count=1000)})
            for start in range(0, len(keys), _AT_ONCE):
                entries += _read(client, keys[start : start + _AT_ONCE], prefix)
    except (redis.RedisError, OSError, TypeError) as error:
        raise AcctschedError(f"RedBeat's Redis cannot be read. {describe_error(error)}") from None
    if not keys:
        raise NotFound(
            f"RedBeat has no entries under the prefix {prefix!r} in that Redis database."
            " Check --redbeat-url and --redbeat-prefix, or use --from beat."
        )
    return entries


def _setting(app: Celery, name: str) -> Any:
    return app.conf.get(f"redbeat_{name}") or app.conf.get(f"redbeat_{name}".upper())


def _connect(app: Celery, url: str | None) -> redis.Redis:
    options: dict[str, Any] = dict(_TIMEOUTS)
    # The app's credentials are for the app's server, not for one named on the command line.
    if url is None:
        url = str(_setting(app, "redis_url") or app.conf.broker_url)
        options |= _setting(app, "redis_options") or {}
        options.pop("retry_period", None)
        tls = _setting(app, "redis_use_ssl") or app.conf.broker_use_ssl
        options |= tls if url.startswith("rediss") and isinstance(tls, dict) else {}
    connect: Any = redis.RedisCluster if options.pop("cluster", False) else redis.Redis
    try:
        client: redis.Redis = connect.from_url(
            url, **options | {"decode_responses": True, "encoding_errors": "replace"}
        )
    except ValueError:
        raise InvalidInput(
            "RedBeat's URL is not a plain Redis URL. Give --redbeat-url redis://host:6379/0;"
            " behind Sentinel, name the master or a replica."
        ) from None
    return client


def _read(client: redis.Redis, keys: list[str], prefix: str) -> list[Entry | LeftOut]:
    with client.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.hmget(key, ["definition", "meta"])
        found = zip(keys, pipeline.execute(), strict=True)
    # An entry whose hash is gone is skipped, as RedBeat skips it.
    return [_entry(key.removeprefix(prefix), text, meta) for key, (text, meta) in found if text]


def _entry(name: str, definition: str, meta: str | None) -> Entry | LeftOut:
    try:
        fields = json.loads(definition, object_hook=_revive)
        last_run = json.loads(meta or "{}", object_hook=_revive).get("last_run_at")
        return Entry(
            name,
            fields["task"],
            fields["schedule"],
            fields.get("args"),
            fields.get("kwargs"),
            fields.get("options"),
            enabled=bool(fields.get("enabled", True)),
            last_run=last_run if isinstance(last_run, datetime) else None,
        )
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        ParseException,
        TypeError,
        ValueError,
    ) as error:
        reason = f"Its stored definition cannot be read. {describe_error(error)}"
        return LeftOut(name, "refused", reason)


def _revive(fields: dict[str, Any]) -> Any:
    values = {key: value for key, value in fields.items() if key != "__type__"}
    match fields.get("__type__"):
        case "datetime":
            zone = values.pop("timezone", "UTC")
            tz = ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
            return datetime(**values, tzinfo=tz)
        case "interval":
            return schedule(values["every"], relative=values.get("relative", False))
        case "crontab":
            return crontab(**values)
        case "rrule" | "weekday":
            return Rrule()
    return fields
