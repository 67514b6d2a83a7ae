"""Reads the same thing of many fleets in one round trip. Those not stored are left out."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from acctsched.fleets.records import Record
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import StoredAccount
from acctsched.storage.connection import Connection, FleetChanged, to_dict

Answer = TypeVar("Answer")
Answers = Iterator[tuple[StoredFleet, Answer]]

MOST_PARKED = 1000
_DAY = 86_400_000


class Ages(NamedTuple):
    now: int
    new: int
    stale: int
    judged: int
    # Each time of a last success, with the weight of the accounts that it stands for.
    times: list[tuple[int, int]]


class Counts(NamedTuple):
    now: int
    oldest_turn: int
    overdue_slots: int = 0
    failing: int = 0
    parked: int = 0
    running: int = 0
    stuck: int = 0
    held_until: int = 0
    is_short_of_quota: bool = False
    is_paused: bool = False
    needs_copy: bool = False
    ages: Ages | None = None


class Reading(NamedTuple):
    at: int
    refreshed: int
    failed: int
    lag: int
    failing: int
    stale: int
    judged: int


class Failure(NamedTuple):
    cause: int
    accounts: int
    keys: list[str]
    error: str
    traceback: str | None


class Troubles(NamedTuple):
    failures: list[Failure]
    parked: int
    # By key. Of more than MOST_PARKED accounts, a sample.
    park_reasons: dict[str, str]


class Lease(NamedTuple):
    worker: str
    since: int
    slot: int | None
    keys: list[str]
    stuck_since: int | None


def read_counts(store: Connection, names: Sequence[str], *, ages: bool = False) -> Answers[Counts]:
    for fleet, (*counts, read) in _ask(store, "read_counts", names, ages=ages):
        yield fleet, Counts._make((*counts, read and Ages(counts[0], *read)))


def read_readings(
    store: Connection, names: Sequence[str], *, latest: int | None
) -> Answers[list[Reading]]:
    """Those of the last day, or only the latest of them; oldest first."""
    for fleet, (now, recent, day) in _ask(store, "read_readings", names, latest=latest):
        readings = {Reading(*map(int, row.split(","))) for row in day + recent}
        by_time = {each.at: each for each in readings if now - _DAY <= each.at <= now}
        yield fleet, sorted(by_time.values())


def read_troubles(store: Connection, names: Sequence[str], *, samples: int) -> Answers[Troubles]:
    asked = _ask(store, "read_causes", names, samples=samples, most_parked=MOST_PARKED)
    for fleet, (_, causes, parked, reasons) in asked:
        failures = [
            Failure(cause, count, keys, Record.load(record or "").error or "", traceback)
            for cause, count, keys, record, traceback in causes
        ]
        yield fleet, Troubles(failures, parked, to_dict(reasons))


def read_oldest(
    store: Connection, names: Sequence[str], *, limit: int
) -> Answers[list[StoredAccount]]:
    """Accounts among which are the `limit` stalest. Some may come twice."""
    for fleet, (now, accounts) in _ask(store, "read_stale", names, limit=limit):
        yield fleet, [StoredAccount.load(each, now) for each in accounts]


def read_leases(store: Connection, names: Sequence[str]) -> Answers[list[Lease]]:
    """Leaves out idle fleets."""
    for fleet, (_, leases) in _ask(store, "read_running", names):
        yield fleet, list(map(Lease._make, leases))


def read_sizes(store: Connection, names: Sequence[str]) -> Answers[list[int]]:
    """Of the slots that hold any account."""
    for fleet, (_, sizes) in _ask(store, "read_sizes", names):
        yield fleet, list(fleet.slot_sizes().values() if sizes is None else map(int, sizes))


def _ask(store: Connection, script: str, names: Sequence[str], **named: Any) -> Answers[list[Any]]:
    """Each answer begins with the time."""
    path, calls = f"fleets/{script}", [{"fleet": name, **named} for name in names]
    try:
        # A pipeline first asks whether Redis has the script, which one call need not wait for.
        replies = [store.run(path, **calls[0])] if len(calls) == 1 else store.run_each(path, calls)
    except FleetChanged:
        return
    for name, reply in zip(names, replies, strict=True):
        if isinstance(reply, list):
            yield StoredFleet(store, name, json.loads(reply[0])), reply[1:]
        elif reply and not isinstance(reply, FleetChanged):
            raise reply
