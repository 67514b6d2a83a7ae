"""The three ways to call a handler: inline, on threads, or on the event loop.

Each takes calls from a Batch and tells it how they end. Only the batch talks to Redis.

Every call gets a copy of a context. Inline that is the task's. A pool's runners start from an empty
one, as they must not share what the task has, such as a web framework's database session.
"""

import asyncio
import contextlib
import functools
import queue
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any, Protocol

from acctsched.fleets.definition import Handler
from acctsched.fleets.refresh.batch import Batch, Call
from acctsched.fleets.refresh.event_loop import EventLoop, TaskRunner, current_runner
from acctsched.fleets.refresh.invocation import Invoke, call_plain, invocation_for
from acctsched.limits.retry_after import RetryAfter, ungrouped
from acctsched.limits.takers import Taker, find_taker, finding_taker
from acctsched.runtime.host import Host
from acctsched.runtime.timeouts import GRACE_SECONDS, REPEAT_SECONDS, CallTimeout, Interrupter


class InlineCaller:
    """Calls a plain handler in the task's own main thread, where a signal can interrupt it."""

    size = free = 1
    timed_out = 0
    outlives_task = is_full = False
    executor = None

    def __init__(self, handler: Handler, host: Host) -> None:
        self._handler, self._host = handler, host
        self._is_replaceable = host.replaces_process()
        # Outside a prefork pool, Ctrl-C is meant for the worker and is no failure of an account.
        self._not_failures = () if self._is_replaceable else (KeyboardInterrupt,)
        self.has_interrupted = False
        host.prepare_context()

    def start(self, batch: Batch, calls: Iterator[Call]) -> None:
        """Make all the calls, one after another, and return when they have ended."""
        invoke, handler = invocation_for(self._handler, batch)
        running, told_to_stop = batch.running, batch.stops.told
        is_bulk, cursors = batch.is_bulk, batch.cursors.stored

        def time_left() -> float:
            now = time.monotonic()
            return min(running.values(), default=now) + batch.timeout - now

        def time_out() -> None:
            for at in list(running):
                batch.time_out(at)
            if self._is_replaceable:
                batch.stop_starting()

        interrupter = Interrupter(time_left, call_plain.__code__, time_out)
        began = time.monotonic()
        with interrupter.armed(), finding_taker(lambda: batch.taker_of(min(running, default=0))):
            for at, payload in calls:
                try:
                    invoke(handler, copy_context(), payload)
                    if told_to_stop:
                        batch.put_off_if_stopped(at, payload)
                except self._not_failures:
                    batch.drop_lease()
                    raise
                except BaseException as error:
                    batch.end(at, payload, error)
                    self._host.tidy(after_failure=True)
                    continue
                if is_bulk or cursors or payload.cursor is not None:
                    batch.end(at, payload, None)
                else:
                    del running[at]  # This is all that `end` would do, and much faster.
        batch.endings.call_times.append(time.monotonic() - began)
        self.has_interrupted |= interrupter.has_raised

    def wait_for_room(self, count: int, until: float) -> bool:
        """Return True, as no call outlasts `start`."""
        return True

    def pause(self, seconds: float) -> None:
        """Sleep, while waiting for a permit."""
        time.sleep(seconds)

    def watch(self) -> bool:
        """Return False. `Batch.watch` finds an inline call that ignores its signal."""
        return False


class Runner(Protocol):
    """A thread or asyncio task of a CallPool, which makes one call after another."""

    def interrupt(self) -> None:
        """Try to end the call in progress."""

    def has_ended(self) -> bool:
        """Whether the runner is gone, and with it all work of its call."""


@dataclass(eq=False, slots=True)
class ActiveCall:
    """A call that a pool has taken from its batch. Its times are by the monotonic clock."""

    batch: Batch
    invoke: Invoke
    handler: Handler
    at: int
    payload: Any
    deadline: float
    runner: Runner | None = None
    interrupted_at: float = 0


class _CurrentCall:
    """The call that one runner is making, for `take` to find."""

    call: ActiveCall

    def __init__(self) -> None:
        find_taker.set(self._taker)

    def _taker(self) -> Taker:
        return self.call.batch.taker_of(self.call.at)


