"""Checking a whole file before any of it is used, in constant memory."""

from __future__ import annotations

import contextlib
import csv
import io
import marshal
import os
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, TYPE_CHECKING, BinaryIO

from acctsched.cli.files.reader import read_ids
from acctsched.cli.progress import progress_bar
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet

CHUNK_IDS = 20_000


class Spool:
    """Checked ids in a temporary file, because standard input cannot be read twice."""

    def __init__(self, file: IO[bytes]) -> None:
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
def checked_ids(
    file: BinaryIO, fleet: Fleet, *, column: str | None, plain: bool, encoding: str
) -> Iterator[Spool]:
    # Undecodable bytes matter only inside an id, where they are refused with their line.
    text = io.TextIOWrapper(file, encoding=encoding, errors="surrogateescape", newline="")
    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    with tempfile.TemporaryFile() as scratch:
        spool = Spool(scratch)
        try:
            ids = read_ids(text, file.name, fleet, column=column, plain=plain)
            with progress_bar("Checking", size) as report:
                while chunk := list(islice(ids, CHUNK_IDS)):
                    spool.extend(chunk)
                    report(file.tell() if size else 0)
        except (AcctschedError, UnicodeError, OSError, csv.Error) as error:
            cause = str(error).removesuffix(".")
            raise AcctschedError(f"{file.name}: {cause}. Nothing was changed.") from error
        yield spool
