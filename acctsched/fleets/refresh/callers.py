"""A number of places, each making one call after another. A slow call holds only its own place."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Protocol

from acctsched.fleets.refresh.batch import Batch, Call
from acctsched.runtime.host import Handler, Host
from acctsched.runtime.timeouts import GRACE_SECONDS, REPEAT_SECONDS


class Place(Protocol):
    def interrupt(self) -> None: ...

    def has_ended(self) -> bool: ...


@dataclass(eq=False, slots=True)
class Flight:
    batch: Batch
    at: int
    payload: Any
    deadline: float
    place: Place | None = None
    interrupted_at: float = 0


class Crew(ABC):
    """A place whose call times out is retired, and a new one takes over."""

    #: Only a signal can interrupt a call at a point that leaves the process unsound.
    has_interrupted = False
    #: Where its calls' requests to Redis run, if not on their own thread.
    executor: Executor | None = None
    _can_interrupt = True

    def __init__(self, handler: Handler, host: Host, size: int, *, detaches: bool) -> None:
        self.size = size
        #: Whether a refresh task may end while calls go on.
        self.detaches = detaches
        self._handler, self._host = handler, host
        self._active = 0
        self._source: tuple[Batch, Iterator[Call]] | None = None
        # Whoever takes a flight out of here, its place or the pulse, decides its outcome.
        self._flights: dict[Flight, bool] = {}
        self._lingering: list[Flight] = []
        self._changed = threading.Condition()

    @property
    def lingering(self) -> int:
        """Calls that have timed out and not yet ended."""
        return len(self._lingering)

    @property
    def is_clogged(self) -> bool:
        """Calls that cannot be stopped must not pile up without end."""
        return len(self._lingering) >= max(self.size, 4)

    @property
    def free(self) -> int:
        return 0 if self.is_clogged else self.size - self._active

    def start(self, batch: Batch, calls: Iterator[Call]) -> None:
        """Fill the free places. Each then takes from `calls` itself, while there are any."""
        flights = []
        with self._changed:
            self._source = batch, calls
            while self.free and (flight := self._take()):
                self._active += 1
                flights.append(flight)
        if flights:
            self._open_places(flights)

    def wait_for_places(self, count: int, until: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.free >= count, until - time.monotonic())

    def pause(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait(seconds)

    def watch(self) -> bool:
        """Time calls out. True if one has gone on past its grace."""
        now = time.monotonic()
        for flight in list(self._flights):
            if now > flight.deadline and self._flights.pop(flight, False):
                flight.batch.time_out(flight.at, goes_on=not self._can_interrupt)
                flight.batch.note_time(flight.batch.timeout)
                self._lingering.append(flight)
                self._retire_place()
        for flight in list(self._lingering):
            if flight.place and flight.place.has_ended():
                flight.batch.end(flight.at, flight.payload, None)
                with self._changed:
                    self._lingering.remove(flight)
                    self._changed.notify_all()
            elif flight.place and now > flight.interrupted_at + REPEAT_SECONDS:
                flight.interrupted_at = now
                flight.place.interrupt()
        return any(now > flight.deadline + GRACE_SECONDS + 0.5 for flight in self._lingering)

    @abstractmethod
    def _open_places(self, flights: list[Flight]) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Let idle places go."""

    def _board(self, flight: Flight, place: Place) -> bool:
        """False if the call timed out while it waited for its place."""
        flight.place = place
        return flight in self._flights

    def _land(self, flight: Flight, error: BaseException | None) -> bool:
        """False if the call has timed out, and its place is retired."""
        if self._flights.pop(flight, False):
            batch = flight.batch
            batch.note_time(time.monotonic() - flight.deadline + batch.timeout)
            batch.end(flight.at, flight.payload, error)
            return True
        return False

    def _take_or_leave(self) -> Flight | None:
        with self._changed:
            if (flight := self._take()) is None:
                self._active -= 1
                self._changed.notify_all()
            return flight

    def _retire_place(self) -> None:
        with self._changed:
            self._active -= 1
            self._changed.notify_all()

    def _take(self) -> Flight | None:
        if self._source and (call := next(self._source[1], None)):
            batch = self._source[0]
            flight = Flight(batch, *call, time.monotonic() + batch.timeout)
            self._flights[flight] = True
            return flight
        return None
