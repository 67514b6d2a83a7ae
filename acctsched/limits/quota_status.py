"""A snapshot of a stored quota."""

from dataclasses import dataclass
from datetime import datetime

from acctsched.core.durations import to_datetime
from acctsched.limits.quota import Rate
from acctsched.limits.stored import StoredQuota


@dataclass(frozen=True)
class QuotaStatus:
    name: str
    #: The limits in force.
    rate: str | None
    in_flight: int | None
    #: Whether an operator has set either in place of the code's.
    overridden: bool
    #: Calls in flight, counted only under an in_flight limit.
    running: int
    #: While a handler's RetryAfter holds it.
    held_until: datetime | None

    @classmethod
    def of(cls, quota: StoredQuota) -> "QuotaStatus":
        name, fields, running, now = quota
        calls, window, in_flight = (
            int(fields.get(f"set_{field}") or fields.get(field) or 0)
            for field in ("calls", "window", "in_flight")
        )
        held_until = int(fields.get("hold_until", 0))
        return cls(
            name=name,
            rate=str(Rate(calls, window)) if calls else None,
            in_flight=in_flight or None,
            overridden=any(field.startswith("set_") for field in fields),
            running=running,
            held_until=to_datetime(held_until) if held_until > now else None,
        )
