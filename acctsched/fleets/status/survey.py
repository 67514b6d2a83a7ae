"""Reads the same thing of many fleets in one round trip."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import Any

from acctsched.core.checks import check_count
from acctsched.core.durations import to_datetime
from acctsched.core.http_status import status_in
from acctsched.core.secrets import mask_secrets, mask_stored
from acctsched.fleets.causes import cause_id, cause_of, origin_of
from acctsched.fleets.records import Record
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE
from acctsched.fleets.status.accounts import AccountStatus, Cause, Forecast, Waitlisted
from acctsched.fleets.status.counts import ask_each, read_counts
from acctsched.fleets.status.freshness import Freshness, Reading, Sample
from acctsched.fleets.status.models import Balance, RunningBatch
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import StoredAccount, parked_accounts
from acctsched.limits.quota import bucket_of
from acctsched.storage.connection import Connection, by_name

IDS_OF_A_CAUSE = 5
MOST_PARKED = 1000
_DAY = 86_400_000


class Survey:
    """Made by `scheduler.survey`. Each method answers as `Fleet`'s does, by the fleet's name.

    It reads only what is stored, so code that disagrees with that hides nothing.
    """

    def __init__(self, store: Connection, names: Sequence[str]) -> None:
        self._store, self._names = store, names

    def freshness(self) -> dict[str, Freshness]:
        """Return how up to date each fleet is."""
        return dict.fromkeys(self._names, Freshness()) | {
            fleet.name: Freshness.of(fleet, counts.ages, counts.now)
            for fleet, counts in read_counts(self._store, self._names, ages=True)
            if counts.ages
        }

    def history(self, latest: int | None = None) -> dict[str, list[Sample]]:
        """Return each fleet's samples of the last day, or of only the `latest` steps."""
        if latest is not None:
            check_count(latest, "latest", least=1)
        return {name: [] for name in self._names} | {
            fleet.name: list(starmap(Sample.between, pairwise(_readings(reply))))
            for fleet, reply in self._ask("read_readings", latest=latest and latest + 1)
        }

    def causes(self, *, exact: bool = False) -> dict[str, list[Cause]]:
        """Return why each fleet's accounts are failing or parked, the commonest cause first."""
        asked = self._ask("read_causes", samples=IDS_OF_A_CAUSE, most_parked=MOST_PARKED)
        return {name: [] for name in self._names} | {
            fleet.name: sorted(_causes(fleet, reply, exact), key=lambda each: -each.accounts)
            for fleet, reply in asked
        }

    def stale(self, limit: int = 20) -> dict[str, list[AccountStatus]]:
        """Return each fleet's stalest accounts, the oldest first."""
        check_count(limit, "limit", least=1, most=1000)
        return {name: [] for name in self._names} | {
            fleet.name: [AccountStatus.of(fleet, each) for each in _stalest(reply)[:limit]]
            for fleet, reply in self._ask("read_stale", limit=limit)
        }

    def running(self) -> dict[str, list[RunningBatch]]:
        """Return the batches that workers have of each fleet."""
        return {name: [] for name in self._names} | {
            fleet.name: [RunningBatch.of(fleet, by_name(each)) for each in reply["batches"]]
            for fleet, reply in self._ask("read_running")
        }

    def balance(self) -> dict[str, Balance]:
        """Return how evenly each stored fleet fills its slots."""
        return {
            fleet.name: Balance.of(_sizes(fleet, reply["sizes"]), fleet.slots)
            for fleet, reply in self._ask("read_sizes")
        }

    def forecast(self, place: Waitlisted) -> dict[str, Forecast]:
        """Return when that place is served, for each fleet that has accounts on that waitlist."""
        bucket = bucket_of(place.quota, place.exact_key)
        return {
            fleet.name: Forecast(reply.get("limit"), to_datetime(reply.get("at")))
            for fleet, reply in self._ask("read_forecast", bucket=bucket, ahead=place.ahead)
        }

    def _ask(self, script: str, **named: Any) -> Iterator[tuple[StoredFleet, dict[str, Any]]]:
        return ask_each(self._store, script, self._names, named)


def read_cause(store: Connection, name: str, cause: int) -> Cause | None:
    """Return one cause of a fleet. All parked accounts are read only if their sample lacks it."""
    named = {"samples": IDS_OF_A_CAUSE, "most_parked": MOST_PARKED, "cause": cause}
    for fleet, reply in ask_each(store, "read_causes", [name], named):
        for exact in (False, True):
            for found in _causes(fleet, reply, exact):
                if found.id == cause_id(cause):
                    return found
    return None


def _sizes(fleet: StoredFleet, given: list[str] | None) -> list[int]:
    if given is None:
        return list(fleet.home_slot_sizes().values())
    return [int(size) for slot, size in by_name(given).items() if int(slot) < SLOTS_PER_SCHEDULE]


def _readings(reply: dict[str, Any]) -> list[Reading]:
    now = reply["now"]
    readings = {Reading(*map(int, row.split(","))) for row in reply["day"] + reply["recent"]}
    return sorted({each.at: each for each in readings if now - _DAY <= each.at <= now}.values())


def _causes(fleet: StoredFleet, reply: dict[str, Any], exact: bool) -> Iterator[Cause]:
    for failure in map(by_name, reply["failures"]):
        error = Record.load(failure["record"] or "").error or ""
        where, status = _where_and_status(failure, error)
        yield Cause(
            id=cause_id(failure["cause"]),
            error=mask_secrets(error),
            accounts=failure["accounts"],
            ids=fleet.ids_of(failure["keys"]),
            traceback=mask_stored(failure["traceback"]),
            parked=False,
            where=where,
            status=status,
        )

    reasons, total = by_name(reply["park_reasons"]), reply["parked"]
    if exact and len(reasons) < total:
        total = len(reasons := parked_accounts(fleet))
    keys_by_cause = defaultdict(list)
    for key in sorted(reasons):
        keys_by_cause[cause_of(reasons[key])].append(key)
    for cause, keys in keys_by_cause.items():
        yield Cause(
            id=cause_id(cause),
            error=mask_secrets(reasons[keys[0]]),
            accounts=round(len(keys) * total / len(reasons)),
            ids=fleet.ids_of(keys[:IDS_OF_A_CAUSE]),
            traceback=None,
            parked=True,
            estimated=len(reasons) < total,
            status=status_in(reasons[keys[0]]),
        )


def _where_and_status(failure: dict[str, Any], error: str) -> tuple[str | None, int | None]:
    if failure["origin"]:
        where, status = json.loads(failure["origin"])
        return where, status
    # In a cause that release 0.1.0 stored, one account's status need not be that of the others.
    by_text = origin_of(None, error)
    return None, by_text.status if by_text.cause == failure["cause"] else None


def _stalest(reply: dict[str, Any]) -> list[StoredAccount]:
    """Return the stale accounts, oldest first, of candidates that may be fresh or come twice."""
    accounts = (StoredAccount.load(row, reply["now"]) for row in reply["accounts"])
    stale = {each.key: each for each in accounts if each.is_stale}
    return sorted(
        stale.values(),
        key=lambda each: -1 if each.record.last_success is None else each.record.last_success,
    )
