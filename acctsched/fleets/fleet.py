"""A fleet: a named set of account ids with one handler and a period."""

import functools
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, TypeVar

from acctsched.core.durations import instant_ms, to_datetime
from acctsched.core.secrets import safe_text
from acctsched.errors import InvalidInput, NotFound
from acctsched.fleets import stored_accounts as accounts
from acctsched.fleets.causes import cause_of
from acctsched.fleets.ids import AccountId
from acctsched.fleets.status.insight import Cause, Freshness, RunningBatch, Sample
from acctsched.fleets.status.models import AccountStatus, FleetStatus, SlotStatus
from acctsched.fleets.status.queries import read_counts
from acctsched.fleets.status.survey import Survey
from acctsched.fleets.stored import StoredFleet, find_fleet
from acctsched.fleets.syncing import Syncing

Result = TypeVar("Result")


class Fleet(Syncing):
    """Made by `scheduler.fleet`, or by `scheduler.get_fleet` for one that is only stored."""

    def __repr__(self) -> str:
        return f"<Fleet {self.name!r}>"

    def __call__(self, account: Any) -> Any:
        """Call the handler, as if it were not decorated."""
        if self._code is None:
            raise NotFound(f"The handler of fleet {self.name!r} is not in this process. Import it.")
        return self._code.handler(account)

    def __contains__(self, account_id: Any) -> bool:
        return self._on_account(account_id, _describe) is not None

    def describe(self, account_id: AccountId) -> AccountStatus:
        return self._on_member(account_id, _describe)

    def errors(self, cause: str | None = None) -> Iterator[AccountStatus]:
        """The accounts whose latest call failed; with the id of a cause, those that share it."""
        stored = self._stored()
        failing = accounts.failing_accounts(stored, _cause_number(cause)) if stored.is_saved else ()
        return (AccountStatus.of(stored, each) for each in failing)

    def parked(self, cause: str | None = None) -> Iterator[AccountStatus]:
        """The accounts that are parked; with the id of a cause, those that share it."""
        stored, number = self._stored(), _cause_number(cause)
        return (
            AccountStatus.of(stored, each)
            for each in (accounts.parked_in_order(stored) if stored.is_saved else ())
            if number is None or number == cause_of(each.parked or "")
        )

    def status(self) -> FleetStatus:
        runtime = self._runtime()
        store, queue = runtime.store, runtime.host.refresh_queue()
        # As stored, so that code at odds with it is reported rather than refused.
        for stored, counts in read_counts(store, [self.name]):
            return FleetStatus.of(stored, counts, queue)
        return FleetStatus.of_unsaved(self._stored(), store.now(), queue)

    def freshness(self) -> Freshness:
        return self._survey().freshness()[self.name]

    def history(self) -> list[Sample]:
        """Oldest first: each of the last 120 steps, and every five minutes for a day."""
        return self._survey().history()[self.name]

    def causes(self, *, exact: bool = False) -> list[Cause]:
        """Why accounts are failing or parked, the commonest first.

        Where over a thousand are parked, a sample stands for them, unless `exact` reads them all.
        """
        return self._survey().causes(exact=exact)[self.name]

    def stale(self, limit: int = 20) -> list[AccountStatus]:
        """Accounts with no success within the period plus a step, the oldest first."""
        return self._survey().stale(limit)[self.name]

    def running(self) -> list[RunningBatch]:
        return self._survey().running()[self.name]

    def retry(self, cause: str | None = None) -> int:
        """Make failing accounts due now, all or those of one cause. Returns how many."""
        number = _cause_number(cause)

        def retry_in(stored: StoredFleet) -> int:
            count = 0
            # Listed first, as those that succeed meanwhile would shift the rest.
            for keys in list(accounts.failing_keys(stored, number)):
                retried, wakeups = accounts.retry_accounts(stored, keys)
                self._runtime().wake(wakeups)
                count += retried
            return count

        return self._on_layout(retry_in, create=True)

    def unpark_all(self, cause: str | None = None) -> int:
        number = _cause_number(cause)

        def unpark_in(stored: StoredFleet) -> int:
            parked = accounts.parked_accounts(stored).items()
            keys = [key for key, why in parked if number is None or number == cause_of(why)]
            return accounts.park(stored, keys, None)

        return self._on_layout(unpark_in, create=True)

    def slots(self) -> list[SlotStatus]:
        """The slots that hold any account."""
        stored = self._stored()
        sizes, tick = stored.slot_sizes(), stored.store.tick
        return [
            SlotStatus(
                slot,
                sizes[slot],
                to_datetime(state.shared),
                to_datetime(state.turn * tick),
                to_datetime(state.open_turn * tick) if state.is_open else None,
            )
            for slot, state in zip(sizes, stored.slot_states(sizes), strict=True)
        ]

    def refresh_now(self, account_id: AccountId, force: bool = False) -> datetime | None:
        """Refresh an account at once, without moving its regular turn. Repeats are merged.

        Returns the time from which it can run: now, or the end of its fleet's hold or pause, or of
        its own RetryAfter, which `force` lifts. It is None while the account is parked, or the
        pause has no end.
        """
        ask = functools.partial(accounts.ask_refresh, force=force)
        can_run, wakeups = self._on_member(account_id, ask)
        self._runtime().wake(wakeups)
        return to_datetime(can_run)

    def park(self, account_id: AccountId, reason: str = "Parked by an operator.") -> None:
        """Leave an account out of every refresh until `unpark`."""
        self._on_member(
            account_id, lambda stored, key: accounts.park(stored, [key], safe_text(str(reason)))
        )

    def unpark(self, account_id: AccountId) -> None:
        self._on_member(account_id, lambda stored, key: accounts.park(stored, [key], None))

    def pause(
        self, reason: str = "Paused by an operator.", *, until: datetime | None = None
    ) -> None:
        """Start no call until `resume`, or `until`. Missed slots are then caught up."""
        ends = None if until is None else instant_ms(until, "until")
        self._stored(create=True).pause(reason=safe_text(str(reason)), ends=ends)

    def resume(self) -> None:
        self._stored(create=True).pause(reason=None)

    def delete(self) -> None:
        """Forget the fleet and all its accounts. If code still declares it, it comes back empty."""
        if stored := find_fleet(self._runtime().store, self.name):
            stored.delete()

    def _survey(self) -> Survey:
        return Survey(self._runtime().store, [self.name])

    def _on_account(
        self, account_id: Any, action: Callable[[StoredFleet, str], Result | None]
    ) -> Result | None:
        checked = self.check_id(account_id)
        return self._on_layout(
            lambda stored: action(stored, stored.key_of(checked)) if stored.is_saved else None
        )

    def _on_member(
        self, account_id: Any, action: Callable[[StoredFleet, str], Result | None]
    ) -> Result:
        if result := self._on_account(account_id, action):
            return result
        raise NotFound(f"Account {account_id!r} is not in fleet {self.name!r}. Add it first.")


def _cause_number(cause: str | None) -> int | None:
    try:
        return None if cause is None else int(cause, 16)
    except (TypeError, ValueError):
        raise InvalidInput(
            f"{cause!r} is not the id of a cause. `acctsched errors` lists them."
        ) from None


def _describe(stored: StoredFleet, key: str) -> AccountStatus | None:
    found = accounts.read_accounts(stored, [key])
    return AccountStatus.of(stored, found[0]) if found else None
