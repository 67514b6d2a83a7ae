"""What lasts as long as a worker process: its crews, its event loop and the user's hooks."""

import contextlib
import inspect
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from acctsched.core.lazy_code import await_fully, check_ran
from acctsched.core.secrets import describe_error
from acctsched.errors import AcctschedError
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.callers import Crew
from acctsched.fleets.refresh.coroutines import CoroutineCrew, Loop
from acctsched.fleets.refresh.inline import Inline
from acctsched.fleets.refresh.summary import log_failure
from acctsched.fleets.refresh.threads import ThreadCrew
from acctsched.runtime.host import FleetCode, Runtime
from acctsched.runtime.outbox import log_outbox
from acctsched.runtime.timeouts import can_take_signals

_HOOK_SECONDS = 30

Caller = Crew | Inline


class Workshop:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.RLock()
        self._loop: Loop | None = None
        self._idle: dict[str, queue.LifoQueue[Crew]] = {}
        self._crews: list[Crew] = []
        self._hooks_run = 0
        self._has_started = False
        #: Those whose outcomes are not all stored. They may outlive their task.
        self.batches: set[Batch] = set()

    @classmethod
    def of(cls, runtime: Runtime) -> "Workshop":
        workshop: Workshop = runtime.process_state.get(cls) or runtime.process_state.setdefault(
            cls, cls(runtime)
        )
        return workshop

    @contextlib.contextmanager
    def caller_for(self, code: FleetCode, patience: float) -> Iterator[Caller | None]:
        """None if another task of this process is using the fleet's crew."""
        self._start_up()
        concurrency = code.definition.places
        is_shared = code.definition.is_async or concurrency > 1
        if not is_shared and can_take_signals():
            yield Inline(code.handler, self._runtime.host)
            return
        name = code.definition.name
        with self._lock:
            # With no concurrency of its own, a fleet has a place for each of the worker's threads.
            if name not in self._idle or (not is_shared and self._idle[name].empty()):
                self._crews.append(crew := self._new_crew(code, concurrency, is_shared))
                self._idle.setdefault(name, queue.LifoQueue()).put(crew)
        try:
            crew = self._idle[name].get(timeout=patience)
        except queue.Empty:
            yield None
            return
        if crew.detaches:
            self._runtime.host.protect_calls(self.has_live_calls)
        try:
            yield crew
        finally:
            self._idle[name].put(crew)

    @property
    def loop_is_blocked(self) -> bool:
        return self._loop is not None and self._loop.is_blocked

    def has_live_calls(self, besides: Batch | None = None) -> bool:
        """Whether any call is in flight that may still end in time."""
        is_blocked = self.loop_is_blocked
        batches = self.batches - {besides}
        return any(each.has_live_calls and not (is_blocked and each.is_async) for each in batches)

    def report_finished(self) -> None:
        for batch in self.batches.copy():
            if not (batch.running or batch.unstarted or batch.is_settled):
                batch.report()

    def drain(self) -> None:
        """Wait for the calls in flight. Each has its timeout."""
        while not all(batch.is_settled for batch in self.batches.copy()):
            time.sleep(0.002)
            self.report_finished()
        log_outbox.flush(0.2)

    def close(self) -> None:
        self.drain()
        while self.has_live_calls():
            time.sleep(0.01)
        for hook in self._runtime.hooks.shutdown if self._has_started else ():
            try:
                self._run_hook(hook)
            except Exception as error:
                log_failure("A shutdown hook", describe_error(error), error)
        for crew in self._crews:
            crew.close()
        if self._loop:
            self._loop.close()
        self._runtime.process_state.clear()

    def _start_up(self) -> None:
        with self._lock:
            for hook in self._runtime.hooks.startup[self._hooks_run :]:
                try:
                    self._run_hook(hook)
                except Exception as error:
                    log_failure("A startup hook", describe_error(error), error)
                    raise AcctschedError(
                        f"A startup hook failed: {describe_error(error)}"
                    ) from None
                self._hooks_run += 1
            self._has_started = True

    def _run_hook(self, hook: Callable[[], Any]) -> None:
        if inspect.isawaitable(result := hook()):
            self._event_loop().wait_for(await_fully(result, "The hook"), _HOOK_SECONDS)
        else:
            check_ran(result, "The hook")

    def _event_loop(self) -> Loop:
        self._loop = self._loop or Loop()
        return self._loop

    def _new_crew(self, code: FleetCode, size: int, is_shared: bool) -> Crew:
        if code.definition.is_async:
            return CoroutineCrew(code.handler, self._runtime.host, size, self._event_loop())
        return ThreadCrew(code.handler, self._runtime.host, size, detaches=is_shared)
