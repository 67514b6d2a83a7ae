"""Quotas as Redis has them: reading their use, overriding their limits and ending their holds."""

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from acctsched.core.chunks import in_chunks
from acctsched.core.durations import to_datetime
from acctsched.core.secrets import mask_secrets
from acctsched.errors import AcctschedError
from acctsched.limits.quota import Key, Quota, Rate, name_and_key, stored_key
from acctsched.storage.connection import Connection
from acctsched.storage.schema import QUOTA_FIELDS, HashFields, root_key

_LIMITS = ("calls", "window", "cap", "cap_window", "in_flight")
_KEYS_AT_ONCE = 100

Limit = Literal["rate", "cap", "in_flight", "hold"]


class StoredBucket(NamedTuple):
    """What lua/read_quota.lua returns. The limits are those in force, where zero is no limit."""

    id: str
    now: int
    calls: int
    window: int
    cap: int
    cap_window: int
    in_flight: int
    spacing: float
    cap_pace: float
    running: int
    waiting: int
    free_at: int
    hold_ends: int
    #: The limits in the quota's own hash.
    fields: HashFields
    #: Whether the code's limits are those that a fleet has declared, and not those of `take`.
    of_fleet: bool = False
    rate_used: float = 0
    cap_used: float = 0
    limited_by: Limit | None = None
    has_override: bool = False
    crowded: Sequence["StoredBucket"] = ()
    waiting_for_keys: int = 0
    key_overrides: int = 0

    @classmethod
    def load(cls, found: dict[str, Any]) -> "StoredBucket":
        fields = HashFields(QUOTA_FIELDS, found.pop("fields") or {})
        crowded = [cls(**each, fields=fields) for each in found.pop("crowded", ())]
        return cls(**found, fields=fields, crowded=crowded)

    @property
    def exists(self) -> bool:
        return "calls" in self.fields or "taken" in self.fields

    @property
    def declared(self) -> dict[str, str]:
        # Release 0.1.0 knows no cap, so the zeros that mean none are left out.
        names = [name for name in _LIMITS if not name.startswith("cap") or self._has_declared_cap]
        return {name: self.fields[name] for name in names if name in self.fields}

    @property
    def _has_declared_cap(self) -> bool:
        return bool(int(self.fields.get("cap", 0)))

    @property
    def overrides(self) -> dict[str, str]:
        return {name: value for name in _LIMITS if (value := self.fields.get(f"set_{name}"))}


@dataclass(frozen=True)
class QuotaStatus:
    """The limits in force on a quota, or on one key of it, and its use at this moment."""

    name: str
    #: The key, with any secret in it masked, or None for the quota itself.
    key: str | None
    rate: str | None
    cap: str | None
    in_flight: int | None
    #: Whether an operator has set any limit in place of the code's.
    overridden: bool
    #: The cost that was taken in the last window of the rate, and in that of the cap.
    rate_used: float
    cap_used: float
    #: The calls in flight. They are counted only under an in_flight limit.
    running: int
    #: The end of a hold that a RetryAfter has put on it.
    held_until: datetime | None
    #: The limit that keeps a take waiting now, and until when, if that is known.
    limited_by: Limit | None
    free_at: datetime | None
    #: The callers that wait for it, and the accounts that are on waitlists for it.
    waiting: int
    #: The accounts that are on waitlists for its keys, and up to ten keys, the most crowded first.
    waiting_for_keys: int
    crowded: list["QuotaStatus"]
    #: How many keys an operator has given limits of their own.
    key_overrides: int
    #: The cost a second that the rate, and the cap, really let through. They are not printed.
    usable_rate: float | None = field(default=None, repr=False, compare=False)
    usable_cap: float | None = field(default=None, repr=False, compare=False)
    #: The figures of its "rate" and its "cap", where it has them. They are not printed.
    windows: dict[str, Rate] = field(default_factory=dict, repr=False, compare=False)
    #: This tells apart keys that are masked alike. It holds the exact key, and is not printed.
    bucket: str = field(default="", repr=False, compare=False)

    @classmethod
    def of(cls, bucket: StoredBucket) -> "QuotaStatus":
        """Build it from what Redis has."""
        (name, key), now = name_and_key(bucket.id), bucket.now
        rate, cap = Rate(bucket.calls, bucket.window), Rate(bucket.cap, bucket.cap_window)
        return cls(
            name=name,
            key=key and mask_secrets(key),
            rate=str(rate) if rate.calls else None,
            cap=str(cap) if cap.calls else None,
            in_flight=bucket.in_flight or None,
            overridden=bool(bucket.overrides or bucket.has_override),
            rate_used=round(bucket.rate_used, 6),
            cap_used=round(bucket.cap_used, 6),
            running=bucket.running,
            held_until=to_datetime(bucket.hold_ends) if bucket.hold_ends > now else None,
            limited_by=bucket.limited_by,
            free_at=to_datetime(bucket.free_at) if bucket.free_at > now else None,
            waiting=bucket.waiting,
            waiting_for_keys=bucket.waiting_for_keys,
            crowded=list(map(cls.of, bucket.crowded)),
            key_overrides=bucket.key_overrides,
            usable_rate=1000 / bucket.spacing if bucket.spacing else None,
            usable_cap=1000 / bucket.cap_pace if bucket.cap_pace else None,
            windows={limit: each for limit, each in (("rate", rate), ("cap", cap)) if each.calls},
            bucket=bucket.id,
        )


