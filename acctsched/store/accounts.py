"""Single accounts: their state, and what operators ask of them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from acctsched.rules.records import Record
from acctsched.store.fleets import StoredFleet
from acctsched.store.wakeups import Wakeups

_AT_ONCE = 200


class StoredAccount(NamedTuple):
    key: str
    record: Record
    parked: str | None
    running: bool
    next_due: int
    cursor: str | None
    read_at: int


def read_accounts(fleet: StoredFleet, keys: list[str]) -> list[StoredAccount]:
    """Those of `keys` that are members."""
    now, found = fleet.run("fleets/read_accounts", keys=keys)
    return [
        StoredAccount(key, Record.load(each[0]), each[1], bool(each[2]), each[3], each[4], now)
        for key, each in zip(keys, found, strict=True)
        if each
    ]


def flagged_keys(fleet: StoredFleet) -> Iterator[list[str]]:
    """A few at a time, in key order, which holds still while sweeps go on."""
    client, after = fleet.store.client, "-"
    while True:
        with fleet.store.clear_errors():
            found = client.zrangebylex(fleet.redis_key("flagged"), after, "+", 0, _AT_ONCE)
        if not (keys := [str(key) for key in found]):
            return
        yield keys
        after = f"({keys[-1]}"


def failing_keys(fleet: StoredFleet, cause: int | None) -> Iterator[list[str]]:
    """A few at a time. With no cause given, some may be of accounts that are not failing."""
    if cause is None:
        yield from flagged_keys(fleet)
        return
    client, name = fleet.store.client, fleet.redis_key("failing")
    with fleet.store.clear_errors():
        # By rank, which unlike an offset among equal scores is found without a walk.
        first, count = client.zcount(name, "-inf", f"({cause}"), client.zcount(name, cause, cause)
        for start in range(first, first + count, _AT_ONCE):
            last = min(start + _AT_ONCE, first + count) - 1
            found: Any = client.zrange(name, start, last, withscores=True)
            yield [key for key, score in found if score == cause]


def failing_accounts(fleet: StoredFleet, cause: int | None) -> Iterator[StoredAccount]:
    for keys in failing_keys(fleet, cause):
        yield from (each for each in read_accounts(fleet, keys) if each.record.error)


def retry_accounts(fleet: StoredFleet, keys: list[str]) -> tuple[int, Wakeups]:
    count, wakeups = fleet.run("fleets/retry_accounts", keys=keys)
    return count, Wakeups.load(fleet.name, wakeups)


def parked_accounts(fleet: StoredFleet) -> Iterator[tuple[str, str]]:
    with fleet.store.clear_errors():
        yield from fleet.store.client.hscan_iter(fleet.redis_key("parked"), count=1000)


def park(fleet: StoredFleet, key: str, reason: str | None) -> bool:
    return bool(fleet.run("fleets/park_account", key=key, reason=reason))


def ask_refresh(fleet: StoredFleet, key: str) -> Wakeups | None:
    reply = fleet.run("fleets/ask_refresh", key=key)
    return Wakeups.load(fleet.name, reply) if reply else None
