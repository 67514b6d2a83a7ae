"""Calls an async handler on an event loop that lasts as long as the process."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from acctsched.core.lazy_code import await_fully
from acctsched.fleets.account import RetryAfter
from acctsched.fleets.refresh.callers import Crew, Flight
from acctsched.runtime.host import Handler, Host
from acctsched.runtime.timeouts import GRACE_SECONDS


class Loop:
    """One for all of a process's fleets, so that they can share clients."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        _note_threads(self.loop)
        #: For requests to Redis. The loop's default executor is the handlers' to fill.
        self.executor = ThreadPoolExecutor(16, "acctsched-store")
        self._closing = False
        self._asked_at: float | None = None
        self._thread = threading.Thread(target=self._run, name="acctsched-loop", daemon=True)
        self._thread.start()

    def wait_for(self, awaitable: Awaitable[Any], seconds: float) -> None:
        asyncio.run_coroutine_threadsafe(asyncio.wait_for(awaitable, seconds), self.loop).result(
            seconds + 1
        )

    def cancel(self, task: "asyncio.Task[Any]") -> None:
        def answer() -> None:
            self._asked_at = None
            task.cancel()

        self._asked_at = self._asked_at or time.monotonic()
        self.loop.call_soon_threadsafe(answer)

    @property
    def is_blocked(self) -> bool:
        asked_at = self._asked_at
        return asked_at is not None and time.monotonic() > asked_at + GRACE_SECONDS

    def close(self) -> None:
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


class _Task:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.task: asyncio.Task[None]
        #: Its work on threads, as by `asyncio.to_thread`, which cancelling does not stop.
        self.threads: set[int] = set()

    def interrupt(self) -> None:
        self._loop.cancel(self.task)

    def has_ended(self) -> bool:
        return self.task.done() and not self.threads


_current_place: ContextVar[_Task | None] = ContextVar("acctsched_place", default=None)


def _note_threads(loop: Any) -> None:
    """Make the loop record which call each piece of work on a thread belongs to."""
    run_in_executor = loop.run_in_executor

    def run_and_note(executor: Any, function: Callable[..., Any], *args: Any) -> Any:
        place = _current_place.get()
        if place is None or not isinstance(executor, ThreadPoolExecutor | None):
            return run_in_executor(executor, function, *args)

        def run() -> Any:
            place.threads.add(thread := threading.get_ident())
            try:
                return function(*args)
            finally:
                place.threads.discard(thread)

        return run_in_executor(executor, run)

    loop.run_in_executor = run_and_note


class CoroutineCrew(Crew):
    def __init__(self, handler: Handler, host: Host, size: int, loop: Loop) -> None:
        super().__init__(handler, host, size, detaches=True)
        self._loop, self.executor = loop, loop.executor
        self._tidied_for: object = None
        self._tidying: dict[bool, asyncio.Task[None]] = {}
        # The loop itself keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    def _open_places(self, flights: list[Flight]) -> None:
        self._loop.loop.call_soon_threadsafe(self._create_tasks, flights)

    def _create_tasks(self, flights: list[Flight]) -> None:
        for flight in flights:
            place = _Task(self._loop)
            place.task = self._loop.loop.create_task(self._work(place, flight))
            self._tasks.add(place.task)
            place.task.add_done_callback(self._tasks.discard)

    async def _work(self, place: _Task, flight: Flight | None) -> None:
        handler: Any = self._handler
        _current_place.set(place)
        while flight and self._board(flight, place):
            failure = None
            try:
                if flight.batch is not self._tidied_for:
                    # Places that start meanwhile wait for the same tidying.
                    await self._tidy(after_failure=False)
                    self._tidied_for = flight.batch
                try:
                    await await_fully(await handler(flight.payload), "The handler")
                finally:
                    if flight.batch.checkpoints:
                        await flight.batch.finish_checkpoints(flight.at)
            except BaseException as error:
                failure = error
            if isinstance(failure, RetryAfter) and failure.scope == "quota":
                # This outcome is stored at once, and the loop must not wait for Redis.
                flight.batch.stop_starting()
                landing = self._loop.executor.submit(self._land, flight, failure)
                if not await asyncio.wrap_future(landing):
                    return
            elif not self._land(flight, failure):
                return
            if failure:
                await self._tidy(after_failure=True)
            flight = self._take_or_leave()
        if not self._active:
            await self._tidy(after_failure=False)

    async def _tidy(self, *, after_failure: bool) -> None:
        """It may queue behind another call's hung query, so no call waits long for it."""
        task = self._tidying.get(after_failure)
        if task is None or task.done():
            task = asyncio.create_task(self._host.tidy_async(after_failure=after_failure))
            self._tidying[after_failure] = task
        await asyncio.wait([task], timeout=0.5)
