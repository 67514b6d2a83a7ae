"""A refresh task's way through its fleet's quota: one permit for each call."""

import functools
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable

from acctsched.errors import StoreUnavailable
from acctsched.fleets.refresh.batch import Batch, Call
from acctsched.fleets.stored import StoredFleet
from acctsched.limits.stored import Permits, take_permits
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import FleetChanged

_POLL_SECONDS = 0.02


class Gate:
    """A permit is for an instant. One that is not used soon after it is dropped, never saved up."""

    def __init__(
        self,
        runtime: Runtime,
        fleet: StoredFleet,
        places: Callable[[], int],
        in_flight: Callable[[], int],
    ) -> None:
        self._runtime, self._fleet = runtime, fleet
        self._places, self._in_flight = places, in_flight
        self._renew_seconds = runtime.store.lease / 1000 / 10
        self._holder = secrets.token_hex(8)
        self._permits: deque[float] = deque()
        self._good_for = 0.0
        self._used = 0
        self._told, self._told_at = 0, 0.0
        self._using = threading.Lock()
        self._asking = threading.Lock()

    def take(self, batch: Batch) -> Call | None:
        """The batch's next call, if a permit is due."""
        with self._using:
            if self._seconds_to_permit() != 0 or (call := next(batch.calls, None)) is None:
                return None
            self._permits.popleft()
            self._used += 1
            return call

    def wait(
        self, batch: Batch, wanted: int, until: float, pause: Callable[[float], object]
    ) -> bool:
        """Whether a permit came. `pause` sleeps, and may wake early when a call ends."""
        while batch.unstarted:
            with self._using:
                seconds = self._seconds_to_permit()
            if seconds is not None:
                time.sleep(seconds)
                return True
            within = batch.last_start - time.monotonic()
            permits = self._ask(min(batch.unstarted, max(wanted, 2 * self._used)), within)
            if not permits.granted:
                if not permits.worth_waiting or time.monotonic() > until:
                    break
                pause(_POLL_SECONDS)
        return False

    def close(self) -> None:
        """No more calls start."""
        with self._using:
            self._permits.clear()
        self.tell_store()

    def tell_store(self) -> None:
        """Give back the places of calls that have ended, and keep those of the others."""
        # Its places are held as long as a lease, and renewed as often.
        is_due = self._told and time.monotonic() - self._told_at > self._renew_seconds
        if is_due or self._in_flight() + len(self._permits) < self._told:
            self._ask(0, 0)

    def _seconds_to_permit(self) -> float | None:
        now = time.monotonic()
        while self._permits and self._permits[0] < now - self._good_for:
            self._permits.popleft()
            self._used = 0
        return max(0, self._permits[0] - now) if self._permits else None

    def _ask(self, wanted: int, within: float) -> Permits:
        with self._asking:
            with self._using:
                running = self._in_flight() + min(len(self._permits), self._places())
                self._used = 0 if wanted else self._used
            try:
                permits = take_permits(
                    self._fleet,
                    holder=self._holder,
                    running=running,
                    wanted=wanted,
                    places=self._places(),
                    within=int(within * 1000),
                )
            except (StoreUnavailable, FleetChanged):
                return Permits(0, False, 0, 0, 0, None)
            now = time.monotonic()
            self._told, self._told_at = running + permits.granted, now
            with self._using:
                self._good_for = permits.good_for
                self._permits.extend(
                    now + permits.first_in + n * permits.spacing for n in range(permits.granted)
                )
        if permits.alarm:
            runtime = self._runtime
            runtime.host.send_in_background(functools.partial(runtime.set_alarm, permits.alarm))
        return permits
