"""A sequence of plain values, kept in a temporary file once it is large."""

import marshal
import tempfile
from collections.abc import Iterator
from typing import Any

from acctsched.errors import AcctschedError


class Spool(tempfile.SpooledTemporaryFile[bytes]):
    """Append every value, and then read them any number of times."""

    def __init__(self) -> None:
        super().__init__(max_size=4_000_000)
        #: The position of the next value, from which `values` can start or at which it can stop.
        self.end = 0

    def append(self, value: Any) -> None:
        """Add a value that `marshal` can write. Do not append once reading has begun."""
        # Spelling integers out as JSON would make a large import a tenth slower.
        record = marshal.dumps(value)
        try:
            self.end += self.write(len(record).to_bytes(4) + record)
        except OSError as error:
            raise AcctschedError(
                f"Cannot write a temporary file: {error.strerror}. Set TMPDIR to another folder."
            ) from None

    def values(self, start: int = 0, end: int | None = None) -> Iterator[Any]:
        """Yield the values between two positions that `end` has given, or all of them."""
        while start < (self.end if end is None else end):
            self.seek(start)  # Other readers share the file.
            value = marshal.loads(self.read(int.from_bytes(self.read(4))))
            start = self.tell()
            yield value
