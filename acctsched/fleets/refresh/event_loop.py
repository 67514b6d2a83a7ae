"""The event loop on which async handlers and hooks run. It lasts as long as the process."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from acctsched.runtime.timeouts import GRACE_SECONDS


class EventLoop:
    """One loop serves all of a process's fleets, so that they can share clients."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        _note_threads(self.loop)
        #: Requests to Redis run here, as handlers may fill the loop's default executor.
        self.executor = ThreadPoolExecutor(16, "acctsched-store")
        self._closing = False
        self._asked_at: float | None = None
        self._thread = threading.Thread(target=self._run, name="acctsched-loop", daemon=True)
        self._thread.start()

    def wait_for(self, awaitable: Awaitable[Any], seconds: float) -> None:
        """From another thread, run `awaitable` on the loop and wait up to `seconds` for it."""
        asyncio.run_coroutine_threadsafe(asyncio.wait_for(awaitable, seconds), self.loop).result(
            seconds + 1
        )

    def cancel(self, task: "asyncio.Task[Any]") -> None:
        """Cancel a task from another thread, and time the loop's answer for `is_blocked`."""

        def answer() -> None:
            self._asked_at = None
            task.cancel()

        self._asked_at = self._asked_at or time.monotonic()
        self.loop.call_soon_threadsafe(answer)

    @property
    def is_blocked(self) -> bool:
        """Whether a request to cancel a task has gone unanswered for longer than the grace."""
        asked_at = self._asked_at
        return asked_at is not None and time.monotonic() > asked_at + GRACE_SECONDS

    def close(self) -> None:
        """Stop the loop, and wait up to a second for its thread."""
        self._closing = True
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(1)
        self.executor.shutdown(wait=False)

    def _run(self) -> None:
        while not self._closing:
            # asyncio lets these two out of a task that a handler has started.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
        self.loop.close()


class TaskRunner:
    """A runner of a CoroutinePool: an asyncio task that makes one call after another."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self.task: asyncio.Task[None]
        #: These threads are doing work for it, as by `asyncio.to_thread`. Cancelling stops none.
        self.threads: set[int] = set()

    def interrupt(self) -> None:
        """Cancel the task."""
        self._loop.cancel(self.task)

    def has_ended(self) -> bool:
        """Whether the task and all its work on threads have ended."""
        return self.task.done() and not self.threads


current_runner: ContextVar[TaskRunner | None] = ContextVar("acctsched_runner", default=None)


def _note_threads(loop: Any) -> None:
    """Make the loop record which call each piece of work on a thread belongs to."""
    run_in_executor = loop.run_in_executor

    def run_and_note(executor: Any, function: Callable[..., Any], *args: Any) -> Any:
        runner = current_runner.get()
        if runner is None or not isinstance(executor, ThreadPoolExecutor | None):
            return run_in_executor(executor, function, *args)

        def run() -> Any:
            runner.threads.add(thread := threading.get_ident())
            try:
                return function(*args)
            finally:
                runner.threads.discard(thread)

        return run_in_executor(executor, run)

    loop.run_in_executor = run_and_note
