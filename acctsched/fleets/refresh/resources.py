"""What a process keeps for its handlers and listeners: call pools, the event loop and hooks."""

import asyncio
import contextlib
import inspect
import logging
import queue
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar, cast

from acctsched.core.lazy_code import await_fully, check_ran
from acctsched.core.secrets import describe_error
from acctsched.errors import AcctschedError
from acctsched.fleets.definition import FleetCode
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.callers import CallPool, CoroutinePool, InlineCaller, ThreadPool
from acctsched.fleets.refresh.event_loop import EventLoop
from acctsched.runtime.host import Runtime
from acctsched.runtime.log import log_now
from acctsched.runtime.outbox import log_outbox
from acctsched.runtime.timeouts import can_take_signals

_HOOK_SECONDS = 30
# On a threads pool, two refresh tasks may both find that the process has no resources yet.
_creating = threading.Lock()

Caller = CallPool | InlineCaller


class BackgroundWork(Protocol):
    """Work beside the process's tasks, such as a listener's thread."""

    def is_live(self) -> bool:
        """Whether it is busy with something that may still end in time."""


Work = TypeVar("Work", bound=BackgroundWork)


class ProcessResources:
    """What outlasts a single task in one process. `close` ends it all."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.RLock()
        self._loop: EventLoop | None = None
        self._idle: dict[str, queue.LifoQueue[CallPool]] = {}
        self._pools: list[CallPool] = []
        self._background: dict[str, BackgroundWork] = {}
        self._hooks_run = 0
        self._has_started = False
        #: These batches still have a lease. They may outlive their task.
        self.batches: set[Batch] = set()

    @classmethod
    def of(cls, runtime: Runtime) -> "ProcessResources":
        """Return the process's resources, which the first use creates."""
        with _creating:
            runtime.resources = runtime.resources or cls(runtime)
        return runtime.resources

    @contextlib.contextmanager
    def caller_for(self, code: FleetCode, patience: float) -> Iterator[Caller | None]:
        """Lend the fleet's caller, or None if another task keeps it for longer than `patience`."""
        self.start_up()
        concurrency = code.definition.calls_at_once
        is_shared = code.definition.is_async or concurrency > 1
        if not is_shared and can_take_signals():
            yield InlineCaller(code.handler, self._runtime.host)
            return
        name = code.definition.name
        with self._lock:
            # A fleet with no concurrency of its own gets a pool of one for each thread of the
            # worker.
            if name not in self._idle or (not is_shared and self._idle[name].empty()):
                self._pools.append(pool := self._new_pool(code, concurrency, is_shared))
                self._idle.setdefault(name, queue.LifoQueue()).put(pool)
        try:
            pool = self._idle[name].get(timeout=patience)
        except queue.Empty:
            yield None
            return
        if pool.outlives_task:
            self._runtime.host.protect_calls(self)
        try:
            yield pool
        finally:
            self._idle[name].put(pool)

    def start_up(self) -> None:
        """Run those of the startup hooks that have not run in this process."""
        with self._lock:
            for hook in self._runtime.hooks.startup[self._hooks_run :]:
                try:
                    self._run_hook(hook)
                except Exception as error:
                    message = f"A startup hook failed: {describe_error(error)}"
                    log_now(logging.ERROR, "%s", message, error=error)
                    raise AcctschedError(message) from None
                self._hooks_run += 1
            self._has_started = True

    def background_work(self, name: str, create: Callable[[], Work]) -> Work:
        """Return the work of this name, which the process waits for before it exits."""
        with self._lock:
            if name not in self._background:
                self._background[name] = create()
        return cast(Work, self._background[name])

    def start_on_loop(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        """Start a coroutine on the process's event loop, from another thread."""
        with self._lock:
            return asyncio.run_coroutine_threadsafe(coroutine, self._event_loop().loop)

    @property
    def loop_is_blocked(self) -> bool:
        """Whether some code keeps the event loop from running."""
        return self._loop is not None and self._loop.is_blocked

    def has_live_calls(self, besides: Batch | None = None) -> bool:
        """Whether any call is in flight that may still end in time."""
        is_listening = any(each.is_live() for each in self._background.copy().values())
        return is_listening or self.has_live_refreshes(besides)

    def has_live_refreshes(self, besides: Batch | None = None) -> bool:
        """Like `has_live_calls`, but only for handlers. No call on a blocked loop can end."""
        is_blocked = self.loop_is_blocked
        batches = self.batches - {besides}
        return any(each.has_live_calls and not (is_blocked and each.is_async) for each in batches)

    def report_finished(self) -> None:
        """Report each batch whose calls have all ended, without waiting for the heartbeat."""
        for batch in self.batches.copy():
            batch.report_if_done()

    def drain(self) -> None:
        """Wait for the calls in flight. Each has its timeout."""
        while not all(batch.is_settled for batch in self.batches.copy()):
            time.sleep(0.002)
            self.report_finished()
        log_outbox.flush(0.2)

    def close(self) -> None:
        """Wait for the calls in flight, run the shutdown hooks, and end the pools and the loop."""
        self.drain()
        while self.has_live_calls():
            time.sleep(0.01)
        for hook in self._runtime.hooks.shutdown if self._has_started else ():
            try:
                self._run_hook(hook)
            except Exception as error:
                log_now(
                    logging.ERROR, "A shutdown hook failed: %s", describe_error(error), error=error
                )
        for pool in self._pools:
            pool.close()
        if self._loop:
            self._loop.close()
        self._runtime.resources = None

    def _run_hook(self, hook: Callable[[], Any]) -> None:
        if inspect.isawaitable(result := hook()):
            self._event_loop().wait_for(await_fully(result, "The hook"), _HOOK_SECONDS)
        else:
            check_ran(result, "The hook")

    def _event_loop(self) -> EventLoop:
        self._loop = self._loop or EventLoop()
        return self._loop

    def _new_pool(self, code: FleetCode, size: int, is_shared: bool) -> CallPool:
        if code.definition.is_async:
            return CoroutinePool(code.handler, self._runtime.host, size, self._event_loop())
        return ThreadPool(code.handler, self._runtime.host, size, outlives_task=is_shared)
