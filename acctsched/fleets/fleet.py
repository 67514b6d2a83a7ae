"""The Fleet class, through which users edit, read and control a fleet's accounts."""

import contextlib
import functools
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Any, TypeVar

from acctsched.core.durations import Duration, instant_ms, to_datetime
from acctsched.core.lazy_code import check_runnable
from acctsched.core.secrets import describe_error, safe_text
from acctsched.errors import (
    AcctschedError,
    IncompatibleStore,
    InvalidInput,
    NotFound,
    StoreUnavailable,
)
from acctsched.fleets import stored_accounts
from acctsched.fleets.definition import FleetCode
from acctsched.fleets.ids import AccountId, IdType, check_id, check_id_collection
from acctsched.fleets.members import move, pages
from acctsched.fleets.members.edits import edit_members, member_ids
from acctsched.fleets.members.pages import Block
from acctsched.fleets.members.removals import check_removal
from acctsched.fleets.members.sorted_ids import SortedIds
from acctsched.fleets.members.sync import common_blocks, differences, lease_sync, note_source
from acctsched.fleets.members.token_spool import TokenSpool
from acctsched.fleets.members.unicode_forms import other_forms, twins_among
from acctsched.fleets.records import cause_of
from acctsched.fleets.refresh.wakeups import send_wakeups
from acctsched.fleets.status.models import (
    AccountStatus,
    Balance,
    Cause,
    FleetStatus,
    Freshness,
    RunningBatch,
    Sample,
    SlotStatus,
)
from acctsched.fleets.status.survey import Survey, read_counts
from acctsched.fleets.stored import StoredFleet, declare_fleet, find_fleet, unsaved_fleet
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import kept_lease
from acctsched.runtime.outbox import logger
from acctsched.storage.clients import address_of
from acctsched.storage.connection import FleetChanged

# Fewer ids say nothing about balance, and adding one must not read every slot.
_BALANCE_CHECK_FROM = 50
# An edit waits this long for a copy. A small edit gives up sooner, as a web request may be waiting.
_SHORT_WAIT, _LONG_WAIT = 10.0, 600.0
_FEW_ACCOUNTS = 1000

# A progress callback is told how many ids have been applied so far.
Progress = Callable[[int], None]
Result = TypeVar("Result")


Source = TypeVar("Source", bound=Callable[[], Iterable[Any]])
# This declares the job that runs a source. It takes the fleet's name, interval, timeout and body.
DeclareSource = Callable[[str, Duration, Duration | None, Callable[[], Any]], None]
# This callback is given the accounts that a sync will remove, before any is removed.
OnRemove = Callable[[Iterator[AccountId]], object]


class Changes(int):
    """How many accounts a sync changed. It also has the counts `added`, `removed` and `kept`."""

    added: int
    removed: int
    kept: int

    def __new__(cls, added: int, removed: int, kept: int) -> "Changes":
        changes = super().__new__(cls, added + removed)
        changes.added, changes.removed, changes.kept = added, removed, kept
        return changes

    def __getnewargs__(self) -> tuple[int, int, int]:  # type: ignore[override]
        return self.added, self.removed, self.kept


