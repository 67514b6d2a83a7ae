"""Runs an add, a removal, a move or a sync from a user's ids to its end."""

import contextlib
import functools
import math
import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from acctsched.errors import AcctschedError, InvalidInput
from acctsched.fleets.ids import AccountId, check_id_collection
from acctsched.fleets.lookup import FleetLookup
from acctsched.fleets.members import move, pages
from acctsched.fleets.members.edits import edit_members
from acctsched.fleets.members.pages import Block
from acctsched.fleets.members.removals import check_removal
from acctsched.fleets.members.sorted_ids import SortedIds
from acctsched.fleets.members.sync import common_blocks, differences, lease_sync
from acctsched.fleets.members.token_spool import TokenSpool
from acctsched.fleets.members.unicode_forms import other_forms, twins_among
from acctsched.fleets.status.models import Balance
from acctsched.fleets.stored import StoredFleet
from acctsched.runtime.lease import kept_lease
from acctsched.runtime.outbox import logger

# Fewer ids say nothing about balance, and adding one must not read every slot.
_BALANCE_CHECK_FROM = 50
# So few ids are sorted at once, and the fleet need not be read again to notice a sync's start.
_FEW_IDS = 100

# A progress callback is told how many ids have been applied so far.
Progress = Callable[[int], None]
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


class Membership:
    """Adds, removes, moves and syncs a fleet's accounts, as the methods of Fleet describe."""

    def __init__(self, fleet: FleetLookup) -> None:
        self._fleet, self._name = fleet, fleet.name

    def edit(
        self, ids: Iterable[AccountId], progress: Progress | None, *, removing: bool, dry_run: bool
    ) -> int:
        check_id_collection(ids)
        changed = 0
        with SortedIds(stored := self._fleet.stored(), ids) as sorted_ids:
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
                    was_just_read=isinstance(ids, list | tuple | set) and len(ids) <= _FEW_IDS,
                )
        _raise_bad_input(sorted_ids, 0 if dry_run else changed, "removed" if removing else "added")
        self._warn_if_uneven(0 if removing or dry_run else changed)
        return changed

    def move(self, ids: Iterable[AccountId], to: FleetLookup) -> int:
        moving = move.Move()

        def move_some(some: list[Any], source: StoredFleet) -> None:
            moving.take(source, to.stored(create=True), some)

        with SortedIds(self._fleet.stored(create=True), ids) as sorted_ids:
            in_order = self._ids_in(sorted_ids.blocks())
            while some := list(islice(in_order, move.AT_ONCE)):
                self._fleet.on_layout(functools.partial(move_some, some), accounts=sorted_ids.count)
        _raise_bad_input(sorted_ids, moving.moved, "moved")
        if moving.stuck:
            raise AcctschedError(
                f"Accounts {sorted(moving.stuck)[:10]} stay in fleet {self._name!r}, as their calls"
                f" have timed out and not ended. The other {moving.moved:,} were moved. Run this"
                " again once `acctsched running` no longer lists them."
            )
        return moving.moved

    def sync(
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
            with SortedIds(stored := self._fleet.stored(), ids) as sorted_ids:
                if isinstance(sorted_ids.error, InvalidInput):
                    raise InvalidInput(f"{sorted_ids.error} Nothing was changed.")
                if sorted_ids.error:
                    raise sorted_ids.error
                members = self._fleet.stored().number("accounts")
                for slot, to_add, to_remove in differences(stored, sorted_ids.blocks()):
                    new.put(to_add, slot)
                    gone.put(to_remove, slot)
                self._warn_of_twins(sorted_ids, lambda: self._ids_in(gone.blocks()))
            if not force:
                # Accounts that were added during the sync are missing from the list too, but will
                # stay.
                staying = self._fleet.stored().count_touched(gone.blocks())
                check_removal(gone.count - staying, members - staying, self._name, "sync")
            if on_remove:
                on_remove(self._ids_in(gone.blocks()))
            added, removed = new.count, gone.count
            if not dry_run:
                added = self._apply(stored, new.blocks(), removing=False, sync=holder)
                removed = self._apply(stored, gone.blocks(), removing=True, sync=holder)
                self._warn_if_uneven(added)
        return Changes(added, removed, max(0, members - removed))

    def among(self, stored: StoredFleet, ids: Iterable[Any]) -> list[Any]:
        with SortedIds(stored, ids) as sorted_ids:
            if sorted_ids.error:
                raise sorted_ids.error
            return list(self._ids_in(common_blocks(stored, sorted_ids.blocks(), sorted_ids.count)))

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
        was_just_read: bool = False,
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
            create = not (removing or dry_run)
            first = sorted_for if was_just_read and sorted_for.is_saved else None
            return self._fleet.on_layout(go_on, create=create, accounts=accounts, just_read=first)

    def _ids_in(self, blocks: Iterable[Block]) -> Iterator[Any]:
        id_type = self._fleet.id_type
        return chain.from_iterable(pages.to_ids(tokens, id_type) for _, tokens in blocks)

    @contextlib.contextmanager
    def _sync_lease(self) -> Iterator[str]:
        stored, holder = self._fleet.stored(create=True), secrets.token_hex(8)
        if not lease_sync(stored, holder, "begin"):
            raise AcctschedError(
                f"Another sync of fleet {self._name!r} is running. Try again after it."
            )
        try:
            with kept_lease(stored.store.lease, lambda: lease_sync(stored, holder, "renew")):
                yield holder
        finally:
            with contextlib.suppress(AcctschedError):  # the lease then runs out
                lease_sync(stored, holder, "end")

    def _twins_in_fleet(self, sorted_ids: SortedIds) -> list[str]:
        """The members that are the composed or decomposed form of an id in `sorted_ids`."""

        def look_up(stored: StoredFleet) -> list[str]:
            forms = map(other_forms, self._ids_in(sorted_ids.non_ascii()))
            return self.among(stored, chain.from_iterable(forms))

        if any(sorted_ids.non_ascii()) and self._fleet.stored().number("accounts"):
            return self._fleet.on_layout(look_up, accounts=sorted_ids.count)
        return []

    def _warn_of_twins(self, sorted_ids: SortedIds, members: Callable[[], Iterable[str]]) -> None:
        if self._fleet.id_type is int:
            return
        twins = twins_among(lambda: chain(self._ids_in(sorted_ids.non_ascii()), members()))
        if pairs := set(twins):
            logger.warning(
                "The ids %a and %a look the same but differ in Unicode form, so fleet %r takes them"
                " for two accounts, each with its own history (such pairs: %d). Give every id in"
                " one form, such as NFC.",
                *(*min(pairs), self._name, len(pairs)),
            )

    def _warn_if_uneven(self, added: int) -> None:
        if added < _BALANCE_CHECK_FROM or (stored := self._fleet.stored()).placement != "modulo":
            return
        if (balance := Balance.of(stored.slot_sizes().values(), stored.slots)).uneven:
            logger.warning(
                "The ids of fleet %r are uneven: they fill %d of its %d slots, and the fullest"
                ' holds %d of %d accounts. Declare it with placement="hash" to spread them.',
                *(self._name, balance.filled, balance.slots, balance.largest, balance.accounts),
            )


def _raise_bad_input(sorted_ids: SortedIds, changed: int, done: str) -> None:
    if isinstance(sorted_ids.error, InvalidInput):
        raise InvalidInput(
            f"{sorted_ids.error} {changed} {'was' if changed == 1 else 'were'} {done} before it;"
            " running this again is safe."
        )
    if sorted_ids.error:
        raise sorted_ids.error
