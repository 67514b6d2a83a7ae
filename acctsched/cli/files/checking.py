"""Checking a whole file before any of it is used, in constant memory."""

import contextlib
import csv
import io
import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from acctsched import Fleet
from acctsched.cli.files.options import Reading, Source
from acctsched.cli.files.reader import read_ids
from acctsched.cli.progress import progress_bar
from acctsched.errors import AcctschedError

CHUNK_IDS = 20_000


class CheckedIds(tempfile.SpooledTemporaryFile[bytes]):
    """Kept in a temporary file, because standard input cannot be read twice."""

    def __init__(self, source: Source) -> None:
        super().__init__(max_size=1_000_000)
        self.source, self.count = source, 0

    def extend(self, ids: list[int | str]) -> None:
        self.write(json.dumps(ids).encode() + b"\n")
        self.count += len(ids)

    def replay(self, report: Callable[[int], None] = lambda done: None) -> Iterator[int | str]:
        self.seek(0)
        done = 0
        for line in self:
            yield from (ids := json.loads(line))
            report(done := done + len(ids))


@contextlib.contextmanager
def checked_ids(file: Any, fleet: Fleet, reading: Reading) -> Iterator[CheckedIds]:
    name, data = str(getattr(file, "name", "<stdin>")), io.BufferedReader(file)
    size = os.path.getsize(name) if os.path.isfile(name) else None
    with CheckedIds(Source(name, fleet.name, fleet.id_type, reading)) as checked:
        try:
            ids = read_ids(data, checked.source)
            with progress_bar("Checking", size) as report:
                while chunk := list(islice(ids, CHUNK_IDS)):
                    checked.extend(chunk)
                    report(data.tell() if size else 0)
        except (AcctschedError, UnicodeError, OSError, EOFError, csv.Error, zlib.error) as error:
            cause = str(error).removesuffix(".")
            raise AcctschedError(f"{name}: {cause}. Nothing was changed.") from error
        yield checked
