"""Applies sorted ids to a fleet, though its layout or an account's schedule changes meanwhile."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any

from acctsched.core.chunks import in_chunks
from acctsched.core.spool import Spool
from acctsched.fleets.lookup import FleetLookup
from acctsched.fleets.members import pages, reschedules
from acctsched.fleets.members.backlog import Backlog
from acctsched.fleets.members.edits import Edit, edit_members
from acctsched.fleets.members.pages import Block
from acctsched.fleets.members.schedule_numbers import ScheduleNumbers
from acctsched.fleets.members.sorted_ids import SortedIds, TokenSorter
from acctsched.fleets.schedules import Schedule, load_schedule
from acctsched.fleets.stored import StoredFleet

# A progress callback is told how many ids have been applied so far.
Progress = Callable[[int], None]


class _Work(contextlib.ExitStack):
    """Blocks that are yet to be applied, in the slots that `numbers` and the layout gave them."""

    def __init__(
        self, fleet: StoredFleet, numbers: ScheduleNumbers, blocks: Iterator[Block], are_pairs: bool
    ) -> None:
        super().__init__()
        self.fleet, self.numbers, self.are_pairs = fleet, numbers, are_pairs
        self.backlog = Backlog(blocks)
        #: The tokens that need another pass, each group with the text of its schedule.
        self.left = self.enter_context(Spool())

    def fit_to(self, fleet: StoredFleet) -> None:
        """Sort what is yet to be applied again, if its slots no longer hold."""
        has_same_layout = (fleet.schedule, fleet.placement) == (
            self.fleet.schedule,
            self.fleet.placement,
        )
        if has_same_layout and self.numbers.fit(fleet):
            return
        items = chain.from_iterable(map(self._items, self.backlog.rest()))
        rest = self.enter_context(_sorted(fleet, items))
        self.fleet, self.numbers = fleet, rest.numbers
        self.backlog = Backlog(rest.pairs.blocks() if self.are_pairs else rest.blocks())

    def leave(self, slot: int, tokens: list[str]) -> None:
        if tokens:
            schedule = self.numbers.schedule_of(slot)
            self.left.append((schedule and schedule.text, tokens))

    def left_pairs(self) -> Iterator[tuple[Any, Schedule | None]]:
        for text, tokens in self.left.values():
            schedule = text and load_schedule(text, self.fleet.store.tick)
            yield from zip(pages.to_ids(tokens, self.fleet.id_type), repeat(schedule))

    def locate_left(
        self, spools: contextlib.ExitStack, fleet: StoredFleet
    ) -> tuple[StoredFleet, Iterator[Block]]:
        """Return those of the tokens left that are members, in the slots that they have now."""
        located = spools.enter_context(TokenSorter())
        tokens = chain.from_iterable(tokens for _, tokens in self.left.values())
        for some in in_chunks(tokens, 2000):
            keys = fleet.locate(some)
            located.put(map(pages.slot_of_key, keys), list(map(pages.token_of_key, keys)))
        return fleet, located.blocks()

    def _items(self, block: Block) -> Iterable[Any]:
        ids = pages.to_ids(block[1], self.fleet.id_type)
        return zip(ids, repeat(self.numbers.schedule_of(block[0]))) if self.are_pairs else ids


class Editor:
    """The blocks that its methods take are in the slots that `listed` was sorted for."""

    def __init__(
        self,
        lookup: FleetLookup,
        listed: SortedIds,
        edit: Edit,
        progress: Progress | None = None,
        *,
        was_just_read: bool = False,
    ) -> None:
        self._lookup, self._listed, self._edit, self._progress = lookup, listed, edit, progress
        self._just_read = listed.fleet if was_just_read and listed.fleet.is_saved else None
        self._done = 0
        #: How many members it has given another schedule, and how many `reschedule` left alone.
        self.rescheduled = self.unchanged = 0

    def apply(self, blocks: Iterator[Block]) -> int:
        """Add, remove or reset bare ids, and return how many that changed."""
        fleet, changed = self._listed.fleet, 0
        with contextlib.ExitStack() as spools:
            while True:
                work = spools.enter_context(_Work(fleet, ScheduleNumbers(fleet), blocks, False))
                changed += self._swap(work)
                # A bare id that is added leaves a member's schedule alone.
                if self._edit.kind == "add" or not work.left.end:
                    return changed
                fleet, blocks = self._lookup.on_layout(functools.partial(work.locate_left, spools))

    def add_pairs(self, blocks: Iterator[Block], *, are_members: bool = False) -> int:
        """Add or reschedule each, and return how many were new. `are_members` is only a guess."""
        fleet, numbers, added = self._listed.fleet, self._listed.numbers, 0
        # An addition would take an account that is about to leave its slot for one that stays.
        are_members = are_members or any(reschedules.waiting_keys(fleet))
        with contextlib.ExitStack() as spools:
            while True:
                work = spools.enter_context(_Work(fleet, numbers, blocks, True))
                if are_members:
                    self._reschedule(work)
                else:
                    added += self._swap(work)
                if not work.left.end:
                    return added
                rest = spools.enter_context(_sorted(self._lookup.stored(), work.left_pairs()))
                fleet, numbers, blocks = rest.fleet, rest.numbers, rest.pairs.blocks()
                are_members = not are_members

    def reschedule(self, blocks: Iterator[Block]) -> int:
        """Reschedule those that are members, and return how many that changed."""
        with _Work(self._listed.fleet, self._listed.numbers, blocks, True) as work:
            self._reschedule(work)
        return self.rescheduled

    def _swap(self, work: _Work) -> int:
        edit, changed = self._edit, 0

        def go_on(stored: StoredFleet) -> None:
            nonlocal changed
            fleet = stored.with_schedules() if work.are_pairs else stored
            swaps = edit_members(fleet, work.backlog, edit, work.numbers, work.leave)
            for covered, count in swaps:
                changed += count
                self._note_progress(covered)

        self._on_layout(work, go_on, create=edit.kind == "add" and not edit.dry_run)
        return changed

    def _reschedule(self, work: _Work) -> None:
        most = reschedules.AT_ONCE

        def go_on(stored: StoredFleet) -> None:
            while waiting := work.backlog.peek(tokens=most, slots=most):
                pairs = ((slot, token) for slot, tokens in waiting for token in tokens)
                wanted = list(islice(pairs, most))
                changed, absent = reschedules.reschedule(stored, work.numbers, wanted, self._edit)
                for slot, token in wanted:
                    if token in absent:
                        work.leave(slot, [token])
                    work.backlog.drop_first(slot, 1)
                self.rescheduled += changed
                self.unchanged += len(wanted) - len(absent) - changed
                self._note_progress(len(wanted) - len(absent))

        self._on_layout(work, go_on, create=False)

    def _on_layout(self, work: _Work, act: Callable[[StoredFleet], None], *, create: bool) -> None:
        def fit_and_act(stored: StoredFleet) -> None:
            work.fit_to(stored)
            act(stored)

        just_read, self._just_read = self._just_read, None
        accounts = math.inf if self._edit.sync else self._listed.count
        self._lookup.on_layout(fit_and_act, create=create, accounts=accounts, just_read=just_read)

    def _note_progress(self, count: int) -> None:
        self._done = min(self._done + count, self._listed.count)
        if self._progress:
            self._progress(self._done)


def _sorted(fleet: StoredFleet, items: Iterable[Any]) -> SortedIds:
    sorted_ids = SortedIds(fleet, items, takes_pairs=True)
    if sorted_ids.error:
        sorted_ids.close()
        raise sorted_ids.error
    return sorted_ids
