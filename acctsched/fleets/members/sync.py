"""Finds how a fleet differs from a list of ids, by walking both in key order."""

import contextlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Literal

from acctsched.errors import InvalidInput
from acctsched.fleets.members import pages
from acctsched.fleets.members.pages import Block
from acctsched.fleets.members.reschedules import waiting_tokens
from acctsched.fleets.members.sorted_ids import SortedIds, TokenSorter
from acctsched.fleets.members.token_spool import TokenSpool
from acctsched.fleets.stored import StoredFleet

# A stretch is a slot, a token, and the slot's members up to that token, in order.
Stretch = tuple[int, str, list[str]]
Comparison = tuple[int, list[str], list[str]]
# Looking one account up takes about as long as reading this many from whole pages.
_SCANNED_PER_LOOKUP = 300


def lease_sync(fleet: StoredFleet, holder: str, action: Literal["begin", "renew", "end"]) -> bool:
    return bool(
        fleet.store.run("fleets/lease_sync", fleet=fleet.name, holder=holder, action=action)
    )


def note_source(fleet: StoredFleet, *, error: str | None) -> None:
    fleet.store.run("fleets/note_source", fleet=fleet.name, error=error)


class SyncPlan(contextlib.ExitStack):
    """What a sync is to change. It raises InvalidInput if an id is listed with two schedules."""

    def __init__(self) -> None:
        super().__init__()
        #: The bare ids to add and the members to remove, in their home slots.
        self.new, self.gone = self.enter_context(TokenSpool()), self.enter_context(TokenSpool())
        #: The pairs that are not in the slot of their schedule, and how many of them are members.
        self.misplaced, self.rescheduled = self.enter_context(TokenSpool()), 0

    def compare(self, listed: SortedIds) -> None:
        fleet = listed.fleet
        unpaired = self._without_pairs(listed) if listed.pairs.count else _by_home(fleet, self)
        for slot, to_add, to_remove in _differences(unpaired, listed.blocks()):
            self.new.put(to_add, slot)
            self.gone.put(to_remove, slot)

    def count_added(self, fleet: StoredFleet) -> int:
        if not fleet.has_schedules and not self.misplaced.count:
            return self.new.count
        # An id may be listed both bare and in a pair.
        return count_members(fleet, chain(self.new.blocks(), self.misplaced.blocks()))[1]

    def _without_pairs(self, listed: SortedIds) -> Iterator[Stretch]:
        """Compare the pairs, and return the members that none of them names, by home."""
        fleet, waiting = listed.fleet, waiting_tokens(listed.fleet)
        unmatched, rest, strangers = (self.enter_context(TokenSpool()) for _ in range(3))
        for slot, wanted, stored in _side_by_side(_stored(fleet), listed.pairs.blocks()):
            if wanted != stored or waiting:
                # An account that is about to leave its slot does not match a pair that names it.
                paired, present = {*wanted}, {*stored}
                self.misplaced.put(sorted((paired - present) | (paired & waiting)), slot)
                unmatched.put(sorted((present - paired) | (present & waiting)), slot)
        misplaced = self.enter_context(SortedIds.of_tokens(fleet, self.misplaced.blocks()))
        check_listed_once(fleet, self.misplaced.blocks(), misplaced)
        members = self.enter_context(SortedIds.of_tokens(fleet, unmatched.blocks()))
        for slot, not_unmatched, unnamed in _differences(
            _stretches(members.blocks()), misplaced.blocks()
        ):
            strangers.put(not_unmatched, slot)
            rest.put(unnamed, slot)
        self.rescheduled = self.misplaced.count - strangers.count
        # A member among these has matched another pair, unless it was edited during the sync.
        for _, tokens in common_blocks(fleet, strangers.blocks(), strangers.count):
            for token in tokens:
                if not fleet.count_touched([(0, [token])]):
                    raise _two_schedules(fleet, token)
        return _stretches(rest.blocks())


