"""Quotas as Redis has them: reading their state, and overriding their limits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from acctsched.core.durations import to_datetime
from acctsched.errors import AcctschedError
from acctsched.limits.quota import Quota, Rate, parse_rate
from acctsched.storage.connection import Connection, by_name
from acctsched.storage.schema import QUOTA_FIELDS, HashFields

_LIMITS = ("calls", "window", "in_flight")


class StoredQuota(NamedTuple):
    """`calls`, `window` and `in_flight` are the limits in force, where zero is no limit."""

    name: str
    fields: HashFields
    now: int
    calls: int
    window: int
    in_flight: int
    spacing: str
    running: int

    @property
    def declared(self) -> dict[str, str]:
        return {name: self.fields[name] for name in _LIMITS if name in self.fields}

    @property
    def overrides(self) -> dict[str, str]:
        return {name: value for name in _LIMITS if (value := self.fields.get(f"set_{name}"))}


@dataclass(frozen=True)
class QuotaStatus:
    """A quota's limits in force, and its use at this moment."""

    name: str
    rate: str | None
    in_flight: int | None
    #: Whether an operator has set either limit in place of the code's.
    overridden: bool
    #: The calls in flight. They are counted only under an in_flight limit.
    running: int
    #: The end of a hold that a handler's RetryAfter has put on it.
    held_until: datetime | None
    #: The calls a second that the rate really lets through. It is for plans, and is not printed.
    usable_rate: float | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, quota: StoredQuota) -> "QuotaStatus":
        """Build it from what Redis has."""
        held_until = int(quota.fields.get("hold_until", 0))
        return cls(
            name=quota.name,
            rate=str(Rate(quota.calls, quota.window)) if quota.calls else None,
            in_flight=quota.in_flight or None,
            overridden=bool(quota.overrides),
            running=quota.running,
            held_until=to_datetime(held_until) if held_until > quota.now else None,
            usable_rate=1000 / float(quota.spacing) if quota.calls else None,
        )


def limit_fields(quota: Quota | None) -> dict[str, int]:
    """Return a quota's limits as its hash has them."""
    calls, window = parse_rate(quota.rate) if quota and quota.rate else (0, 0)
    return {"calls": calls, "window": window, "in_flight": (quota and quota.in_flight) or 0}


def override_limits(store: Connection, name: str, fields: Mapping[str, int | str]) -> bool:
    """With no limit above zero, go back to the code's. Return False if there is no such quota."""
    limits = {limit: value for limit, value in fields.items() if value}
    return bool(store.run("limits/set_limit", quota=name, reset=not limits, limits=limits))


def read_quotas(store: Connection, names: Sequence[str]) -> Iterator[StoredQuota]:
    replies = store.run_each("limits/read_quota", [{"quota": name} for name in names])
    for name, reply in zip(names, replies, strict=True):
        if isinstance(reply, AcctschedError):
            raise reply
        found = by_name(reply)
        yield StoredQuota(name, HashFields(QUOTA_FIELDS, by_name(found.pop("fields"))), **found)


def read_quota(store: Connection, name: str) -> StoredQuota:
    return next(read_quotas(store, [name]))
