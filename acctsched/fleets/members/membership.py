"""Runs an edit of a fleet's accounts, such as an add, a move or a sync, from its ids to its end."""

import contextlib
import dataclasses
import functools
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from acctsched.core.chunks import in_chunks
from acctsched.errors import AcctschedError, InvalidInput
from acctsched.fleets.ids import AccountId, check_id_collection
from acctsched.fleets.lookup import FleetLookup
from acctsched.fleets.members import move, pages
from acctsched.fleets.members.editor import Editor, Progress
from acctsched.fleets.members.edits import Edit
from acctsched.fleets.members.pages import Block
from acctsched.fleets.members.removals import check_removal
from acctsched.fleets.members.sorted_ids import SortedIds
from acctsched.fleets.members.sync import (
    SyncPlan,
    check_listed_once,
    common_blocks,
    count_members,
    lease_sync,
)
from acctsched.fleets.members.unicode_forms import other_forms, twins_among
from acctsched.fleets.schedules import BadSchedule
from acctsched.fleets.status.models import Balance
from acctsched.fleets.stored import StoredFleet
from acctsched.runtime.lease import kept_lease
from acctsched.runtime.log import log_now

# Fewer ids say nothing about balance, and adding one must not read every slot.
_BALANCE_CHECK_FROM = 50
_SAMPLED_SLOTS = 1000
# So few ids are sorted at once, and the fleet need not be read again to notice a sync's start.
_FEW_IDS = 100
# A dry run looks up to this many pairs up one by one. For more, reading the whole fleet is quicker.
_MOST_LOOKED_UP = 10_000
_DONE = {"add": "added", "remove": "removed", "reset": "reset"}

# This callback is given the accounts that a sync will remove, before any is removed.
OnRemove = Callable[[Iterator[AccountId]], object]


class Changes(int):
    """How many accounts a sync changed.

    It also has the counts `added`, `removed` and `kept`, and `rescheduled` of those kept.
    """

    added: int
    removed: int
    kept: int
    rescheduled: int

    def __new__(cls, added: int, removed: int, kept: int, rescheduled: int = 0) -> "Changes":
        changes = super().__new__(cls, added + removed + rescheduled)
        changes.added, changes.removed, changes.kept = added, removed, kept
        changes.rescheduled = rescheduled
        return changes

    def __getnewargs__(self) -> tuple[int, int, int, int]:  # type: ignore[override]
        return self.added, self.removed, self.kept, self.rescheduled


class Added(int):
    """How many accounts were new. `rescheduled` counts the members that got another schedule."""

    rescheduled: int


class Rescheduled(int):
    """How many members had another schedule. `unchanged` counts those that had this one."""

    unchanged: int