class CallPool(ABC):
    """Makes up to `size` calls at once. A runner whose call times out is dropped for a new one."""

    #: A pool never raises at an unsafe point, so it never gives a reason to replace the process.
    has_interrupted = False
    #: Checkpoints are saved through this executor, if not on the call's own thread.
    executor: Executor | None = None
    _can_interrupt = True

    def __init__(self, handler: Handler, host: Host, size: int, *, outlives_task: bool) -> None:
        self.size = size
        #: Whether a refresh task may end while calls go on.
        self.outlives_task = outlives_task
        self._handler, self._host = handler, host
        self._active = 0
        self._source: tuple[Iterator[Call], Batch, Invoke, Handler] | None = None
        # The runner and the heartbeat race to pop a call from here, and the winner decides its
        # outcome.
        self._in_flight: dict[ActiveCall, bool] = {}
        self._timed_out: list[ActiveCall] = []
        self._changed = threading.Condition()

    @property
    def timed_out(self) -> int:
        """How many calls have timed out and not yet ended."""
        return len(self._timed_out)

    @property
    def is_full(self) -> bool:
        """Whether so many calls have timed out without ending that no more may start."""
        return len(self._timed_out) >= max(self.size, 4)

    @property
    def free(self) -> int:
        """How many more calls could start now."""
        return 0 if self.is_full else self.size - self._active

    def start(self, batch: Batch, calls: Iterator[Call]) -> None:
        """Start a runner for each free place. Each then takes from `calls` while there are any."""
        first_calls = []
        with self._changed:
            self._source = calls, batch, *invocation_for(self._handler, batch)
            while self.free and (call := self._take()):
                self._active += 1
                first_calls.append(call)
        if first_calls:
            self._start_runners(first_calls)

    def wait_for_room(self, count: int, until: float) -> bool:
        """Return whether `count` places were free by the monotonic time `until`."""
        with self._changed:
            return self._changed.wait_for(lambda: self.free >= count, until - time.monotonic())

    def pause(self, seconds: float) -> None:
        """Sleep while waiting for a permit, but wake when a place comes free."""
        with self._changed:
            self._changed.wait(seconds)

    def watch(self) -> bool:
        """Time out calls and interrupt them. Return whether one has gone on past its grace."""
        now = time.monotonic()
        for call in list(self._in_flight):
            if now > call.deadline and self._in_flight.pop(call, False):
                call.batch.time_out(call.at, goes_on=not self._can_interrupt)
                call.batch.endings.call_times.append(call.batch.timeout)
                self._timed_out.append(call)
                self._drop_runner()
        for call in list(self._timed_out):
            if call.runner and call.runner.has_ended():
                call.batch.end(call.at, call.payload, None)
                with self._changed:
                    self._timed_out.remove(call)
                    self._changed.notify_all()
            elif call.runner and now > call.interrupted_at + REPEAT_SECONDS:
                call.interrupted_at = now
                call.runner.interrupt()
        return any(now > call.deadline + GRACE_SECONDS + 0.5 for call in self._timed_out)

    @abstractmethod
    def _start_runners(self, first_calls: list[ActiveCall]) -> None: ...

    def close(self) -> None:  # noqa: B027
        """End the idle runners."""

    def _assign(self, call: ActiveCall, runner: Runner) -> bool:
        """Return False if the call timed out while it waited for its runner."""
        call.runner = runner
        return call in self._in_flight

    def _finish(self, call: ActiveCall, error: BaseException | None) -> bool:
        """End a call. Return False if it has timed out, as its runner has then been dropped."""
        if self._in_flight.pop(call, False):
            batch = call.batch
            batch.endings.call_times.append(time.monotonic() - call.deadline + batch.timeout)
            batch.end(call.at, call.payload, error)
            return True
        return False

    def _take_or_leave(self) -> ActiveCall | None:
        with self._changed:
            if (call := self._take()) is None:
                self._active -= 1
                self._changed.notify_all()
            return call

    def _drop_runner(self) -> None:
        with self._changed:
            self._active -= 1
            self._changed.notify_all()

    def _take(self) -> ActiveCall | None:
        if self._source and (taken := next(self._source[0], None)):
            (_, batch, invoke, handler), (at, payload) = self._source, taken
            call = ActiveCall(batch, invoke, handler, at, payload, time.monotonic() + batch.timeout)
            self._in_flight[call] = True
            return call
        return None


def _gevent() -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"] if monkey and monkey.is_module_patched("threading") else None