class Fleet:
    """A named set of account ids, with one handler and a period.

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
        self._id_type = code.definition.ids if code else None
        self._declare_source = declare_source
        self._source: Callable[[], Iterable[Any]] | None = None

    @property
    def id_type(self) -> IdType:
        """The type of its ids: int or str."""
        self._id_type = self._id_type or self._stored().id_type
        return self._id_type

    def check_id(self, account_id: Any) -> AccountId:
        """Return an id as a plain int or str. Raise InvalidInput if it does not fit the fleet."""
        return check_id(account_id, self.id_type)

    def add(
        self, ids: Iterable[AccountId], *, dry_run: bool = False, progress: Progress | None = None
    ) -> int:
        """Add accounts, and return how many were new. Each waits for its slot."""
        added = self._edit(ids, progress, removing=False, dry_run=dry_run)
        self._warn_if_uneven(0 if dry_run else added)
        return added

    def remove(
        self, ids: Iterable[AccountId], *, dry_run: bool = False, progress: Progress | None = None
    ) -> int:
        """Remove accounts with their history, and return how many were members."""
        return self._edit(ids, progress, removing=True, dry_run=dry_run)

    def move(self, ids: Iterable[AccountId], to: "Fleet") -> int:
        """Take accounts to another fleet with their history, and return how many were members."""
        check_id_collection(ids)
        if not isinstance(to, Fleet) or to.name == self.name or to.id_type is not self.id_type:
            raise InvalidInput(
                f"to= must be another fleet with ids={self.id_type.__name__}, not {to!r}."
            )

        store, other = self._runtime().store, to._runtime().store
        if (address_of(store.client), store.root) != (address_of(other.client), other.root):
            raise InvalidInput(f"{to!r} is in another Redis or under another key prefix.")
        moving = move.Move()

        def move_some(some: list[Any], source: StoredFleet) -> None:
            moving.take(source, to._stored(create=True), some)

        with SortedIds(self._stored(create=True), ids) as sorted_ids:
            in_order = self._ids_in(sorted_ids.blocks())
            while some := list(islice(in_order, move.AT_ONCE)):
                self._on_layout(functools.partial(move_some, some), accounts=sorted_ids.count)
        _raise_bad_input(sorted_ids, moving.moved, "moved")
        if moving.stuck:
            raise AcctschedError(
                f"Accounts {sorted(moving.stuck)[:10]} stay in fleet {self.name!r}, as their calls"
                f" have timed out and not ended. The other {moving.moved:,} were moved. Run this"
                " again once `acctsched running` no longer lists them."
            )
        return moving.moved

    def members_among(self, ids: Iterable[AccountId]) -> list[AccountId]:
        """Those of `ids` that are in the fleet, each once."""
        check_id_collection(ids)
        return self._members_among(self._stored(), ids)

    def __len__(self) -> int:
        return self._stored().number("accounts")

    def __bool__(self) -> bool:
        # Without this, `if fleet:` would ask Redis for the length.
        return True

    def __iter__(self) -> Iterator[AccountId]:
        stored = self._stored()
        return member_ids(stored) if stored.is_saved else iter(())

    def balance(self) -> Balance:
        """Return how evenly its accounts fill its slots."""
        stored = self._stored()
        return Balance.of(stored.slot_sizes().values(), stored.slots)

    def sync(
        self,
        ids: Iterable[AccountId],
        force: bool = False,
        *,
        dry_run: bool = False,
        on_remove: OnRemove | None = None,
    ) -> Changes:
        """Make membership equal to `ids`, in any order. Nothing changes until all are read."""
        check_id_collection(ids)
        return self._sync(lambda: ids, force, dry_run, on_remove)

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
        changes = self._sync(self._source, force, dry_run, on_remove)
        if not dry_run:
            note_source(self._stored(), error=None)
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

    def errors(self, cause: str | None = None) -> Iterator[AccountStatus]:
        """The accounts whose latest call failed; with the id of a cause, those that share it."""
        stored = self._stored()
        failing = (
            stored_accounts.failing_accounts(stored, _cause_number(cause))
            if stored.is_saved
            else ()
        )
        return (AccountStatus.of(stored, each) for each in failing)

    def parked(self, cause: str | None = None) -> Iterator[AccountStatus]:
        """The accounts that are parked; with the id of a cause, those that share it."""
        stored, number = self._stored(), _cause_number(cause)
        return (
            AccountStatus.of(stored, each)
            for each in (stored_accounts.parked_in_order(stored) if stored.is_saved else ())
            if number is None or number == cause_of(each.parked or "")
        )

    def status(self) -> FleetStatus:
        """Return its counts, its lag, and what holds its work back."""
        runtime = self._runtime()
        store, queue = runtime.store, runtime.host.refresh_queue()
        # This reads what is stored, so that code that disagrees is reported rather than refused.
        for stored, counts in read_counts(store, [self.name]):
            return FleetStatus.of(stored, counts, queue)
        return FleetStatus.of_unsaved(self._stored(), store.now(), queue)

    def freshness(self) -> Freshness:
        """Return how many accounts are fresh and stale, and how old their data is."""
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
        """Return the batches that workers have under a lease."""
        return self._survey().running()[self.name]

    def retry(self, cause: str | None = None, *, dry_run: bool = False) -> int:
        """Make failing accounts due now, all or those of one cause. Return how many."""
        number = _cause_number(cause)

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

        return self._on_layout(retry_in, create=not dry_run)

    def unpark_all(self, cause: str | None = None) -> int:
        """Unpark every account, or those of one cause. Return how many."""
        number = _cause_number(cause)

        def unpark_in(stored: StoredFleet) -> int:
            parked = stored_accounts.parked_accounts(stored).items()
            keys = [key for key, why in parked if number is None or number == cause_of(why)]
            return stored_accounts.park(stored, keys, None)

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
        ask = functools.partial(stored_accounts.request_refresh, force=force)
        can_run, wakeups = self._on_member(account_id, ask)
        send_wakeups(self._runtime(), wakeups)
        return to_datetime(can_run)

    def park(self, account_id: AccountId, reason: str = "Parked by an operator.") -> None:
        """Leave an account out of every refresh until `unpark`."""
        self._on_member(
            account_id,
            lambda stored, key: stored_accounts.park(stored, [key], safe_text(str(reason))),
        )

    def unpark(self, account_id: AccountId) -> None:
        """Let a parked account be refreshed again, from its next turn."""
        self._on_member(account_id, lambda stored, key: stored_accounts.park(stored, [key], None))

    def pause(
        self, reason: str = "Paused by an operator.", *, until: datetime | None = None
    ) -> None:
        """Start no call until `resume`, or `until`. Missed slots are then caught up."""
        ends = None if until is None else instant_ms(until, "until")
        self._stored(create=True).pause(reason=safe_text(str(reason)), ends=ends)

    def resume(self) -> None:
        """End a pause, and any hold from a handler's RetryAfter."""
        self._stored(create=True).pause(reason=None)

    def delete(self) -> None:
        """Forget the fleet and all its accounts. If code still declares it, it comes back empty."""
        if stored := find_fleet(self._runtime().store, self.name):
            stored.delete()

    def _stored(self, *, create: bool = False) -> StoredFleet:
        store, code = self._runtime().store, self._code
        stored = find_fleet(store, self.name)
        if code is None:
            if stored is None:
                raise NotFound(f"Fleet {self.name!r} is no longer stored.")
            return stored
        if stored is None and create:
            declare_fleet(store, code.definition, overwrite=False)
            return self._stored()
        if stored and stored.id_type is not code.definition.ids:
            raise IncompatibleStore(
                f"Fleet {self.name!r} is stored with ids={stored.id_type.__name__}, but declared"
                f" with ids={code.definition.ids.__name__}. Change that back, or use a new name."
            )
        return stored or unsaved_fleet(store, code.definition)

    def _on_layout(
        self, action: Callable[[StoredFleet], Result], *, create: bool = False, accounts: float = 1
    ) -> Result:
        """Run `action` on the stored fleet, and again if a copy gets in its way.

        The more `accounts` it edits, the longer it may wait for the copy.
        """
        patience = _SHORT_WAIT if accounts <= _FEW_ACCOUNTS else _LONG_WAIT
        deadline = None
        while True:
            try:
                return action(self._stored(create=create))
            except FleetChanged:
                deadline = deadline or time.monotonic() + patience
                if time.monotonic() > deadline:
                    raise StoreUnavailable(
                        f"Fleet {self.name!r} has taken no edit for {patience:g} s, as it is being"
                        " copied to a new period or restored. Running this again is safe."
                    ) from None
                time.sleep(0.05)

    def _edit(
        self, ids: Iterable[AccountId], progress: Progress | None, *, removing: bool, dry_run: bool
    ) -> int:
        check_id_collection(ids)
        changed = 0
        with SortedIds(stored := self._stored(), ids) as sorted_ids:
            if sorted_ids.count:
                twins = self._twins_in_fleet(sorted_ids)
                self._warn_of_twins(sorted_ids, lambda: twins)
                changed = self._apply(
                    stored,
                    sorted_ids.blocks(),
                    progress,
                    removing=removing,
                    dry_run=dry_run,
                    accounts=sorted_ids.count,
                )
        _raise_bad_input(sorted_ids, 0 if dry_run else changed, "removed" if removing else "added")
        return changed

    def _apply(
        self,
        sorted_for: StoredFleet,
        blocks: Iterator[Block],
        progress: Progress | None = None,
        *,
        removing: bool,
        dry_run: bool = False,
        sync: str | None = None,
        accounts: float = math.inf,
    ) -> int:
        """Add or remove `blocks`. If the layout changes, what is left is sorted for the new one."""
        waiting: dict[int, list[str]] = {}
        done = changed = 0

        def go_on(stored: StoredFleet) -> int:
            nonlocal sorted_for, blocks, waiting, done, changed
            if (stored.slots, stored.placement) != (sorted_for.slots, sorted_for.placement):
                rest = SortedIds(stored, self._ids_in(chain(waiting.items(), blocks)))
                opened.enter_context(rest)
                if rest.error:
                    raise rest.error
                sorted_for, blocks, waiting = stored, rest.blocks(), {}
            for covered, count in edit_members(
                stored, blocks, waiting, removing=removing, dry_run=dry_run, sync=sync
            ):
                done, changed = done + covered, changed + count
                if progress:
                    progress(done)
            return changed

        with contextlib.ExitStack() as opened:
            return self._on_layout(go_on, create=not (removing or dry_run), accounts=accounts)

    def _ids_in(self, blocks: Iterable[Block]) -> Iterator[Any]:
        return chain.from_iterable(pages.to_ids(tokens, self.id_type) for _, tokens in blocks)

    def _members_among(self, stored: StoredFleet, ids: Iterable[Any]) -> list[Any]:
        with SortedIds(stored, ids) as sorted_ids:
            if sorted_ids.error:
                raise sorted_ids.error
            return list(self._ids_in(common_blocks(stored, sorted_ids.blocks(), sorted_ids.count)))

    def _twins_in_fleet(self, sorted_ids: SortedIds) -> list[str]:
        """The members that are the composed or decomposed form of an id in `sorted_ids`."""

        def look_up(stored: StoredFleet) -> list[str]:
            forms = map(other_forms, self._ids_in(sorted_ids.non_ascii()))
            return self._members_among(stored, chain.from_iterable(forms))

        if any(sorted_ids.non_ascii()) and len(self):
            return self._on_layout(look_up, accounts=sorted_ids.count)
        return []

    def _warn_of_twins(self, sorted_ids: SortedIds, members: Callable[[], Iterable[str]]) -> None:
        if self.id_type is int:
            return
        twins = twins_among(lambda: chain(self._ids_in(sorted_ids.non_ascii()), members()))
        if pairs := set(twins):
            logger.warning(
                "The ids %a and %a look the same but differ in Unicode form, so fleet %r takes them"
                " for two accounts, each with its own history (such pairs: %d). Give every id in"
                " one form, such as NFC.",
                *(*min(pairs), self.name, len(pairs)),
            )

    def _warn_if_uneven(self, added: int) -> None:
        if added < _BALANCE_CHECK_FROM or self._stored().placement != "modulo":
            return
        if (balance := self.balance()).uneven:
            logger.warning(
                "The ids of fleet %r are uneven: they fill %d of its %d slots, and the fullest"
                ' holds %d of %d accounts. Declare it with placement="hash" to spread them.',
                *(self.name, balance.filled, balance.slots, balance.largest, balance.accounts),
            )

    def _run_source(self) -> dict[str, int]:
        try:
            return vars(self.sync_from_source())
        except BaseException as error:
            with contextlib.suppress(AcctschedError):
                note_source(self._stored(), error=describe_error(error))
            raise

    def _sync(
        self,
        read: Callable[[], Iterable[Any]],
        force: bool,
        dry_run: bool,
        on_remove: OnRemove | None,
    ) -> Changes:
        # The lease comes before the read, so that no later add is undone by what the read missed.
        with (
            contextlib.nullcontext("") if dry_run else self._sync_lease() as holder,
            TokenSpool() as new,
            TokenSpool() as gone,
        ):
            check_id_collection(ids := read())
            with SortedIds(stored := self._stored(), ids) as sorted_ids:
                if isinstance(sorted_ids.error, InvalidInput):
                    raise InvalidInput(f"{sorted_ids.error} Nothing was changed.")
                if sorted_ids.error:
                    raise sorted_ids.error
                members = len(self)
                for slot, to_add, to_remove in differences(stored, sorted_ids.blocks()):
                    new.put(to_add, slot)
                    gone.put(to_remove, slot)
                self._warn_of_twins(sorted_ids, lambda: self._ids_in(gone.blocks()))
            if not force:
                # Accounts that were added during the sync are missing from the list too, but will
                # stay.
                staying = self._stored().count_touched(gone.blocks())
                check_removal(gone.count - staying, members - staying, self.name, "sync")
            if on_remove:
                on_remove(self._ids_in(gone.blocks()))
            added, removed = new.count, gone.count
            if not dry_run:
                added = self._apply(stored, new.blocks(), removing=False, sync=holder)
                removed = self._apply(stored, gone.blocks(), removing=True, sync=holder)
                self._warn_if_uneven(added)
        return Changes(added, removed, max(0, members - removed))

    @contextlib.contextmanager
    def _sync_lease(self) -> Iterator[str]:
        stored, holder = self._stored(create=True), secrets.token_hex(8)
        if not lease_sync(stored, holder, "begin"):
            raise AcctschedError(
                f"Another sync of fleet {self.name!r} is running. Try again after it."
            )
        try:
            with kept_lease(stored.store.lease, lambda: lease_sync(stored, holder, "renew")):
                yield holder
        finally:
            with contextlib.suppress(AcctschedError):  # the lease then runs out
                lease_sync(stored, holder, "end")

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


def _raise_bad_input(sorted_ids: SortedIds, changed: int, done: str) -> None:
    if isinstance(sorted_ids.error, InvalidInput):
        raise InvalidInput(
            f"{sorted_ids.error} {changed} {'was' if changed == 1 else 'were'} {done} before it;"
            " running this again is safe."
        )
    if sorted_ids.error:
        raise sorted_ids.error


def _cause_number(cause: str | None) -> int | None:
    try:
        return None if cause is None else int(cause, 16)
    except (TypeError, ValueError):
        raise InvalidInput(
            f"{cause!r} is not the id of a cause. `acctsched errors` lists them."
        ) from None


def _describe(stored: StoredFleet, key: str) -> AccountStatus | None:
    found = stored_accounts.read_accounts(stored, [key])
    return AccountStatus.of(stored, found[0]) if found else None
