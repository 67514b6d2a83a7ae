"""Ends the process before its lease does, if C code keeps every Python thread from running."""

import contextlib
import faulthandler
import threading
from collections.abc import Callable, Iterator

from acctsched.runtime.heartbeat import Pulse


class _Watchdog:
    """Arming starts a thread, so it stays armed between calls that follow each other closely."""

    def __init__(self) -> None:
        # Not the usual pulse, which may be waiting on Redis.
        self._pulse = Pulse()
        self._lock = threading.Lock()
        self._seconds, self._crash_log = 0.0, 2
        self._guarding = self._armed = self._watched = False
        self._has_calls: Callable[[], bool] = lambda: False
        self._may_end_process: Callable[[], bool] = lambda: False

    @contextlib.contextmanager
    def guarding(self, lease: int, crash_log: int) -> Iterator[None]:
        with self._lock:
            self._seconds, self._guarding = lease / 1000 * 0.8, True
            self._crash_log = crash_log
            if not self._armed:
                self._arm()
            if not self._watched:
                self._watched = True
                self._pulse.add(self._keep)
        try:
            yield
        finally:
            self._guarding = False

    def guard_calls(self, any_held: Callable[[], bool], may_end: Callable[[], bool]) -> None:
        """After `guarding` ends, go on while calls are held, whenever the process may be ended."""
        self._has_calls, self._may_end_process = any_held, may_end

    def rest(self) -> None:
        """Before a task that is not ours."""
        if self._armed and not self._guarding:
            with self._lock:
                self._disarm()

    def _keep(self) -> bool:
        with self._lock:
            self._watched = self._guarding or self._has_calls()
            is_needed = self._guarding or (self._watched and self._may_end_process())
            (self._arm if is_needed else self._disarm)()
            return self._watched

    def _arm(self) -> None:
        faulthandler.dump_traceback_later(self._seconds, exit=True, file=self._crash_log)
        self._armed = True

    def _disarm(self) -> None:
        if self._armed:
            faulthandler.cancel_dump_traceback_later()
        self._armed = False


watchdog = _Watchdog()
