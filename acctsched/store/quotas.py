"""Quotas: their limits, and permits to call."""

from collections.abc import Mapping
from typing import NamedTuple

from acctsched.rules.quota import Quota
from acctsched.store.clock import Alarm, to_alarm
from acctsched.store.connection import Connection, to_dict
from acctsched.store.fleets import StoredFleet, limit_fields


class Permits(NamedTuple):
    """Times are in seconds."""

    granted: int
    worth_waiting: bool
    first_in: float
    spacing: float
    good_for: float
    alarm: Alarm | None


def take_permits(
    fleet: StoredFleet, *, holder: str, running: int, wanted: int, places: int, within: int
) -> Permits:
    count, *times, alarm = fleet.store.run(
        "fleets/take_permits",
        fleet=fleet.name,
        holder=holder,
        running=running,
        wanted=wanted,
        places=places,
        within=within,
    )
    first_in, spacing, good_for = (each / 1e6 for each in times)
    return Permits(max(count, 0), count >= 0, first_in, spacing, good_for, to_alarm(alarm))


def hold_calls(fleet: StoredFleet, *, delay: int) -> bool:
    return bool(fleet.store.run("fleets/hold_calls", fleet=fleet.name, delay=delay))


def set_limit(store: Connection, name: str, limits: Quota | None) -> bool:
    """Override the limits that `limits` gives, or with None go back to the code's."""
    given = {field: value for field, value in limit_fields(limits).items() if value}
    return override_limits(store, name, given)


def override_limits(store: Connection, name: str, fields: Mapping[str, int | str]) -> bool:
    return bool(store.run("set_limit", quota=name, reset=not fields, limits=fields))


def read_quota(store: Connection, name: str) -> tuple[int, dict[str, str], int]:
    """Now, its fields, and the calls in flight."""
    now, flat, holders = store.run("read_quota", quota=name)
    held = (map(int, each.split(",")) for each in holders)
    return now, to_dict(flat), sum(count for count, deadline in held if deadline > now)
