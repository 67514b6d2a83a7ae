"""Single accounts in Redis: reading their state, and parking, retrying or requesting them."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from acctsched.core.chunks import in_chunks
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
    """One account, as `read_accounts` in lua/lib/accounts.lua gives it."""

    key: str
    record: Record
    parked: str | None
    running: bool
    next_due: int
    cursor: str | None
    #: These two already show a change of schedule that is waiting. None is the fleet's schedule.
    slot: int
    schedule: str | None
    stale_after: int | None
    #: The cause of its latest failure, even while it is parked.
    cause: int | None
    failing_since: str | None
    requested: int
    waits_for_bucket: str | None
    accounts_ahead: int
    read_at: int

    @classmethod
    def load(cls, reply: list[Any], now: int) -> "StoredAccount":
        """Read a row that a script gave at the time `now`."""
        key, record, parked, running, *rest = reply
        return cls._make([key, _load_record(record), parked, bool(running), *rest, now])

    @property
    def is_stale(self) -> bool:
        """Whether it has missed its turn or, with no success yet, has failed or been put off."""
        if self.parked is not None:
            return False
        if self.stale_after is None:
            return bool(self.record.failures or self.record.not_before or self.waits_for_bucket)
        return self.stale_after < self.read_at


def read_accounts(
    fleet: StoredFleet, keys: list[str], *, failing: bool = False
) -> list[StoredAccount]:
    """Read those of `keys` that are members, or only those that are failing, in their order."""
    common = {"fleet": fleet.name, "namespace": fleet.namespace, "failing": failing}
    calls = (common | {"keys": some} for some in in_chunks(keys, _AT_ONCE))
    accounts: list[StoredAccount] = []
    for pipeline in in_chunks(calls, _SCRIPTS_AT_ONCE):
        for found in map(by_name, fleet.store.run_all("fleets/read_accounts", pipeline)):
            accounts += (StoredAccount.load(row, found["now"]) for row in found["accounts"])
    return accounts


def irregular_keys(fleet: StoredFleet) -> Iterator[list[str]]:
    """Yield the irregular accounts' keys a few at a time, in an order that sweeps do not shift."""
    client, after = fleet.store.client, "-"
    while True:
        with fleet.store.translate_errors():
            found = client.zrangebylex(fleet.redis_key("irregular"), after, "+", 0, _AT_ONCE)
        if not (keys := [str(key) for key in found]):
            return
        yield keys
        after = f"({keys[-1]}"


def keys_with_records(fleet: StoredFleet) -> Iterator[list[str]]:
    """Yield, a few at a time, the keys of accounts that are irregular or have called `next_in`."""
    yield from irregular_keys(fleet)
    yield from map(fleet.locate, in_chunks(fleet.field_names("next_in"), _AT_ONCE))


def failing_keys(fleet: StoredFleet, cause: int | None) -> Iterator[list[str]]:
    """Yield the failing accounts' keys a few at a time. With no cause, others come too."""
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
        reasons = fleet.read_fields("parked", keys)
        if parked := [key for key, why in zip(keys, reasons, strict=True) if why is not None]:
            yield from (each for each in read_accounts(fleet, parked) if each.parked is not None)


def retry_accounts(
    fleet: StoredFleet, keys: list[str], *, dry_run: bool
) -> tuple[int, Wakeups | None]:
    """Make those of `keys` that are failing due now. Return how many, and the wake-ups to send."""
    reply = by_name(fleet.run("fleets/retry_accounts", keys=keys, dry_run=dry_run))
    return reply["count"], None if dry_run else Wakeups.load(fleet.name, reply["wakeups"])


def parked_accounts(fleet: StoredFleet) -> dict[str, str]:
    """Return the reason of each parked account, by key."""
    return dict(fleet.scan("parked"))


class Parked(NamedTuple):
    """The result of parking a member."""

    #: The tick to send, so that a listener hears of the park soon.
    alarm: Alarm | None


def park(fleet: StoredFleet, key: str, reason: str) -> Parked | None:
    """Park an account. Return None if it is no member."""
    reply = by_name(fleet.run("fleets/park_account", keys=[key], reason=reason))
    return Parked(Alarm.load(reply.get("alarm"))) if reply["members"] else None


def unpark(fleet: StoredFleet, keys: Sequence[str]) -> int:
    """Unpark these accounts, and return how many are members."""
    return sum(
        by_name(fleet.run("fleets/park_account", keys=some))["members"]
        for some in in_chunks(keys, _AT_ONCE)
    )


def request_refresh(
    fleet: StoredFleet, key: str, *, force: bool
) -> tuple[int | None, Wakeups] | None:
    """Return when the account can run and the wake-ups to send, or None if it is no member."""
    reply = by_name(fleet.run("fleets/request_refresh", key=key, force=force) or [])
    return (reply["can_run"], Wakeups.load(fleet.name, reply["wakeups"])) if reply else None
