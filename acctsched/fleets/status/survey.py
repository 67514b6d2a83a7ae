"""Asks one question of many fleets at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap

from acctsched.core.checks import check_count
from acctsched.core.secrets import mask_secrets, mask_stored
from acctsched.fleets.causes import cause_of
from acctsched.fleets.status import queries as stored
from acctsched.fleets.status.balance import Balance
from acctsched.fleets.status.insight import Cause, Freshness, RunningBatch, Sample
from acctsched.fleets.status.models import AccountStatus
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import StoredAccount, parked_accounts
from acctsched.storage.connection import Connection

IDS_OF_A_CAUSE = 5


class Survey:
    """Made by `scheduler.survey`. Each method answers as `Fleet`'s does, by the fleet's name.

    It goes by what is stored, so that code at odds with that hides nothing.
    """

    def __init__(self, store: Connection, names: Sequence[str]) -> None:
        self._store, self._names = store, names

    def freshness(self) -> dict[str, Freshness]:
        return dict.fromkeys(self._names, Freshness()) | {
            fleet.name: Freshness.of(fleet, counts.ages)
            for fleet, counts in stored.read_counts(self._store, self._names, ages=True)
            if counts.ages
        }

    def history(self, latest: int | None = None) -> dict[str, list[Sample]]:
        """With `latest`, no more than that many of the last steps."""
        if latest is not None:
            check_count(latest, "latest", least=1)
        read = stored.read_readings(self._store, self._names, latest=latest and latest + 1)
        return {name: [] for name in self._names} | {
            fleet.name: list(starmap(Sample.between, pairwise(readings)))
            for fleet, readings in read
        }

    def causes(self, *, exact: bool = False) -> dict[str, list[Cause]]:
        read = stored.read_troubles(self._store, self._names, samples=IDS_OF_A_CAUSE)
        return {name: [] for name in self._names} | {
            fleet.name: sorted(_causes(fleet, troubles, exact), key=lambda each: -each.accounts)
            for fleet, troubles in read
        }

    def stale(self, limit: int = 20) -> dict[str, list[AccountStatus]]:
        check_count(limit, "limit", least=1, most=1000)
        return {name: [] for name in self._names} | {
            fleet.name: [AccountStatus.of(fleet, each) for each in _stalest(fleet, oldest)[:limit]]
            for fleet, oldest in stored.read_oldest(self._store, self._names, limit=limit)
        }

    def running(self) -> dict[str, list[RunningBatch]]:
        return {name: [] for name in self._names} | {
            fleet.name: [RunningBatch.of(fleet, lease) for lease in leases]
            for fleet, leases in stored.read_leases(self._store, self._names)
        }

    def balance(self) -> dict[str, Balance]:
        """Of those that are stored."""
        return {
            fleet.name: Balance.of(sizes, fleet.slots)
            for fleet, sizes in stored.read_sizes(self._store, self._names)
        }


def _causes(fleet: StoredFleet, troubles: stored.Troubles, exact: bool) -> Iterator[Cause]:
    for each in troubles.failures:
        ids = fleet.ids_of(each.keys)
        error, traceback = mask_secrets(each.error), mask_stored(each.traceback)
        yield Cause(f"{each.cause:08x}", error, each.accounts, ids, traceback, False)

    reasons, total = troubles.park_reasons, troubles.parked
    if exact and len(reasons) < total:
        total = len(reasons := parked_accounts(fleet))
    keys_by_cause = defaultdict(list)
    for key in sorted(reasons):
        keys_by_cause[cause_of(reasons[key])].append(key)
    for cause, keys in keys_by_cause.items():
        yield Cause(
            id=f"{cause:08x}",
            error=mask_secrets(reasons[keys[0]]),
            accounts=round(len(keys) * total / len(reasons)),
            ids=fleet.ids_of(keys[:IDS_OF_A_CAUSE]),
            traceback=None,
            parked=True,
            estimated=len(reasons) < total,
        )


def _stalest(fleet: StoredFleet, accounts: list[StoredAccount]) -> list[StoredAccount]:
    allowed = (fleet.slots + 1) * fleet.store.tick

    def is_stale(account: StoredAccount) -> bool:
        if account.record.last_success is None:
            return account.record.failures > 0
        return account.read_at - account.record.last_success > allowed

    stale = {each.key: each for each in accounts if each.parked is None and is_stale(each)}
    return sorted(
        stale.values(),
        key=lambda each: -1 if each.record.last_success is None else each.record.last_success,
    )
