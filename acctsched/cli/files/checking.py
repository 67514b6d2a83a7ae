"""Checking a whole file before any of it is used, in constant memory."""

from __future__ import annotations

import contextlib
import csv
import marshal
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, TYPE_CHECKING, BinaryIO

from acctsched.cli.files.options import Reading
from acctsched.cli.files.reader import read_ids
from acctsched.cli.progress import progress_bar
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet

CHUNK_IDS = 20_000


class CheckedIds:
    """Kept in a temporary file, because standard input cannot be read twice."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        self.count = 0
        self._file = file
        self._chunk_bytes: list[int] = []

    def extend(self, ids: list[int | str]) -> None:
        self._chunk_bytes.append(self._file.write(marshal.dumps(ids)))
        self.count += len(ids)

    def replay(self, report: Callable[[int], None]) -> Iterator[int | str]:
        self._file.seek(0)
        done = 0
        for size in self._chunk_bytes:
            ids = marshal.loads(self._file.read(size))
            yield from ids
            done += len(ids)
            report(done)


@contextlib.contextmanager
def checked_ids(file: BinaryIO, fleet: Fleet, reading: Reading) -> Iterator[CheckedIds]:
    name = str(getattr(file, "name", "<stdin>"))
    size = _size(file)
    with tempfile.TemporaryFile() as scratch:
        checked = CheckedIds(scratch, name)
        try:
            ids = read_ids(file, name, fleet, reading)
            with progress_bar("Checking", size) as report:
                while chunk := list(islice(ids, CHUNK_IDS)):
                    checked.extend(chunk)
                    report(file.tell() if size else 0)
        except (AcctschedError, UnicodeError, OSError, EOFError, csv.Error, zlib.error) as error:
            cause = str(error).removesuffix(".")
            raise AcctschedError(f"{name}: {cause}. Nothing was changed.") from error
        yield checked


def _size(file: BinaryIO) -> int | None:
    if not file.seekable():
        return None
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    return end
