"""The handler's own record of its calls, so that the demo need not take acctsched's word."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from acctsched.cli.demo.outage import ProviderDown

RECORD_VARIABLE = "SAMPLE_CALL_RECORD"


class Call(NamedTuple):
    account_id: int
    at: float
    ok: bool
    provider_down: bool = False


@contextlib.contextmanager
def recorded(account_id: int) -> Iterator[None]:
    started, ok, down = time.time(), False, False
    try:
        yield
        ok = True
    except ProviderDown:
        down = True
        raise
    finally:
        if path := os.environ.get(RECORD_VARIABLE):
            with open(path, "a") as record:
                record.write(f"{account_id} {started} {ok:d} {down:d}\n")


class CallRecord:
    """Follows the file that the worker processes append to."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self.path = path
        self._offset = 0

    def new_calls(self) -> list[Call]:
        with self.path.open("rb") as record:
            record.seek(self._offset)
            lines = [line for line in record if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        return [
            Call(int(id_), float(at), ok == b"1", down == b"1")
            for id_, at, ok, down in map(bytes.split, lines)
        ]
