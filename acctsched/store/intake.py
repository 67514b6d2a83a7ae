"""Checks a stream of ids and sorts it by slot, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

from acctsched.rules.ids import all_plainly_valid, check_id
from acctsched.rules.slots import group_by_slot
from acctsched.store.fleets import StoredFleet
from acctsched.store.pages import SEPARATOR, to_tokens

_CHUNK = 50_000
# Each load rewrites the pages that it touches, so loads are as large as memory allows.
_LOAD_BYTES = 60_000_000
_SLOT_BYTES = 40_000_000
_STRING_BYTES = 70

SlotTokens = tuple[int, list[str]]


class _Load:
    """Tokens by slot, kept as joined text: a tenth of the memory of separate strings."""

    def __init__(self, fleet: StoredFleet) -> None:
        self._fleet = fleet
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._unpacked_bytes: dict[int, int] = defaultdict(int)
        self.bytes = 0
        self.full = False

    def extend(self, ids: list[Any]) -> None:
        fleet = self._fleet
        id_type = fleet.id_type
        for slot, members in group_by_slot(ids, fleet.slots, fleet.placement).items():
            text = SEPARATOR.join(to_tokens(members, id_type))
            # A slot's own entries cost more than its first piece of text.
            self.bytes += text.__sizeof__() + (8 if slot in self._texts else 250)
            self._texts[slot].append(text)
            self._unpacked_bytes[slot] += 2 * len(text) + _STRING_BYTES * len(members)
            self.full |= self._unpacked_bytes[slot] > _SLOT_BYTES or self.bytes > _LOAD_BYTES

    def drain(self) -> Iterator[SlotTokens]:
        for slot in sorted(self._texts):
            tokens = SEPARATOR.join(self._texts.pop(slot)).split(SEPARATOR)
            tokens.sort()
            tokens = [token for token, _ in groupby(tokens)]
            yield slot, tokens


def sort_by_slot(fleet: StoredFleet, ids: Iterable[Any]) -> Iterator[Iterator[SlotTokens]]:
    """Yield loads, each of slots in order with their sorted, distinct tokens.

    A bad id, or an error in `ids`, is raised only after all that came before it has been yielded.
    """
    load = _Load(fleet)
    remaining = iter(ids)
    while True:
        chunk, error = _read_chunk(remaining, fleet)
        load.extend(chunk)
        ended = len(chunk) < _CHUNK
        if load.bytes and (ended or load.full):
            yield load.drain()
            load = _Load(fleet)
        if error:
            raise error
        if ended:
            return


def _read_chunk(ids: Iterator[Any], fleet: StoredFleet) -> tuple[list[Any], Exception | None]:
    values: list[Any] = []
    error = None
    try:
        values.extend(islice(ids, _CHUNK))
    except Exception as raised:
        error = raised
    id_type = fleet.id_type
    if all_plainly_valid(values, id_type):
        return values, error
    checked: list[Any] = []
    try:
        checked.extend(check_id(value, id_type) for value in values)
    except Exception as raised:
        error = raised
    return checked, error