def override_limits(
    store: Connection,
    name: str,
    fields: Mapping[str, int | str],
    *,
    key: Key | None = None,
    known: Quota | None = None,
) -> bool:
    """With no limit above zero, go back to the code's.

    Return False if the quota is neither stored nor `known`.
    """
    limits = {limit: value for limit, value in fields.items() if value}
    stored = store.run(
        "limits/set_limit",
        quota=name,
        key=None if key is None else stored_key(key),
        reset=not limits,
        limits=limits,
        taken=known and json.dumps(known.fields),
    )
    return bool(stored)


def end_hold(store: Connection, bucket: str) -> None:
    store.run("limits/end_hold", bucket=bucket)


def taken_quota_names(store: Connection) -> list[str]:
    """Return every quota that `take` has ever used."""
    with store.translate_errors():
        names = store.client.zrange(root_key(store.key_prefix, "taken_quotas"), 0, -1)
    return list(map(str, names))


def read_buckets(
    store: Connection, buckets: Sequence[str], *, of_fleets: Collection[str]
) -> Iterator[StoredBucket]:
    """`of_fleets` names the quotas whose limits are those that fleets have declared."""
    calls = [{"bucket": each, "of_fleet": name_and_key(each)[0] in of_fleets} for each in buckets]
    for reply in store.run_each("limits/read_quota", calls) if calls else ():
        if isinstance(reply, AcctschedError):
            raise reply
        yield StoredBucket.load(json.loads(reply))


def read_bucket(store: Connection, bucket: str) -> StoredBucket:
    return StoredBucket.load(json.loads(store.run("limits/read_quota", bucket=bucket)))


def read_key_overrides(store: Connection, name: str) -> dict[str, dict[str, int]]:
    """Return an operator's limits by stored key, in order. The limiter ignores corrupt ones too."""
    found, redis_key = {}, root_key(store.key_prefix, "key_overrides") + name
    with store.translate_errors():
        for key, text in store.client.hscan_iter(redis_key, count=1000):
            with contextlib.suppress(ValueError, TypeError):
                found[key] = dict(json.loads(text))
    return dict(sorted(found.items()))


def read_overridden_keys(store: Connection, quota: StoredBucket) -> Iterator[StoredBucket]:
    buckets = (f"{quota.id}\t{key}" for key in read_key_overrides(store, quota.id))
    for some in in_chunks(buckets, _KEYS_AT_ONCE):
        yield from read_buckets(store, some, of_fleets=[quota.id] if quota.of_fleet else [])
