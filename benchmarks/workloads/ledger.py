"""One byte per id in a shared file. Every contender's handler marks it, and that is the proof."""

import mmap
import os
import time

from tests.support.ledger import append, read

FIRST_ID = 10_000_000
_CAPACITY = 3_000_000


def _path(name):
    return f"{os.environ['BENCH_LEDGER']}.{name}"


def shared_bytes(name, size):
    with open(_path(name), "a+b") as file:
        file.truncate(size)
        return mmap.mmap(file.fileno(), size)


class Ledger:
    def __init__(self):
        self.marks = shared_bytes("marks", _CAPACITY)

    def time_until_all(self, count, start, limit=300):
        """Call `start`, and return the seconds until `count` ids have each been handled.

        `start` may return the instant that the work really began.
        """
        self.marks[:] = bytes(_CAPACITY)
        began = time.time()
        began = start() or began
        missing = 0
        while (missing := self.marks.find(b"\0", missing, count)) >= 0:
            if time.time() > began + limit:
                raise AssertionError(f"id {FIRST_ID + missing} was never handled")
            time.sleep(0.005)
        return time.time() - began


class Turns:
    """For each id, its calls, and the whole seconds from the start of its step to the last one."""

    def __init__(self):
        size = int(os.environ["BENCH_ACCOUNTS"])
        self.calls, self.lateness = shared_bytes("calls", size), shared_bytes("lateness", size)

    def of_slot(self, slot):
        members = slice((slot - FIRST_ID) % 15, None, 15)
        return self.calls[members], self.lateness[members]


def ids(count):
    return range(FIRST_ID, FIRST_ID + count)


def note(name, value):
    append(_path(name), value=value)


def notes(name):
    return [each["value"] for each in read(_path(name))]