class _ThreadRunner:
    """The current thread, which under gevent is a greenlet."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        self._gevent = _gevent()
        self._greenlet = self._gevent and self._gevent.getcurrent()

    def interrupt(self) -> None:
        """Interrupt a greenlet, which gets the exception only where it waits.

        A real thread is left alone: it could get the exception between taking a lock and its `try`.
        """
        if self._gevent:
            self._gevent.kill(self._greenlet, CallTimeout)

    def has_ended(self) -> bool:
        return not self._thread.is_alive()


class ThreadPool(CallPool):
    """Calls a plain handler on long-lived threads, so that their database connections last."""

    def __init__(self, handler: Handler, host: Host, size: int, *, outlives_task: bool) -> None:
        super().__init__(handler, host, size, outlives_task=outlives_task)
        self._inbox: queue.Queue[ActiveCall | None] = queue.Queue()
        self._threads = 0
        self._can_interrupt = bool(_gevent())

    def close(self) -> None:
        """End the idle threads."""
        for _ in range(self._threads):
            self._inbox.put(None)

    def _start_runners(self, first_calls: list[ActiveCall]) -> None:
        for call in first_calls:
            self._inbox.put(call)
        with self._changed:
            missing = max(0, self._active - self._threads)
            self._threads += missing
        for _ in range(missing):
            work = functools.partial(Context().run, self._work)
            threading.Thread(target=work, name="acctsched-call", daemon=True).start()

    def _drop_runner(self) -> None:
        with self._changed:
            self._threads -= 1
            super()._drop_runner()

    def _work(self) -> None:
        runner = _ThreadRunner()
        self._host.prepare_context()
        # A greenlet's interrupt may come just after the handler has returned.
        with contextlib.suppress(CallTimeout):
            while (call := self._inbox.get()) and self._work_from(call, runner):
                self._host.tidy(after_failure=False)
        with contextlib.suppress(CallTimeout):
            self._host.tidy(after_failure=True)

    def _work_from(self, call: ActiveCall | None, runner: _ThreadRunner) -> bool:
        """Make calls while there are any. Return False once this runner has been dropped."""
        batch, current = None, _CurrentCall()
        while call:
            current.call = call
            if call.batch is not batch:
                batch = call.batch
                self._host.tidy(after_failure=False)
            if not (self._assign(call, runner) and self._finish(call, error := self._call(call))):
                return False
            if error:
                self._host.tidy(after_failure=True)
            call = self._take_or_leave()
        return True

    def _call(self, call: ActiveCall) -> BaseException | None:
        if call.batch.permit_of:
            call.batch.note_start(call.at)
        try:
            call.invoke(call.handler, copy_context(), call.payload)
            if call.batch.stops.told:
                call.batch.put_off_if_stopped(call.at, call.payload)
        except BaseException as error:
            return error
        return None


class CoroutinePool(CallPool):
    """Calls an async handler on the process's event loop."""

    def __init__(self, handler: Handler, host: Host, size: int, loop: EventLoop) -> None:
        super().__init__(handler, host, size, outlives_task=True)
        self._loop, self.executor = loop, loop.executor
        self._tidied_for: object = None
        self._tidying: dict[bool, asyncio.Task[None]] = {}
        # The loop itself keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()
        # Runners come and go, so they hand on the variables that hold a framework's connections.
        self._idle_contexts: list[Context] = []

    def _start_runners(self, first_calls: list[ActiveCall]) -> None:
        # The callback runs in a copy of this thread's context, which is the refresh task's.
        self._loop.loop.call_soon_threadsafe(self._create_tasks, first_calls)

    def _create_tasks(self, first_calls: list[ActiveCall]) -> None:
        for call in first_calls:
            runner = TaskRunner(self._loop)
            context = self._idle_contexts.pop() if self._idle_contexts else self._new_context()
            runner.task = self._loop.loop.create_task(self._work(runner, call, context))
            self._tasks.add(runner.task)
            runner.task.add_done_callback(self._tasks.discard)

    def _new_context(self) -> Context:
        context = Context()
        context.run(self._host.prepare_context)
        return context

    async def _work(self, runner: TaskRunner, call: ActiveCall | None, context: Context) -> None:
        for variable, value in context.items():
            variable.set(value)
        current_runner.set(runner)
        current = _CurrentCall()
        while call and self._assign(call, runner):
            current.call, failure = call, None
            try:
                if call.batch is not self._tidied_for or call.batch.permit_of:
                    await self._prepare(call)
                try:
                    await call.invoke(call.handler, copy_context(), call.payload)
                    if call.batch.stops.told:
                        call.batch.put_off_if_stopped(call.at, call.payload)
                finally:
                    if call.batch.cursors.saves:
                        await call.batch.finish_checkpoints(call.at)
            except BaseException as error:
                failure = ungrouped(error)
            if failure:
                goes_on = await self._finish_raised(call, failure)
            else:
                goes_on = self._finish(call, None)
            if not goes_on:
                return
            call = self._take_or_leave()
        if not self._active:
            await self._tidy(after_failure=False)
        self._idle_contexts.append(context)

    async def _finish_raised(self, call: ActiveCall, error: BaseException) -> bool:
        if isinstance(error, RetryAfter) and (error.scope == "quota" or error.quota_to_hold):
            # This outcome puts a hold in Redis at once, and the loop must not wait for that.
            call.batch.stop_starting_if_held(error)
            finishing = self._loop.executor.submit(self._finish, call, error)
            goes_on = await asyncio.wrap_future(finishing)
        else:
            goes_on = self._finish(call, error)
        if goes_on:
            await self._tidy(after_failure=True)
        return goes_on

    async def _prepare(self, call: ActiveCall) -> None:
        if call.batch is not self._tidied_for:
            # Runners that start meanwhile wait for the same tidying.
            await self._tidy(after_failure=False)
            self._tidied_for = call.batch
        call.batch.note_start(call.at)

    async def _tidy(self, *, after_failure: bool) -> None:
        """Let the host tidy its connections. Wait only briefly, as a hung query may block that."""
        if not self._host.needs_tidying():
            return
        task = self._tidying.get(after_failure)
        if task is None or task.done():
            task = asyncio.create_task(self._host.tidy_async(after_failure=after_failure))
            self._tidying[after_failure] = task
        await asyncio.wait([task], timeout=0.5)
