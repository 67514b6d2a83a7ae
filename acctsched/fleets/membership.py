"""A fleet's accounts, as a collection."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

from acctsched.errors import (
    AcctschedError,
    IncompatibleStore,
    InvalidInput,
    NotFound,
    StoreUnavailable,
)
from acctsched.fleets.declaring import declare_fleet
from acctsched.fleets.ids import AccountId, IdType, check_id, check_id_collection
from acctsched.fleets.members import move as moving
from acctsched.fleets.members import pages
from acctsched.fleets.members.edits import edit_members, member_ids
from acctsched.fleets.members.pages import Block
from acctsched.fleets.members.sorted_ids import Intake
from acctsched.fleets.members.sync import common_blocks
from acctsched.fleets.members.unicode_forms import other_forms, twins_among
from acctsched.fleets.status.balance import Balance
from acctsched.fleets.stored import StoredFleet, find_fleet, unsaved_fleet
from acctsched.runtime.host import FleetCode, Runtime, logger
from acctsched.storage.clients import address_of
from acctsched.storage.connection import FleetChanged

# Fewer ids say nothing about balance, and adding one must not read every slot.
_BALANCE_CHECK_FROM = 50
# How long an edit waits for a change of period. A web request may be behind one of few accounts.
_SHORT_WAIT, _LONG_WAIT = 10.0, 600.0
_FEW_ACCOUNTS = 1000

# Told how many ids have been applied so far.
Progress = Callable[[int], None]
Result = TypeVar("Result")


class Membership:
    def __init__(self, name: str, runtime: Callable[[], Runtime], code: FleetCode | None) -> None:
        self.name = name
        self._runtime = runtime
        self._code = code
        self._id_type = code.definition.ids if code else None

    @property
    def id_type(self) -> IdType:
        self._id_type = self._id_type or self._stored().id_type
        return self._id_type

    def check_id(self, account_id: Any) -> AccountId:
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

    def move(self, ids: Iterable[AccountId], to: "Membership") -> int:
        """Take accounts to another fleet with their history, and return how many were members."""
        check_id_collection(ids)
        if not isinstance(to, Membership) or to.name == self.name or to.id_type is not self.id_type:
            raise InvalidInput(
                f"to= must be another fleet with ids={self.id_type.__name__}, not {to!r}."
            )

        store, other = self._runtime().store, to._runtime().store
        if (address_of(store.client), store.root) != (address_of(other.client), other.root):
            raise InvalidInput(f"{to!r} is in another Redis or under another key prefix.")
        move = moving.Move()

        def move_some(some: list[Any], source: StoredFleet) -> None:
            move.take(source, to._stored(create=True), some)

        with Intake(self._stored(create=True), ids) as intake:
            in_order = self._ids_in(intake.blocks())
            while some := list(islice(in_order, moving.AT_ONCE)):
                self._on_layout(functools.partial(move_some, some), accounts=intake.count)
        _raise_bad_input(intake, move.moved, "moved")
        if move.stuck:
            raise AcctschedError(
                f"Accounts {sorted(move.stuck)[:10]} stay in fleet {self.name!r}, as their calls"
                f" have timed out and not ended. The other {move.moved:,} were moved. Run this"
                " again once `acctsched running` no longer lists them."
            )
        return move.moved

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
        stored = self._stored()
        return Balance.of(stored.slot_sizes().values(), stored.slots)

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
        """Run `action`, an edit of so many accounts, on the current layout. It waits out a copy."""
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
        with Intake(stored := self._stored(), ids) as intake:
            if intake.count:
                twins = self._twins_in_fleet(intake)
                self._warn_of_twins(intake, lambda: twins)
                changed = self._apply(
                    stored,
                    intake.blocks(),
                    progress,
                    removing=removing,
                    dry_run=dry_run,
                    accounts=intake.count,
                )
        _raise_bad_input(intake, 0 if dry_run else changed, "removed" if removing else "added")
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
                rest = Intake(stored, self._ids_in(chain(waiting.items(), blocks)))
                intakes.enter_context(rest)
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

        with contextlib.ExitStack() as intakes:
            return self._on_layout(go_on, create=not (removing or dry_run), accounts=accounts)

    def _ids_in(self, blocks: Iterable[Block]) -> Iterator[Any]:
        return chain.from_iterable(pages.to_ids(tokens, self.id_type) for _, tokens in blocks)

    def _members_among(self, stored: StoredFleet, ids: Iterable[Any]) -> list[Any]:
        with Intake(stored, ids) as intake:
            if intake.error:
                raise intake.error
            return list(self._ids_in(common_blocks(stored, intake.blocks(), intake.count)))

    def _twins_in_fleet(self, intake: Intake) -> list[str]:
        """The members that are the composed or decomposed form of an id in `intake`."""

        def look_up(stored: StoredFleet) -> list[str]:
            forms = map(other_forms, self._ids_in(intake.non_ascii()))
            return self._members_among(stored, chain.from_iterable(forms))

        if any(intake.non_ascii()) and len(self):
            return self._on_layout(look_up, accounts=intake.count)
        return []

    def _warn_of_twins(self, intake: Intake, members: Callable[[], Iterable[str]]) -> None:
        if self.id_type is int:
            return
        twins = twins_among(lambda: chain(self._ids_in(intake.non_ascii()), members()))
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


def _raise_bad_input(intake: Intake, changed: int, done: str) -> None:
    if isinstance(intake.error, InvalidInput):
        raise InvalidInput(
            f"{intake.error} {changed} {'was' if changed == 1 else 'were'} {done} before it;"
            " running this again is safe."
        )
    if intake.error:
        raise intake.error
