"""The tokens that an edit has yet to apply. They outlast a try that a conflict or a copy ends."""

from collections.abc import Iterator
from itertools import chain

from acctsched.fleets.members.pages import Block


class Backlog:
    """Blocks in key order, of which only the first few are in memory."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks = blocks
        self._first: dict[int, list[str]] = {}

    def peek(self, *, tokens: int, slots: int) -> list[Block]:
        """Return the first blocks, with about so many tokens or slots. They stay until dropped."""
        first, count = self._first, sum(map(len, self._first.values()))
        while count < tokens and len(first) < slots and (block := next(self._blocks, None)):
            first.setdefault(block[0], []).extend(block[1])
            count += len(block[1])
        return list(first.items())

    def drop_first(self, slot: int, count: int) -> None:
        del self._first[slot][:count]
        if not self._first[slot]:
            del self._first[slot]

    def drop(self, tokens: set[str]) -> None:
        """Drop these tokens from what has been peeked at."""
        kept = {
            slot: [token for token in peeked if token not in tokens]
            for slot, peeked in self._first.items()
        }
        self._first = {slot: rest for slot, rest in kept.items() if rest}

    def rest(self) -> Iterator[Block]:
        return chain(self._first.items(), self._blocks)