def check_listed_once(fleet: StoredFleet, blocks: Iterable[Block], by_id: SortedIds) -> None:
    """Raise if a token is in two of the slots of `blocks`. `by_id` has their tokens, by home."""
    if _count(by_id.blocks()) == by_id.count:
        return
    # Marking each token with its slot keeps its repeats apart, and next to one another.
    with TokenSorter() as marked:
        for slot, tokens in blocks:
            marked.put([0] * len(tokens), [f"{token}{pages.SWEPT}{slot}" for token in tokens])
        entries = chain.from_iterable(tokens for _, tokens in marked.blocks())
        for token, following in pairwise(entry.partition(pages.SWEPT)[0] for entry in entries):
            if token == following:
                raise _two_schedules(fleet, token)


def _two_schedules(fleet: StoredFleet, token: str) -> InvalidInput:
    [account_id] = pages.to_ids([token], fleet.id_type)
    return InvalidInput(
        f"Account {account_id!r} is listed with two schedules. Nothing was changed."
    )


def differences(fleet: StoredFleet, wanted: Iterator[Block]) -> Iterator[Comparison]:
    """Yield a home slot, tokens that only `wanted` has, and tokens that only the fleet has."""
    with contextlib.ExitStack() as spools:
        yield from _differences(_by_home(fleet, spools), wanted)


def common_blocks(fleet: StoredFleet, blocks: Iterator[Block], count: int) -> Iterator[Block]:
    """Those of the `count` tokens in `blocks`, which are by home, that are members."""
    # A scan could miss an account whose schedule changes meanwhile.
    if fleet.number("scheduled") or count * _SCANNED_PER_LOOKUP < fleet.number("accounts"):
        for slot, tokens in blocks:
            yield slot, list(map(pages.token_of_key, fleet.locate(tokens)))
    else:
        for slot, listed, members in _side_by_side(_stored(fleet), blocks):
            yield slot, sorted({*listed}.intersection(members)) if listed else []


def count_members(fleet: StoredFleet, blocks: Iterable[Block]) -> tuple[int, int]:
    """Return how many distinct tokens, in any slots, are members, and how many are not."""
    with SortedIds.of_tokens(fleet, blocks) as by_id:
        members = _count(common_blocks(fleet, by_id.blocks(), by_id.count))
        return members, _count(by_id.blocks()) - members


def _count(blocks: Iterable[Block]) -> int:
    return sum(len(tokens) for _, tokens in blocks)


def _by_home(fleet: StoredFleet, spools: contextlib.ExitStack) -> Iterator[Stretch]:
    """Return the members in the order of their home keys."""
    if not fleet.number("scheduled"):
        return _stored(fleet)
    blocks = ((slot, tokens) for slot, _, tokens in _stored(fleet))
    return _stretches(spools.enter_context(SortedIds.of_tokens(fleet, blocks)).blocks())


def _stored(fleet: StoredFleet) -> Iterator[Stretch]:
    for indexed, text in fleet.pages() if fleet.is_saved else ():
        # A corrupt token may be out of place.
        tokens = sorted(pages.without_join_states(text).split(pages.SEPARATOR)[1:])
        yield pages.slot_of_key(indexed.last_key), indexed.last_token, tokens


def _stretches(blocks: Iterator[Block]) -> Iterator[Stretch]:
    return ((slot, tokens[-1], tokens) for slot, tokens in blocks)


def _differences(members: Iterator[Stretch], wanted: Iterator[Block]) -> Iterator[Comparison]:
    for slot, listed, stored in _side_by_side(members, wanted):
        if not (listed and stored):
            yield slot, listed, stored
        elif listed != stored:
            named, present = {*listed}, {*stored}
            yield slot, sorted(named - present), sorted(present - named)


def _side_by_side(members: Iterator[Stretch], wanted: Iterator[Block]) -> Iterator[Comparison]:
    """Yields a slot, and the listed and the stored tokens of one stretch of it, in key order."""
    block = next(wanted, None)
    for slot, last, stored in members:
        while block and block[0] < slot:
            yield *block, []
            block = next(wanted, None)
        while block and block[0] == slot and (listed := _pop_up_to(block[1], last)):
            yield slot, listed, _pop_up_to(stored, listed[-1])
            if not block[1]:
                block = next(wanted, None)
        if stored:
            yield slot, [], stored
    while block:
        yield *block, []
        block = next(wanted, None)


def _pop_up_to(tokens: list[str], last: str) -> list[str]:
    taken = tokens[: bisect_right(tokens, last)]
    del tokens[: len(taken)]
    return taken
