"""Lists of tokens, kept in a temporary file once there are many."""

import marshal
import tempfile
from collections.abc import Iterator

from acctsched.store.pages import SEPARATOR


class Spool(tempfile.SpooledTemporaryFile[bytes]):
    def __init__(self) -> None:
        super().__init__(max_size=100_000)
        self.count = 0
        self._sizes: list[int] = []

    def put(self, tokens: list[str], slot: int = 0) -> None:
        if tokens:
            self._sizes.append(self.write(marshal.dumps((slot, SEPARATOR.join(tokens)))))
            self.count += len(tokens)

    def blocks(self) -> Iterator[tuple[int, list[str]]]:
        self.seek(0)
        for size in self._sizes:
            slot, text = marshal.loads(self.read(size))
            yield slot, text.split(SEPARATOR)
