"""Single accounts in Redis: reading their state, and parking, retrying or requesting them."""

import functools
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from acctsched.fleets.records import Record
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.fleets.stored import StoredFleet
from acctsched.runtime.alarms import Alarm
from acctsched.storage.connection import by_name

_AT_ONCE = 200
# Redis may run a whole pipeline before it serves another client, so a pipeline is short too.
_SCRIPTS_AT_ONCE = 5
# The regular accounts of a slot all have the same record.
_load_record = functools.lru_cache(maxsize=256)(Record.load)


class StoredAccount(NamedTuple):
    key: str
    record: Record
    parked: str | None
    running: bool
    next_due: int
    cursor: str | None
    #: These two are of its schedule, even while a change to that waits. None is the fleet's own.
    slot: int
    schedule: str | None
    stale_after: int | None
    #: That of its latest failure, even while it is parked.
    cause: int | None
    failing_since: str | None
    requested: int
    waits_for_bucket: str | None
    accounts_ahead: int
    read_at: int

    @classmethod
    def load(cls, reply: list[Any], now: int) -> "StoredAccount":
        key, record, parked, running, *rest = reply
        return cls._make([key, _load_record(record), parked, bool(running), *rest, now])

    @property
    def is_stale(self) -> bool:
        if self.parked is not None:
            return False
        if self.stale_after is None:
            return self.record.failures > 0
        return self.stale_after < self.read_at


def read_accounts(
    fleet: StoredFleet, keys: list[str], *, failing: bool = False
) -> list[StoredAccount]:
    """Read those of `keys` that are members, or only those that are failing, in their order."""
    common = {"fleet": fleet.name, "namespace": fleet.namespace, "failing": failing}
    calls = [common | {"keys": keys[at : at + _AT_ONCE]} for at in range(0, len(keys), _AT_ONCE)]
    accounts: list[StoredAccount] = []
    for at in range(0, len(calls), _SCRIPTS_AT_ONCE):
        for reply in fleet.store.run_each(
            "fleets/read_accounts", calls[at : at + _SCRIPTS_AT_ONCE]
        ):
            if isinstance(reply, Exception):
                raise reply
            found = by_name(reply)
            accounts += (StoredAccount.load(row, found["now"]) for row in found["accounts"])
    return accounts


def irregular_keys(fleet: StoredFleet) -> Iterator[list[str]]:
    """Yield them a few at a time, by key, as that order does not shift while sweeps go on."""
    client, after = fleet.store.client, "-"
    while True:
        with fleet.store.translate_errors():
            found = client.zrangebylex(fleet.redis_key("irregular"), after, "+", 0, _AT_ONCE)
        if not (keys := [str(key) for key in found]):
            return
        yield keys
        after = f"({keys[-1]}"


def keys_with_records(fleet: StoredFleet) -> Iterator[list[str]]:
    """Yield, a few at a time, all that have anything of their own but a cursor or a request."""
    yield from irregular_keys(fleet)
    tokens = fleet.field_names("next_in")
    while some := list(islice(tokens, _AT_ONCE)):
        yield fleet.locate(some)


def failing_keys(fleet: StoredFleet, cause: int | None) -> Iterator[list[str]]:
    """Yield them a few at a time. With no cause, some may be of accounts that are not failing."""
    if cause is None:
        yield from irregular_keys(fleet)
        return
    client, name = fleet.store.client, fleet.redis_key("failing")
    with fleet.store.translate_errors():
        # This reads by rank, because an offset among equal scores would make Redis walk the set.
        first, count = client.zcount(name, "-inf", f"({cause}"), client.zcount(name, cause, cause)
        for start in range(first, first + count, _AT_ONCE):
            last = min(start + _AT_ONCE, first + count) - 1
            found: Any = client.zrange(name, start, last, withscores=True)
            yield [key for key, score in found if score == cause]


def failing_accounts(fleet: StoredFleet, cause: int | None) -> Iterator[StoredAccount]:
    for keys in failing_keys(fleet, cause):
        yield from read_accounts(fleet, keys, failing=True)


def parked_in_order(fleet: StoredFleet) -> Iterator[StoredAccount]:
    for keys in irregular_keys(fleet):
        with fleet.store.translate_errors():
            reasons = fleet.store.client.hmget(fleet.redis_key("parked"), keys)
        if parked := [key for key, why in zip(keys, reasons, strict=True) if why is not None]:
            yield from (each for each in read_accounts(fleet, parked) if each.parked is not None)


def retry_accounts(
    fleet: StoredFleet, keys: list[str], *, dry_run: bool
) -> tuple[int, Wakeups | None]:
    reply = by_name(fleet.run("fleets/retry_accounts", keys=keys, dry_run=dry_run))
    return reply["count"], None if dry_run else Wakeups.load(fleet.name, reply["wakeups"])


def parked_accounts(fleet: StoredFleet) -> dict[str, str]:
    """Return the reason of each parked account, by key."""
    return dict(fleet.scan("parked"))


class Parked(NamedTuple):
    #: The tick to send, for a listener to hear of it soon.
    alarm: Alarm | None


def park(fleet: StoredFleet, key: str, reason: str) -> Parked | None:
    """Return None if it is no member."""
    reply = by_name(fleet.run("fleets/park_account", keys=[key], reason=reason))
    return Parked(Alarm.load(reply.get("alarm"))) if reply["members"] else None


def unpark(fleet: StoredFleet, keys: Sequence[str]) -> int:
    """Return how many are members."""
    return sum(
        by_name(fleet.run("fleets/park_account", keys=keys[start : start + _AT_ONCE]))["members"]
        for start in range(0, len(keys), _AT_ONCE)
    )


def request_refresh(
    fleet: StoredFleet, key: str, *, force: bool
) -> tuple[int | None, Wakeups] | None:
    """Return when the account can run and the wake-ups to send, or None if it is no member."""
    reply = by_name(fleet.run("fleets/request_refresh", key=key, force=force) or [])
    return (reply["can_run"], Wakeups.load(fleet.name, reply["wakeups"])) if reply else None
