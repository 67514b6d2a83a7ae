"""Calls a plain handler in the task's own main thread, where a signal can interrupt anything."""

import inspect
import time
from collections.abc import Iterator
from typing import Any

from acctsched.engine.batch import Batch, Call
from acctsched.engine.process import interrupt_overdue_calls
from acctsched.engine.runtime import Handler


class Inline:
    size = free = 1
    detaches = False

    def __init__(self, handler: Handler, passes: tuple[type[BaseException], ...]) -> None:
        """`passes` are the exceptions that are meant for the process, not blamed on an account."""
        self._handler, self._passes = handler, passes

    def start(self, batch: Batch, calls: Iterator[Call]) -> None:
        handler, running, is_simple = self._handler, batch.running, batch.is_simple

        def time_left() -> float:
            now = time.monotonic()
            return min(running.values(), default=now) + batch.timeout - now

        def time_out() -> None:
            for at in list(running):
                batch.time_out(at)

        with interrupt_overdue_calls(time_left, call_plain.__code__, time_out):
            for at, payload in calls:
                try:
                    call_plain(handler, payload)
                except self._passes:
                    batch.abandon()
                    raise
                except BaseException as error:
                    batch.end(at, payload, error)
                    continue
                if is_simple and payload.cursor is None:
                    del running[at]
                else:
                    batch.end(at, payload, None)

    def wait_for_places(self, count: int, until: float) -> bool:
        return True

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def watch(self, any_stuck: bool) -> bool:
        return any_stuck


def call_plain(handler: Handler, payload: Any) -> None:
    result = handler(payload)
    if result is not None and (inspect.iscoroutine(result) or inspect.isgenerator(result)):
        result.close()
        raise TypeError("The handler returned a coroutine or generator, so its body never ran.")
