"""The Fleet class, through which users edit, read and control a fleet's accounts."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from acctsched.core.checks import check_choice
from acctsched.core.durations import Duration, instant_ms, to_datetime
from acctsched.core.lazy_code import check_runnable
from acctsched.core.listing import Listing, Query
from acctsched.core.secrets import describe_error, safe_text
from acctsched.errors import AcctschedError, InvalidInput, NotFound
from acctsched.fleets import stored_accounts
from acctsched.fleets.causes import cause_number, is_of_cause
from acctsched.fleets.definition import FleetCode
from acctsched.fleets.ids import AccountId, IdType, check_id, check_id_collection
from acctsched.fleets.lookup import FleetLookup
from acctsched.fleets.members.editor import Progress
from acctsched.fleets.members.edits import Edit, member_ids
from acctsched.fleets.members.membership import Added, Changes, Membership, OnRemove, Rescheduled
from acctsched.fleets.members.sync import note_source
from acctsched.fleets.refresh.wakeups import Wakeups, send_wakeups
from acctsched.fleets.schedules import GivenSchedule
from acctsched.fleets.status.accounts import AccountStatus, Cause
from acctsched.fleets.status.counts import read_counts
from acctsched.fleets.status.freshness import Freshness, Sample
from acctsched.fleets.status.listing import AccountList, ListedState
from acctsched.fleets.status.models import (
    Balance,
    FleetStatus,
    RunningBatch,
    ScheduleStatus,
    SlotStatus,
)
from acctsched.fleets.status.survey import Survey, read_cause
from acctsched.fleets.stored import StoredFleet, find_fleet
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import FleetChanged

if TYPE_CHECKING:
    from acctsched.fleets.aio import AsyncFleet

Source = TypeVar("Source", bound=Callable[[], Iterable[Any]])
# This declares the job that runs a source. It takes the fleet's name, interval, timeout and body.
DeclareSource = Callable[[str, Duration, Duration | None, Callable[[], Any]], None]
# Where accounts are added, an id may come with its schedule.
Listed = AccountId | tuple[AccountId, GivenSchedule]
Result = TypeVar("Result")


class Fleet:
    """A named set of account ids, with one handler and a schedule.

    `scheduler.fleet` makes one, and `scheduler.get_fleet` finds one that is only stored.
    """

    def __init__(
        self,
        name: str,
        runtime: Callable[[], Runtime],
        code: FleetCode | None,
        declare_source: DeclareSource | None = None,
    ) -> None:
        self.name = name
        self._runtime = runtime
        self._code = code
        self._lookup = FleetLookup(name, runtime, code.definition if code else None)
        self._members = Membership(self._lookup, self._wake_for_first_runs)
        self._declare_source = declare_source
        self._source: Callable[[], Iterable[Any]] | None = None

    @property
    def aio(self) -> "AsyncFleet":
        """The methods that use Redis, for async code to await."""
        from acctsched.fleets.aio import AsyncFleet  # That module is built from this class.

        return AsyncFleet(self)

    @property
    def id_type(self) -> IdType:
        """The type of its ids: int or str."""
        return self._lookup.id_type

    def check_id(self, account_id: Any) -> AccountId:
        """Return an id as a plain int or str. Raise InvalidInput if it does not fit the fleet."""
        return check_id(account_id, self.id_type)

    def add(
        self, ids: Iterable[Listed], *, dry_run: bool = False, progress: Progress | None = None
    ) -> Added:
        """Add accounts, and return how many were new. A pair also sets a member's schedule."""
        return self._members.add(ids, progress, dry_run=dry_run)

    def remove(
        self, ids: Iterable[AccountId], *, dry_run: bool = False, progress: Progress | None = None
    ) -> int:
        """Remove accounts with their history, and return how many were members."""
        return self._members.edit(ids, Edit("remove", dry_run=dry_run), progress)

    def reset(
        self, ids: Iterable[AccountId], *, dry_run: bool = False, progress: Progress | None = None
    ) -> int:
        """Drop accounts' history and cursors, but not their parks or schedules. Return how many."""
        return self._members.edit(ids, Edit("reset", dry_run=dry_run), progress)

    def reschedule(
        self,
        ids: Iterable[AccountId],
        schedule: GivenSchedule,
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Rescheduled:
        """Give members a schedule, or with None the fleet's. Return how many it changed."""
        check_id_collection(ids)
        return self._members.reschedule(zip(ids, repeat(schedule)), progress, dry_run=dry_run)

    def schedules(self) -> list[ScheduleStatus]:
        """The fleet's own schedule, and then those that accounts have, the commonest first."""
        return ScheduleStatus.all_of(self._lookup.stored())

    def move(self, ids: Iterable[AccountId], to: "Fleet") -> int:
        """Take accounts to another fleet with their history, and return how many were members."""
        check_id_collection(ids)
        if not isinstance(to, Fleet) or to.name == self.name or to.id_type is not self.id_type:
            raise InvalidInput(
                f"to= must be another fleet with ids={self.id_type.__name__}, not {to!r}."
            )
        if not self._runtime().store.shares_data_with(to._runtime().store):
            raise InvalidInput(f"{to!r} is in another Redis or under another key prefix.")
        return self._members.move(ids, to._lookup)

    def members_among(self, ids: Iterable[AccountId]) -> list[AccountId]:
        """Those of `ids` that are in the fleet, each once."""
        check_id_collection(ids)
        return self._members.among(self._lookup.stored(), ids)

    def __len__(self) -> int:
        return self._lookup.stored().number("accounts")

    def __bool__(self) -> bool:
        # Without this, `if fleet:` would ask Redis for the length.
        return True

    def __iter__(self) -> Iterator[AccountId]:
        stored = self._lookup.stored()
        return member_ids(stored) if stored.is_saved else iter(())

    def balance(self) -> Balance:
        """Return how evenly the accounts on its own schedule fill its slots."""
        stored = self._lookup.stored()
        return Balance.of(stored.home_slot_sizes().values(), stored.slots)

    def sync(
        self,
        ids: Iterable[Listed],
        force: bool = False,
        *,
        dry_run: bool = False,
        on_remove: OnRemove | None = None,
    ) -> Changes:
        """Make the fleet equal to these ids or pairs, in any order. It reads all of them first."""
        check_id_collection(ids)
        return self._members.sync(lambda: ids, force, dry_run, on_remove)

    def source(
        self, every: Duration = "1h", *, timeout: Duration | None = None
    ) -> Callable[[Source], Source]:
        """Sync with what the function returns: `every` so often, and at once in an empty Redis."""

        def declare(function: Source) -> Source:
            if self._declare_source is None or self._source:
                raise InvalidInput(f"Fleet {self.name!r} takes one source, beside its handler.")
            subject = f"The source of fleet {self.name!r}"
            check_runnable(function, subject, may_await=False, may_yield=True)
            self._declare_source(self.name, every, timeout, self._run_source)
            self._source = function
            return function

        return declare

    def sync_from_source(
        self, force: bool = False, *, dry_run: bool = False, on_remove: OnRemove | None = None
    ) -> Changes:
        """Run the fleet's source now, in this process."""
        if self._source is None:
            raise NotFound(
                f"No source of fleet {self.name!r} is declared here. Give the ids, or import the"
                " module that declares it (on the command line: -I MODULE)."
            )
        changes = self._members.sync(self._source, force, dry_run, on_remove)
        if not dry_run:
            note_source(self._lookup.stored(), error=None)
        return changes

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
        """Return one account's state. Raise NotFound if it is not a member."""
        return self._on_member(account_id, _describe)

    def describe_many(self, ids: Iterable[AccountId]) -> dict[AccountId, AccountStatus]:
        """Return the state of those of `ids` that are members, by id and in the order given."""
        check_id_collection(ids)
        wanted = list(dict.fromkeys(map(self.check_id, ids)))

        def describe_in(stored: StoredFleet) -> dict[AccountId, AccountStatus]:
            found = stored_accounts.read_accounts(stored, list(map(stored.key_of, wanted)))
            statuses = (AccountStatus.of(stored, each) for each in found)
            return {status.id: status for status in statuses}

        return self._lookup.on_last_layout(describe_in) or {}

    def errors(self, cause: str | None = None) -> Iterator[AccountStatus]:
        """The accounts whose latest call failed; with the id of a cause, those that share it."""
        stored = self._lookup.stored()
        failing = (
            stored_accounts.failing_accounts(stored, cause_number(cause)) if stored.is_saved else ()
        )
        return (AccountStatus.of(stored, each) for each in failing)

    def parked(self, cause: str | None = None) -> Iterator[AccountStatus]:
        """The accounts that are parked; with the id of a cause, those that share it."""
        stored, number = self._lookup.stored(), cause_number(cause)
        return (
            AccountStatus.of(stored, each)
            for each in (stored_accounts.parked_in_order(stored) if stored.is_saved else ())
            if is_of_cause(each.parked or "", number)
        )

    def list_accounts(
        self,
        state: ListedState,
        cause: str | None = None,
        text: str = "",
        after: str | None = None,
        limit: int = 50,
    ) -> Listing[AccountStatus]:
        """Return a page of the failing, parked or stale accounts, in a bounded time.

        `text` is looked for in ids and errors, in any case. `after` is the last page's `next`.
        """
        check_choice(state, "state", *get_args(ListedState))
        number = cause_number(cause)
        while True:
            # This reads what is stored, so that code that disagrees hides nothing.
            stored = find_fleet(self._runtime().store, self.name) or self._lookup.stored()
            query = Query([stored.fields.get("space"), state, number], text, after, limit)
            if not stored.is_saved:
                return Listing([], None, 0)
            with contextlib.suppress(FleetChanged):
                return AccountList(stored, state, number, query).page(text)

    def status(self) -> FleetStatus:
        """Return its counts, its lag, and what holds its work back."""
        runtime = self._runtime()
        store, queue = runtime.store, runtime.host.refresh_queue()
        # This reads what is stored, so that code that disagrees is reported rather than refused.
        for stored, counts in read_counts(store, [self.name]):
            return FleetStatus.of(stored, counts, queue)
        return FleetStatus.of_unsaved(self._lookup.stored(), store.now(), queue)

    def freshness(self) -> Freshness:
        """Return how many accounts are fresh and stale, and how old their data is."""
        return self._survey().freshness()[self.name]

    def history(self) -> list[Sample]:
        """Return samples, oldest first: of the last 120 steps, and every five minutes of a day."""
        return self._survey().history()[self.name]

    def causes(self, *, exact: bool = False) -> list[Cause]:
        """Why accounts are failing or parked, the commonest first.

        Where over a thousand are parked, a sample stands for them, unless `exact` reads them all.
        """
        return self._survey().causes(exact=exact)[self.name]

    def find_cause(self, id: str) -> Cause:
        """Return the cause with this id. Raise NotFound if no account has it now."""
        number = cause_number(id)
        if number is not None and (found := read_cause(self._runtime().store, self.name, number)):
            return found
        raise NotFound(f"{self.name} has no cause {id!r}. `acctsched errors` lists them.")

    def stale(self, limit: int = 20) -> list[AccountStatus]:
        """Accounts whose own turn, plus a step, has passed with no success, the oldest first."""
        return self._survey().stale(limit)[self.name]

    def running(self) -> list[RunningBatch]:
        """Return the batches that workers have under a lease."""
        return self._survey().running()[self.name]

    def retry(self, cause: str | None = None, *, dry_run: bool = False) -> int:
        """Make failing accounts due now, all or those of one cause. Return how many."""
        number = cause_number(cause)

        def retry_in(stored: StoredFleet) -> int:
            count = 0
            # The keys are listed first, as accounts that succeed meanwhile would shift the rest.
            for keys in list(
                stored_accounts.failing_keys(stored, number) if stored.is_saved else ()
            ):
                retried, wakeups = stored_accounts.retry_accounts(stored, keys, dry_run=dry_run)
                if wakeups:
                    send_wakeups(self._runtime(), wakeups)
                count += retried
            return count

        return self._lookup.on_layout(retry_in, create=not dry_run)

    def unpark_all(self, cause: str | None = None) -> int:
        """Unpark every account, or those of one cause. Return how many."""
        number = cause_number(cause)

        def unpark_in(stored: StoredFleet) -> int:
            parked = stored_accounts.parked_accounts(stored).items()
            keys = [key for key, why in parked if is_of_cause(why, number)]
            return stored_accounts.unpark(stored, keys)

        return self._lookup.on_layout(unpark_in, create=True)

    def slots(self) -> list[SlotStatus]:
        """The slots of its own schedule that hold any account."""
        return SlotStatus.all_of(self._lookup.stored())

    def refresh_now(self, account_id: AccountId, force: bool = False) -> datetime | None:
        """Refresh an account at once, without moving its regular turn. Repeats are merged.

        Returns the time from which it can run: now, or the end of its fleet's hold or pause, or of
        its own RetryAfter, which `force` lifts. It is None while the account is parked, or the
        pause has no end.
        """
        ask = functools.partial(stored_accounts.request_refresh, force=force)
        can_run, wakeups = self._on_member(account_id, ask)
        send_wakeups(self._runtime(), wakeups)
        return to_datetime(can_run)

    def refresh_all(self) -> None:
        """Call every account that is not parked once more, behind the regular work.

        `status().refresh_all` has its progress. Asking again begins it again.
        """
        reply = self._lookup.on_layout(lambda stored: stored.run("fleets/refresh_all"), create=True)
        send_wakeups(self._runtime(), Wakeups.load(self.name, reply))

    def park(self, account_id: AccountId, reason: str = "Parked by an operator.") -> None:
        """Leave an account out of every refresh until `unpark`."""
        park = functools.partial(stored_accounts.park, reason=safe_text(str(reason)))
        self._runtime().send_alarm(self._on_member(account_id, park).alarm)

    def unpark(self, account_id: AccountId) -> None:
        """Let a parked account be refreshed again, from its next turn."""
        self._on_member(account_id, lambda stored, key: stored_accounts.unpark(stored, [key]))

    def pause(
        self, reason: str = "Paused by an operator.", *, until: datetime | None = None
    ) -> None:
        """Start no call until `resume`, or `until`. Missed slots are then caught up."""
        ends = None if until is None else instant_ms(until, "until")
        self._lookup.stored(create=True).pause(reason=safe_text(str(reason)), ends=ends)

    def resume(self) -> None:
        """End a pause, and any hold from a handler's RetryAfter."""
        self._lookup.stored(create=True).pause(reason=None)

    def delete(self) -> None:
        """Forget the fleet and all its accounts. If code still declares it, it comes back empty."""
        if stored := find_fleet(self._runtime().store, self.name):
            stored.delete()

    def _run_source(self) -> dict[str, int]:
        try:
            return vars(self.sync_from_source())
        except BaseException as error:
            with contextlib.suppress(AcctschedError):
                note_source(self._lookup.stored(), error=describe_error(error))
            raise

    def _wake_for_first_runs(self) -> None:
        with contextlib.suppress(FleetChanged):  # It has been deleted.
            if reply := self._runtime().store.run("fleets/wake_for_first_runs", fleet=self.name):
                send_wakeups(self._runtime(), Wakeups.load(self.name, reply))

    def _survey(self) -> Survey:
        return Survey(self._runtime().store, [self.name])

    def _on_account(
        self, account_id: Any, action: Callable[[StoredFleet, str], Result | None]
    ) -> Result | None:
        checked = self.check_id(account_id)
        return self._lookup.on_last_layout(lambda stored: action(stored, stored.key_of(checked)))

    def _on_member(
        self, account_id: Any, action: Callable[[StoredFleet, str], Result | None]
    ) -> Result:
        if result := self._on_account(account_id, action):
            return result
        raise NotFound(f"Account {account_id!r} is not in fleet {self.name!r}. Add it first.")


def _describe(stored: StoredFleet, key: str) -> AccountStatus | None:
    found = stored_accounts.read_accounts(stored, [key])
    return AccountStatus.of(stored, found[0]) if found else None
