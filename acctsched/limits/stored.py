"""Quotas: their limits, and permits to call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from acctsched.errors import AcctschedError
from acctsched.fleets.declaring import limit_fields
from acctsched.fleets.stored import StoredFleet
from acctsched.limits.quota import Quota
from acctsched.runtime.alarms import Alarm, to_alarm
from acctsched.storage.connection import Connection, to_dict


class Permits(NamedTuple):
    """Times are in seconds."""

    granted: int
    worth_waiting: bool
    first_in: float
    spacing: float
    good_for: float
    alarm: Alarm | None


class StoredQuota(NamedTuple):
    name: str
    fields: dict[str, str]
    running: int
    read_at: int


def take_permits(
    fleet: StoredFleet, *, holder: str, running: int, wanted: int, places: int, within: int
) -> Permits:
    count, *times, alarm = fleet.store.run(
        "limits/take_permits",
        fleet=fleet.name,
        holder=holder,
        running=running,
        wanted=wanted,
        places=places,
        within=within,
    )
    first_in, spacing, good_for = (each / 1e6 for each in times)
    return Permits(max(count, 0), count >= 0, first_in, spacing, good_for, to_alarm(alarm))


def hold_calls(fleet: StoredFleet, *, delay: int) -> int:
    """Returns when the delay ends."""
    return int(fleet.store.run("limits/hold_calls", fleet=fleet.name, delay=delay))


def set_limit(store: Connection, name: str, limits: Quota | None) -> bool:
    """Override the limits that `limits` gives, or with None go back to the code's."""
    given = {field: value for field, value in limit_fields(limits).items() if value}
    return override_limits(store, name, given)


def override_limits(store: Connection, name: str, fields: Mapping[str, int | str]) -> bool:
    return bool(store.run("limits/set_limit", quota=name, reset=not fields, limits=fields))


def read_quotas(store: Connection, names: Sequence[str]) -> Iterator[StoredQuota]:
    replies = store.run_each("limits/read_quota", [{"quota": name} for name in names])
    for name, reply in zip(names, replies, strict=True):
        if isinstance(reply, AcctschedError):
            raise reply
        now, flat, holders = reply
        held = (map(int, each.split(",")) for each in holders)
        running = sum(count for count, deadline in held if deadline > now)
        yield StoredQuota(name, to_dict(flat), running, now)


def read_quota(store: Connection, name: str) -> StoredQuota:
    return next(read_quotas(store, [name]))
