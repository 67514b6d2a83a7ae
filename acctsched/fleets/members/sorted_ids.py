"""Checks a stream of ids and sorts it into key order, in bounded memory.

Input that does not fit goes through a temporary file, so that each page is still written only once.
"""

import contextlib
import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import eq, itemgetter
from typing import Any

from acctsched.fleets.ids import IdType, all_plainly_valid, check_id
from acctsched.fleets.members.pages import Block, to_tokens
from acctsched.fleets.members.token_spool import TokenSpool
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


class SortedIds(contextlib.ExitStack):
    """Reads `ids` to their end, or to the first bad id or exception, which it keeps in `error`."""

    def __init__(self, fleet: StoredFleet, ids: Iterable[Any]) -> None:
        super().__init__()
        self.count = 0
        self._non_ascii: TokenSpool | None = None
        self._runs: list[Iterator[Block]] = []
        run: dict[int, list[str]] = defaultdict(list)
        remaining, run_bytes, spool = iter(ids), 0, None
        while True:
            chunk, self.error = _read_chunk(remaining, fleet.id_type)
            self.count += len(chunk)
            slots = place_all(chunk, fleet.slots, fleet.placement)
            tokens = to_tokens(chunk, fleet.id_type)
            if not (text := "".join(tokens)).isascii():
                self._non_ascii = self._non_ascii or self.enter_context(TokenSpool())
                self._non_ascii.put([token for token in tokens if not token.isascii()])
            for slot, token in zip(slots, tokens, strict=True):
                run[slot].append(token)
            if len(chunk) < _CHUNK:
                break
            run_bytes += text.__sizeof__() + _TOKEN_BYTES * len(tokens)
            limit = min(_RUN_BYTES, _RUN_STEP_BYTES * (len(run) + len(self._runs)))
            if run_bytes + _SLOT_BYTES * len(run) > limit:
                spool = spool or self.enter_context(TokenSpool())
                start = spool.end
                for slot, block in _drain(run):
                    spool.put(block, slot)
                self._runs.append(spool.blocks(start, spool.end))
                run_bytes = 0
        self._runs.append(_drain(run))

    def blocks(self) -> Iterator[Block]:
        """Each distinct token once, in key order."""
        return _merge(self._runs)

    def non_ascii(self) -> Iterator[Block]:
        """The tokens that may have another Unicode form, in input order and with no true slot."""
        return self._non_ascii.blocks() if self._non_ascii else iter(())


def _drain(run: dict[int, list[str]]) -> Iterator[Block]:
    for slot in sorted(run):
        yield from _cut(slot, sorted(run.pop(slot)))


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


def _read_chunk(ids: Iterator[Any], id_type: IdType) -> tuple[list[Any], Exception | None]:
    values: list[Any] = []
    error = None
    try:
        values.extend(islice(ids, _CHUNK))
    except Exception as raised:
        error = raised
    if all_plainly_valid(values, id_type):
        return values, error
    checked: list[Any] = []
    try:
        checked.extend(check_id(value, id_type) for value in values)
    except Exception as raised:
        error = raised
    return checked, error
