"""Lists of tokens, kept in a temporary file once there are many. Write them all, then read."""

import marshal
import tempfile
from collections.abc import Iterable, Iterator

from acctsched.fleets.members.pages import SEPARATOR, Block


class Spool(tempfile.SpooledTemporaryFile[bytes]):
    def __init__(self) -> None:
        super().__init__(max_size=10_000_000)
        self.count = 0
        self._end = 0

    def put(self, tokens: list[str], slot: int = 0) -> None:
        if tokens:
            record = marshal.dumps((slot, SEPARATOR.join(tokens)))
            self._end += self.write(len(record).to_bytes(4) + record)
            self.count += len(tokens)

    def keep(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Put these, and return a reader of them alone."""
        start = self._end
        for slot, tokens in blocks:
            self.put(tokens, slot)
        return self._between(start, self._end)

    def blocks(self) -> Iterator[Block]:
        return self._between(0, self._end)

    def _between(self, start: int, end: int) -> Iterator[Block]:
        while start < end:
            self.seek(start)  # other readers share the file
            slot, text = marshal.loads(self.read(int.from_bytes(self.read(4))))
            start = self.tell()
            yield slot, text.split(SEPARATOR)
