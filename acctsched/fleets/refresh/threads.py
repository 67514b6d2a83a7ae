"""Calls a plain handler on threads that last, so that their connections do."""

import contextlib
import queue
import sys
import threading
from typing import Any

from acctsched.fleets.refresh.callers import Crew, Flight
from acctsched.fleets.refresh.inline import call_plain
from acctsched.runtime.host import Handler, Host
from acctsched.runtime.timeouts import CallTimeout


def _gevent() -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"] if monkey and monkey.is_module_patched("threading") else None


class _Thread:
    """The current thread, which under gevent is a greenlet."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        self._gevent = _gevent()
        self._greenlet = self._gevent and self._gevent.getcurrent()

    def interrupt(self) -> None:
        """A greenlet gets the exception only where it waits, which is safe.

        A real thread is left alone: it could get one between taking a lock and its `try`.
        """
        if self._gevent:
            self._gevent.kill(self._greenlet, CallTimeout)

    def has_ended(self) -> bool:
        return not self._thread.is_alive()


class ThreadCrew(Crew):
    def __init__(self, handler: Handler, host: Host, size: int, *, detaches: bool) -> None:
        super().__init__(handler, host, size, detaches=detaches)
        self._inbox: queue.Queue[Flight | None] = queue.Queue()
        self._threads = 0
        self._can_interrupt = bool(_gevent())

    def close(self) -> None:
        for _ in range(self._threads):
            self._inbox.put(None)

    def _open_places(self, flights: list[Flight]) -> None:
        for flight in flights:
            self._inbox.put(flight)
        with self._changed:
            missing = max(0, self._active - self._threads)
            self._threads += missing
        for _ in range(missing):
            threading.Thread(target=self._work, name="acctsched-call", daemon=True).start()

    def _retire_place(self) -> None:
        with self._changed:
            self._threads -= 1
            super()._retire_place()

    def _work(self) -> None:
        place = _Thread()
        # A greenlet's interrupt may land after the handler has returned. It is retired either way.
        with contextlib.suppress(CallTimeout):
            while (flight := self._inbox.get()) and self._work_from(flight, place):
                self._host.tidy(after_failure=False)
        with contextlib.suppress(CallTimeout):
            self._host.tidy(after_failure=True)

    def _work_from(self, flight: Flight | None, place: _Thread) -> bool:
        """Make calls while there are any. False once this place is retired."""
        batch = None
        while flight:
            if flight.batch is not batch:
                batch = flight.batch
                self._host.tidy(after_failure=False)
            if not (self._board(flight, place) and self._land(flight, error := self._call(flight))):
                return False
            if error:
                self._host.tidy(after_failure=True)
            flight = self._take_or_leave()
        return True

    def _call(self, flight: Flight) -> BaseException | None:
        try:
            call_plain(self._handler, flight.payload)
        except BaseException as error:
            return error
        return None