class Membership:
    """Edits a fleet's accounts, as the methods of Fleet describe."""

    def __init__(self, fleet: FleetLookup, wake: Callable[[], None]) -> None:
        self._fleet, self._name, self._wake = fleet, fleet.name, wake

    def add(self, ids: Iterable[Any], progress: Progress | None, *, dry_run: bool) -> Added:
        count, rescheduled = self._edit(ids, Edit("add", dry_run=dry_run), progress)
        added = Added(count)
        added.rescheduled = rescheduled
        return added

    def edit(self, ids: Iterable[Any], edit: Edit, progress: Progress | None) -> int:
        return self._edit(ids, edit, progress)[0]

    def _edit(self, ids: Iterable[Any], edit: Edit, progress: Progress | None) -> tuple[int, int]:
        """Return how many were added, removed or reset, and how many rescheduled."""
        check_id_collection(ids)
        changed, rescheduled, is_adding, done = 0, 0, edit.kind == "add", _DONE[edit.kind]
        with SortedIds(self._fleet.stored(), ids, takes_pairs=is_adding) as listed:
            if isinstance(listed.error, BadSchedule):
                raise listed.error
            if listed.count:
                twins = self._twins_in_fleet(listed)
                self._warn_of_twins(listed, lambda: twins)
                is_few = isinstance(ids, list | tuple | set) and len(ids) <= _FEW_IDS
                editor = Editor(self._fleet, listed, edit, progress, was_just_read=is_few)
                changed, rescheduled = self._apply(listed, editor, edit)
        if rescheduled and not edit.dry_run:
            done += f" and {rescheduled:,} rescheduled"
        if changed and edit.kind != "remove" and not edit.dry_run:
            self._start_first_runs(listed.fleet)
        _raise_bad_input(listed, 0 if edit.dry_run else changed, done)
        self._warn_if_uneven(listed, changed if is_adding and not edit.dry_run else 0)
        return changed, rescheduled

    def reschedule(
        self, pairs: Iterable[Any], progress: Progress | None, *, dry_run: bool
    ) -> Rescheduled:
        with SortedIds(self._fleet.stored(), pairs, takes_pairs=True) as listed:
            if isinstance(listed.error, BadSchedule):
                raise listed.error
            editor = Editor(self._fleet, listed, Edit("add", dry_run=dry_run), progress)
            changed = Rescheduled(editor.reschedule(listed.pairs.blocks()))
            changed.unchanged = editor.unchanged
        _raise_bad_input(listed, 0 if dry_run else changed, "rescheduled")
        return changed

    def move(self, ids: Iterable[AccountId], to: FleetLookup) -> int:
        moving = move.Move()

        def move_some(some: list[Any], source: StoredFleet) -> None:
            moving.take(source, to.stored(create=True), some)

        with SortedIds(self._fleet.stored(create=True), ids) as sorted_ids:
            in_order = self._ids_in(sorted_ids.blocks())
            for some in in_chunks(in_order, move.AT_ONCE):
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
            contextlib.nullcontext(None) if dry_run else self._sync_lease() as holder,
            SyncPlan() as plan,
        ):
            check_id_collection(ids := read())
            listed = plan.enter_context(SortedIds(self._fleet.stored(), ids, takes_pairs=True))
            if isinstance(listed.error, InvalidInput) and not isinstance(listed.error, BadSchedule):
                raise InvalidInput(f"{listed.error} Nothing was changed.")
            if listed.error:
                raise listed.error
            members, gone = self._fleet.stored().number("accounts"), plan.gone
            plan.compare(listed)
            self._warn_of_twins(listed, lambda: self._ids_in(gone.blocks()))
            if not force:
                # Accounts that were added during the sync are missing from the list too, but will
                # stay.
                staying = self._fleet.stored().count_touched(gone.blocks())
                check_removal(gone.count - staying, members - staying, self._name, "sync")
            if on_remove:
                on_remove(self._ids_in(gone.blocks()))
            if dry_run:
                added, removed, rescheduled = (
                    plan.count_added(listed.fleet),
                    gone.count,
                    plan.rescheduled,
                )
            else:
                added, rescheduled = self._add_for_sync(listed, plan, Edit("add", sync=holder))
                removed = Editor(self._fleet, listed, Edit("remove", sync=holder)).apply(
                    gone.blocks()
                )
                if added:
                    self._start_first_runs(listed.fleet)
                self._warn_if_uneven(listed, added)
        return Changes(added, removed, max(0, members - removed), rescheduled)

    def among(self, stored: StoredFleet, ids: Iterable[Any]) -> list[Any]:
        with SortedIds(stored, ids) as sorted_ids:
            if sorted_ids.error:
                raise sorted_ids.error
            return list(self._ids_in(common_blocks(stored, sorted_ids.blocks(), sorted_ids.count)))

    def _apply(self, listed: SortedIds, editor: Editor, edit: Edit) -> tuple[int, int]:
        if listed.pairs.count:
            with SortedIds.of_tokens(listed.fleet, listed.pairs.blocks()) as by_id:
                check_listed_once(listed.fleet, listed.pairs.blocks(), by_id)
        if edit.dry_run and (listed.pairs.count or listed.fleet.number("scheduled")):
            return self._count_changes(listed, edit), self._count_rescheduled(listed, editor)
        added = editor.add_pairs(listed.pairs.blocks()) if listed.pairs.count else 0
        return added + editor.apply(listed.blocks()), editor.rescheduled

    def _count_changes(self, listed: SortedIds, edit: Edit) -> int:
        members, others = count_members(listed.fleet, chain(listed.blocks(), listed.pairs.blocks()))
        return others if edit.kind == "add" else members

    def _count_rescheduled(self, listed: SortedIds, dry_editor: Editor) -> int:
        if not (listed.pairs.count and listed.fleet.number("accounts")):
            return 0
        if listed.pairs.count <= _MOST_LOOKED_UP:
            return dry_editor.reschedule(listed.pairs.blocks())
        with SyncPlan() as plan:
            plan.compare(listed)
            return plan.rescheduled

    def _add_for_sync(self, listed: SortedIds, plan: SyncPlan, edit: Edit) -> tuple[int, int]:
        """Return how many were added, and how many rescheduled."""
        editor = Editor(self._fleet, listed, edit)
        added = editor.add_pairs(plan.misplaced.blocks(), are_members=plan.rescheduled > 0)
        return added + editor.apply(plan.new.blocks()), editor.rescheduled

    def _start_first_runs(self, before: StoredFleet) -> None:
        if before.fields.get("first_run") == "now" or not before.is_saved:
            self._wake()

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
            log_now(
                logging.WARNING,
                "The ids %a and %a look the same but differ in Unicode form, so fleet %r takes them"
                " for two accounts, each with its own history (such pairs: %d). Give every id in"
                " one form, such as NFC.",
                *(*min(pairs), self._name, len(pairs)),
                fleet=self._name,
            )

    def _warn_if_uneven(self, listed: SortedIds, added: int) -> None:
        if added < _BALANCE_CHECK_FROM or (stored := self._fleet.stored()).placement != "modulo":
            return
        # With a long period, reading every slot would take longer than the edit did.
        if stored.slots > max(listed.count, _SAMPLED_SLOTS) and not _looks_uneven(stored, listed):
            return
        if (balance := Balance.of(stored.home_slot_sizes().values(), stored.slots)).uneven:
            log_now(
                logging.WARNING,
                "The ids of fleet %r are uneven: they fill %d of its %d slots, and the fullest"
                ' holds %d of %d accounts. Declare it with placement="hash" to spread them.',
                *(self._name, balance.filled, balance.slots, balance.largest, balance.accounts),
                fleet=self._name,
            )


def _looks_uneven(stored: StoredFleet, listed: SortedIds) -> bool:
    """Whether any of the first slots that the listed ids went to is too full."""
    blocks = islice(chain(listed.blocks(), listed.pairs.blocks()), _SAMPLED_SLOTS)
    slots = [slot for slot, _ in blocks if slot < stored.slots]
    sample = Balance.of(
        [int(size or 0) for size in stored.read_fields("sizes", slots)], stored.slots
    )
    at_home = stored.number("accounts") - stored.number("scheduled")
    return dataclasses.replace(sample, accounts=at_home).uneven


def _raise_bad_input(sorted_ids: SortedIds, changed: int, done: str) -> None:
    if isinstance(sorted_ids.error, InvalidInput):
        raise InvalidInput(
            f"{sorted_ids.error} {changed} {'was' if changed == 1 else 'were'} {done} before it;"
            " running this again is safe."
        )
    if sorted_ids.error:
        raise sorted_ids.error
