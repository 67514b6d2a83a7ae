"""Checks a stream of ids and sorts it into key order, in bounded memory.

Input that does not fit goes through a temporary file, so that each page is still written only once.
"""

import contextlib
import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from operator import eq, itemgetter
from typing import Any

from acctsched.fleets.ids import all_plainly_valid, check_id
from acctsched.fleets.members.pages import Block, to_tokens
from acctsched.fleets.members.schedule_numbers import ScheduleNumbers
from acctsched.fleets.members.token_spool import TokenSpool
from acctsched.fleets.schedules import BadSchedule, refuse_dict_of_schedules
from acctsched.fleets.slots import place_all
from acctsched.fleets.stored import StoredFleet

_CHUNK = 2000
_BLOCK = 500
# A small run sorts fastest, as it stays in the processor's cache. But the merge pays for each slot
# of each run, and holds blocks of every run, so a run grows with both.
_RUN_STEP_BYTES = 250_000
_RUN_BYTES = 64_000_000
# These are the bytes that Python needs for a token or a slot, besides any text.
_TOKEN_BYTES = 70
_SLOT_BYTES = 200


class TokenSorter(contextlib.ExitStack):
    """Put tokens in, each with its slot, and then read them in key order."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        self._run: dict[int, list[str]] = defaultdict(list)
        self._run_bytes = 0
        self._spool: TokenSpool | None = None
        self._spans: list[tuple[int, int]] = []

    def put(self, slots: Iterable[int], tokens: list[str]) -> None:
        run = self._run
        limit = min(_RUN_BYTES, _RUN_STEP_BYTES * (len(run) + len(self._spans)))
        if self._run_bytes + _SLOT_BYTES * len(run) > limit:
            spool = self._spool = self._spool or self.enter_context(TokenSpool())
            start = spool.end
            for slot, block in _in_key_order(run):
                spool.put(block, slot)
            self._spans.append((start, spool.end))
            self._run_bytes = 0
            run.clear()
        for slot, token in zip(slots, tokens, strict=True):
            run[slot].append(token)
        self.count += len(tokens)
        self._run_bytes += "".join(tokens).__sizeof__() + _TOKEN_BYTES * len(tokens)

    def blocks(self) -> Iterator[Block]:
        """Each distinct token of a slot once, in key order."""
        run = self._run
        if not self._spool:
            return chain.from_iterable(_cut(slot, _in_order(run[slot])) for slot in sorted(run))
        return _merge([*(self._spool.blocks(*span) for span in self._spans), _in_key_order(run)])


class SortedIds(contextlib.ExitStack):
    """Reads `ids` to their end, or to the first bad id or exception, which it keeps in `error`.

    With `takes_pairs`, an item may also be an id and its schedule.
    """

    def __init__(
        self, fleet: StoredFleet, ids: Iterable[Any], *, takes_pairs: bool = False
    ) -> None:
        super().__init__()
        if takes_pairs:
            refuse_dict_of_schedules(ids)
        self.fleet, self.numbers = fleet, ScheduleNumbers(fleet)
        #: Bare ids are in their home slots, and pairs in those of their schedules.
        self.bare, self.pairs = self.enter_context(TokenSorter()), self.enter_context(TokenSorter())
        self.error: Exception | None = None
        self._non_ascii: TokenSpool | None = None
        remaining = iter(ids)
        while not self.error:
            values, self.error = _read_chunk(remaining)
            try:
                self._take(values, takes_pairs)
            except BadSchedule as error:
                self.error = error
            if len(values) < _CHUNK:
                break

    @classmethod
    def of_tokens(cls, fleet: StoredFleet, blocks: Iterable[Block]) -> "SortedIds":
        """Sort tokens by their home slots, whichever slots they come with."""
        sorted_ids, tokens = cls(fleet, ()), list[str]()
        for _, more in blocks:
            tokens += more
            if len(tokens) >= _CHUNK:
                sorted_ids.bare.put(fleet.home_slots(tokens), tokens)
                tokens = []
        sorted_ids.bare.put(fleet.home_slots(tokens), tokens)
        return sorted_ids

    @property
    def count(self) -> int:
        return self.bare.count + self.pairs.count

    def blocks(self) -> Iterator[Block]:
        """Each distinct bare id once, in key order."""
        return self.bare.blocks()

    def non_ascii(self) -> Iterator[Block]:
        """The tokens that may have another Unicode form, in input order and with no true slot."""
        return self._non_ascii.blocks() if self._non_ascii else iter(())

    def _take(self, values: list[Any], takes_pairs: bool) -> None:
        fleet, pairs = self.fleet, list[Any]()
        is_checked = all_plainly_valid(values, fleet.id_type)
        if takes_pairs and not is_checked:
            values, pairs = _split_pairs(values)
        if pairs:
            ids = self._checked([pair[0] for pair in pairs])
            slots = self.numbers.place(ids, [pair[1] for pair in pairs[: len(ids)]])
            self.pairs.put(slots, self._tokens(ids))
        if ids := values if is_checked else self._checked(values):
            self.bare.put(place_all(ids, fleet.slots, fleet.placement), self._tokens(ids))

    def _checked(self, values: list[Any]) -> list[Any]:
        """Return the ids up to the first that is bad."""
        if all_plainly_valid(values, self.fleet.id_type):
            return values
        checked: list[Any] = []
        try:
            checked.extend(check_id(value, self.fleet.id_type) for value in values)
        except Exception as raised:
            self.error = raised
        return checked

    def _tokens(self, ids: list[Any]) -> list[str]:
        tokens = to_tokens(ids, self.fleet.id_type)
        if self.fleet.id_type is str and not "".join(tokens).isascii():
            self._non_ascii = self._non_ascii or self.enter_context(TokenSpool())
            self._non_ascii.put([token for token in tokens if not token.isascii()])
        return tokens


def _split_pairs(values: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the bare ids, and the pairs. A database's row is a sequence, but may be no tuple."""
    if set(map(type, values)) == {tuple} and set(map(len, values)) == {2}:
        return [], values
    bare, pairs = list[Any](), list[Any]()
    for value in values:
        is_row = isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)
        (pairs if is_row and len(value) == 2 else bare).append(value)
    return bare, pairs


def _in_key_order(run: dict[int, list[str]]) -> Iterator[Block]:
    for slot in sorted(run):
        run[slot].sort()
        yield from _cut(slot, run[slot])


def _merge(runs: list[Iterator[Block]]) -> Iterator[Block]:
    for slot, blocks in groupby(heapq.merge(*runs), itemgetter(0)):
        pending: list[str] = []
        for _, tokens in blocks:
            if len(pending) > 3 * _BLOCK * len(runs):
                # Blocks come in order of their first token, so every token before this block has
                # been seen and can be yielded. At most one block of each run stays pending.
                pending = _in_order(pending)
                end = bisect_left(pending, tokens[0])
                yield from _cut(slot, pending[:end])
                del pending[:end]
            pending += tokens
        yield from _cut(slot, _in_order(pending))


def _in_order(tokens: list[str]) -> list[str]:
    tokens.sort()
    has_repeats = any(map(eq, tokens, islice(tokens, 1, None)))
    return list(dict.fromkeys(tokens)) if has_repeats else tokens


def _cut(slot: int, tokens: list[str]) -> Iterator[Block]:
    for start in range(0, len(tokens), _BLOCK):
        yield slot, tokens[start : start + _BLOCK]


def _read_chunk(ids: Iterator[Any]) -> tuple[list[Any], Exception | None]:
    values: list[Any] = []
    try:
        values.extend(islice(ids, _CHUNK))
    except Exception as raised:
        return values, raised
    return values, None
