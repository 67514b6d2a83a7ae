"""Calls a plain handler in the task's own main thread, where a signal can interrupt anything."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from acctsched.core.lazy_code import check_ran
from acctsched.fleets.account import Checkpoint
from acctsched.fleets.refresh.batch import Batch, Call
from acctsched.runtime.host import Handler, Host
from acctsched.runtime.timeouts import Interrupter


class Inline:
    size = free = 1
    lingering = 0
    detaches = is_clogged = False
    executor = None

    def __init__(self, handler: Handler, host: Host) -> None:
        self._handler, self._host = handler, host
        self._is_replaceable = host.replaces_process()
        # Meant for the process, and not blamed on an account.
        self._passes = () if self._is_replaceable else (KeyboardInterrupt,)
        self.has_interrupted = False

    def start(self, batch: Batch, calls: Iterator[Call]) -> None:
        handler, running = self._handler, batch.running
        is_bulk, cursors = batch.is_bulk, batch.cursors

        def time_left() -> float:
            now = time.monotonic()
            return min(running.values(), default=now) + batch.timeout - now

        def time_out() -> None:
            for at in list(running):
                batch.time_out(at)
            if self._is_replaceable:
                batch.stop_starting()

        interrupter = Interrupter(time_left, call_plain.__code__, time_out)
        with _timed(batch), interrupter.armed():
            for at, payload in calls:
                try:
                    call_plain(handler, payload)
                except self._passes:
                    batch.abandon()
                    raise
                except BaseException as error:
                    batch.end(at, payload, error)
                    self._host.tidy(after_failure=True)
                    continue
                if is_bulk or cursors or payload.cursor is not None:
                    batch.end(at, payload, None)
                else:
                    del running[at]  # all that `end` would do
        self.has_interrupted |= interrupter.has_raised

    def wait_for_places(self, count: int, until: float) -> bool:
        return True

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def watch(self) -> bool:
        """The batch finds a call that ignores the signal, as the heartbeat watches it."""
        return False


@contextlib.contextmanager
def _timed(batch: Batch) -> Iterator[None]:
    began = time.monotonic()
    yield
    batch.note_time(time.monotonic() - began)


def call_plain(handler: Handler, payload: Any) -> None:
    result = handler(payload)
    # A plain handler's checkpoint is saved already, though it can be awaited.
    if result is not None and not isinstance(result, Checkpoint):
        check_ran(result, "The handler")
