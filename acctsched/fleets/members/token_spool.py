"""Blocks of tokens, kept in a temporary file once there are many."""

from collections.abc import Iterator

from acctsched.core.spool import Spool
from acctsched.fleets.members.pages import SEPARATOR, Block


class TokenSpool(Spool):
    count = 0

    def put(self, tokens: list[str], slot: int = 0) -> None:
        if tokens:
            self.append((slot, SEPARATOR.join(tokens)))
            self.count += len(tokens)

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[Block]:
        return ((slot, text.split(SEPARATOR)) for slot, text in self.values(start, end))
