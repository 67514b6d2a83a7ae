"""The threads on which async code's calls block.

A loop's default executor is not used, as the app may fill it with slow work. Nor is another
ThreadPoolExecutor, which starts each thread from the loop: while a process's first calls are busy
with imports, that holds the loop up for 30 ms.
"""

import asyncio
import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

# This is below Celery's ten producers, so that the app's own publishing always finds one free.
_THREADS = 8
# A process's first call loads code and scripts. It runs alone for up to this long, as the loop
# would otherwise wait for the GIL behind every thread that does the same.
_HEAD_START_SECONDS = 0.2

Result = TypeVar("Result")
# This gets a call's result and its error.
_Outcome = asyncio.Future[tuple[Any, BaseException | None]]


class _Pool:
    _has_started: bool

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    async def run(self, action: Callable[[], Result]) -> Result:
        """Run `action` in the caller's context. Cancelling stops it only if it has not begun."""
        with self._starting:
            if not self._has_started:
                _start(self._start_threads)
                self._has_started = True
        outcome: _Outcome = asyncio.get_running_loop().create_future()
        self._calls.put((outcome, functools.partial(contextvars.copy_context().run, action)))
        result, error = await outcome
        if error is not None:
            raise error
        return cast(Result, result)

    def _reset(self) -> None:
        self._calls: queue.SimpleQueue[tuple[_Outcome, Callable[[], Any]]] = queue.SimpleQueue()
        self._starting = threading.Lock()
        self._has_started = False
        self._has_served = threading.Event()

    def _start_threads(self) -> None:
        with contextlib.suppress(RuntimeError):  # The system allows no more threads.
            _start(self._serve)
            self._has_served.wait(_HEAD_START_SECONDS)
            for _ in range(_THREADS - 2):
                _start(self._serve)
        self._serve()

    def _serve(self) -> None:
        _call(*self._calls.get())
        self._has_served.set()
        while True:
            _call(*self._calls.get())


def _start(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="acctsched-aio", daemon=True).start()


def _call(outcome: _Outcome, action: Callable[[], Any]) -> None:
    if outcome.cancelled():
        return
    result, error = None, None
    try:
        result = action()
    except BaseException as raised:
        error = raised
    with contextlib.suppress(RuntimeError):  # The loop has been closed.
        outcome.get_loop().call_soon_threadsafe(_settle, outcome, result, error)


def _settle(outcome: _Outcome, result: Any, error: BaseException | None) -> None:
    if not outcome.cancelled():
        outcome.set_result((result, error))


run_on_thread = _Pool().run
