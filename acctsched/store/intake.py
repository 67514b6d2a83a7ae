"""Checks a stream of ids and sorts it into key order, in bounded memory.

Input that does not fit goes through temporary files, so that each page is still written only once.
"""

import contextlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

from acctsched.rules.ids import IdType, all_plainly_valid, check_id
from acctsched.rules.slots import group_by_slot
from acctsched.store.fleets import StoredFleet
from acctsched.store.pages import SEPARATOR, to_tokens
from acctsched.store.spool import Spool

_CHUNK = 50_000
_BLOCK = 2000
_RUN_BYTES = 40_000_000
_STRING_BYTES = 70

# A slot, and some of its tokens in order.
Block = tuple[int, list[str]]


class _Run:
    """Tokens by slot, kept as joined text: a tenth of the memory of separate strings."""

    def __init__(self, fleet: StoredFleet) -> None:
        self._fleet = fleet
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._unpacked_bytes: dict[int, int] = defaultdict(int)
        self._bytes = 0
        self.full = False

    def extend(self, ids: list[Any]) -> None:
        fleet = self._fleet
        id_type = fleet.id_type
        for slot, members in group_by_slot(ids, fleet.slots, fleet.placement).items():
            text = SEPARATOR.join(to_tokens(members, id_type))
            # A slot's own entries cost more than its first piece of text.
            self._bytes += text.__sizeof__() + (8 if slot in self._texts else 250)
            self._texts[slot].append(text)
            self._unpacked_bytes[slot] += 2 * len(text) + _STRING_BYTES * len(members)
            self.full |= max(self._unpacked_bytes[slot], self._bytes) > _RUN_BYTES

    def blocks(self) -> Iterator[Block]:
        for slot in sorted(self._texts):
            tokens = _in_order(SEPARATOR.join(self._texts.pop(slot)).split(SEPARATOR))
            for start in range(0, len(tokens), _BLOCK):
                yield slot, tokens[start : start + _BLOCK]


class Intake(contextlib.ExitStack):
    """Reads `ids` to their end, or to the first bad id or exception, which it keeps in `error`."""

    def __init__(self, fleet: StoredFleet, ids: Iterable[Any]) -> None:
        super().__init__()
        self.count = 0
        self._runs: list[Iterator[Block]] = []
        run, remaining = _Run(fleet), iter(ids)
        while True:
            chunk, self.error = _read_chunk(remaining, fleet.id_type)
            self.count += len(chunk)
            run.extend(chunk)
            if len(chunk) < _CHUNK:
                break
            if run.full:
                self._runs.append(_spill(run, self.enter_context(Spool())))
                run = _Run(fleet)
        self._runs.append(run.blocks())

    def blocks(self) -> Iterator[Block]:
        """Each distinct token once, in key order."""
        return self._runs[0] if len(self._runs) == 1 else _merge(self._runs)


def _in_order(tokens: list[str]) -> list[str]:
    tokens.sort()
    return [token for token, _ in groupby(tokens)]


def _spill(run: _Run, spool: Spool) -> Iterator[Block]:
    for slot, tokens in run.blocks():
        spool.put(tokens, slot)
    return spool.blocks()


def _merge(runs: list[Iterator[Block]]) -> Iterator[Block]:
    heads = {run: block for run in runs if (block := next(run, None))}
    while heads:
        # No run has a key up to this one that is not in its current block.
        slot, last = min((slot, tokens[-1]) for slot, tokens in heads.values())
        merged = []
        for run, (its_slot, tokens) in list(heads.items()):
            if its_slot == slot:
                end = bisect_right(tokens, last)
                merged += tokens[:end]
                del tokens[:end]
            if not tokens:
                if following := next(run, None):
                    heads[run] = following
                else:
                    del heads[run]
        yield slot, _in_order(merged)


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
