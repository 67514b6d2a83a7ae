"""Ends the process before its lease does, if C code keeps every Python thread from running."""

import contextlib
import faulthandler
import threading
from collections.abc import Callable, Iterator

from acctsched.runtime.heartbeat import Heartbeat


class _Watchdog:
    """Keeps pushing back faulthandler's timer, which needs no GIL to end the process.

    Arming the timer starts a thread, so it stays armed between calls that follow each other
    closely.
    """

    def __init__(self) -> None:
        # The watchdog has its own thread, because the shared heartbeat may be waiting for Redis.
        self._heartbeat = Heartbeat()
        self._lock = threading.Lock()
        self._seconds, self._crash_log = 0.0, 2
        self._guarding = self._armed = self._watched = False
        self._has_calls: Callable[[], bool] = lambda: False
        self._may_end_process: Callable[[], bool] = lambda: False

    @contextlib.contextmanager
    def guarding(self, lease: int, crash_log: int) -> Iterator[None]:
        """While the block runs, end the process if it is frozen for most of a `lease`."""
        with self._lock:
            self._seconds, self._guarding = lease / 1000 * 0.8, True
            self._crash_log = crash_log
            if not self._armed:
                self._arm()
            if not self._watched:
                self._watched = True
                self._heartbeat.add(self._keep)
        try:
            yield
        finally:
            self._guarding = False

    def guard_calls(self, has_calls: Callable[[], bool], may_end: Callable[[], bool]) -> None:
        """After `guarding` ends, stay armed while there are calls and the process may be ended."""
        self._has_calls, self._may_end_process = has_calls, may_end

    def rest(self) -> None:
        """Disarm before one of the app's own tasks, which may rightly hold the GIL for long."""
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
