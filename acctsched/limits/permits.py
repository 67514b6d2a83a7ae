"""Keeps a refresh task within its fleet's quotas: a call needs a permit from take_permits.lua."""

import functools
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from acctsched.errors import StoreUnavailable
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import Connection, FleetChanged, by_name

_POLL_SECONDS = 0.02


class PermitRun(NamedTuple):
    """The permits from one request. `first` and `spacing` are milliseconds by Redis's clock."""

    granted: int = 0
    worth_waiting: bool = False
    first: float = 0
    spacing: float = 0
    #: These two are microseconds.
    first_in: int = 0
    good_for: int = 0
    alarm: Alarm | None = None


class Permit(NamedTuple):
    #: This is by this process's monotonic clock. The other two say what to undo if it is not used.
    due: float
    at: float
    latest: float


class Calls(Protocol):
    """What permits need of a batch."""

    calls: Iterator[Any]
    last_start: float
    #: The permit that each call was started with.
    permit_of: dict[int, Permit]

    @property
    def unstarted(self) -> int: ...


def take_permits(
    store: Connection,
    fleet: str,
    *,
    holder: str,
    running: int,
    wanted: int,
    concurrency: int,
    within: int,
    unused: Sequence[Permit] = (),
    late: Sequence[Permit] = (),
) -> PermitRun:
    counts = {"running": running, "wanted": wanted, "concurrency": concurrency, "within": within}
    earlier = {"unused": _as_rows(unused), "late": _as_rows(late)}
    reply = by_name(
        store.run("limits/take_permits", fleet=fleet, holder=holder, **counts, **earlier)
    )
    reply |= {name: float(reply.get(name, 0)) for name in ("first", "spacing")}
    reply["alarm"] = Alarm.load(reply.get("alarm"))
    return PermitRun(**reply)


def _as_rows(permits: Sequence[Permit]) -> list[tuple[float, float, int]]:
    alike = Counter((permit.at, permit.latest) for permit in permits)
    return sorted(((*times, count) for times, count in alike.items()), reverse=True)


def hold_calls(store: Connection, fleet: str, *, delay: int) -> int:
    """Start no call of the fleet or its quotas for `delay`. Return when that ends."""
    return int(store.run("limits/hold_calls", fleet=fleet, delay=delay))


class QuotaPermits:
    """A permit is for one instant. If it is not used soon, it is dropped, so calls never burst."""

    def __init__(
        self,
        runtime: Runtime,
        fleet: str,
        concurrency: Callable[[], int],
        in_flight: Callable[[], int],
    ) -> None:
        self._runtime, self._fleet = runtime, fleet
        self._concurrency, self._in_flight = concurrency, in_flight
        self._renew_seconds = runtime.store.lease / 1000 / 10
        self._holder = secrets.token_hex(8)
        self._permits: deque[Permit] = deque()
        # These are from calls that `take` has put off, and can serve other calls.
        self._refunded: deque[Permit] = deque()
        self._unused: list[Permit] = []
        self._late: deque[Permit] = deque()
        self._good_for = 0.0
        self._used = 0
        self._is_closed = False
        self._reported, self._reported_at = 0, 0.0
        self._using = threading.Lock()
        self._asking = threading.Lock()

    def take(self, batch: Calls) -> Any:
        """Return the batch's next call if a permit is due, and otherwise None."""
        with self._using:
            if self._seconds_to_permit() != 0 or (call := next(batch.calls, None)) is None:
                return None
            batch.permit_of[call[0]] = self._permits.popleft()
            self._used += 1
            return call

    def wait(
        self, batch: Calls, wanted: int, until: float, pause: Callable[[float], object]
    ) -> bool:
        """Wait for a permit, and return whether one came. `pause` may wake when a call ends."""
        while batch.unstarted:
            with self._using:
                seconds = self._seconds_to_permit()
            if seconds is not None:
                time.sleep(seconds)
                return True
            within = batch.last_start - time.monotonic()
            grant = self._ask(min(batch.unstarted, max(wanted, 2 * self._used)), within)
            if not grant.granted:
                if not grant.worth_waiting or time.monotonic() > until:
                    break
                pause(_POLL_SECONDS)
        return False

    def refund(self, permit: Permit) -> None:
        """Take back the permit of a call that has made no request."""
        self._refunded.append(permit)

    def is_late(self, permit: Permit) -> bool:
        return time.monotonic() > permit.due + self._good_for

    def note_late(self, permit: Permit) -> None:
        """Have Redis count a call from now, as a busy thread or loop has started it late."""
        self._late.append(permit)

    def close(self) -> None:
        """Give back the unused permits, as no more calls start."""
        with self._using:
            self._unused += self._permits
            self._permits.clear()
            self._is_closed = True
        self.report_in_flight()

    def report_in_flight(self) -> None:
        """Tell Redis when calls have ended, and renew the lease on those still in flight."""
        is_due = self._reported and time.monotonic() - self._reported_at > self._renew_seconds
        with self._using:
            self._seconds_to_permit()
        if (
            is_due
            or self._unused
            or self._late
            or self._in_flight() + len(self._permits) < self._reported
        ):
            self._ask(0, 0)

    def _seconds_to_permit(self) -> float | None:
        now = time.monotonic()
        while self._refunded:
            (self._unused.append if self._is_closed else self._permits.appendleft)(
                self._refunded.pop()
            )
        while self._permits and self._permits[0].due < now - self._good_for:
            self._unused.append(self._permits.popleft())
            self._used = 0
        return max(0, self._permits[0].due - now) if self._permits else None

    def _ask(self, wanted: int, within: float) -> PermitRun:
        with self._asking:
            with self._using:
                running = self._in_flight() + min(len(self._permits), self._concurrency())
                self._used = 0 if wanted else self._used
                unused, self._unused = self._unused, []
            late = [self._late.pop() for _ in range(len(self._late))]
            try:
                grant = take_permits(
                    self._runtime.store,
                    self._fleet,
                    holder=self._holder,
                    running=running,
                    wanted=wanted,
                    concurrency=self._concurrency(),
                    within=int(within * 1000),
                    unused=unused,
                    late=late,
                )
            except (StoreUnavailable, FleetChanged):
                # Redis would forget these calls too soon, and hearing of one twice does no harm.
                self._late += late
                return PermitRun()
            now = time.monotonic()
            self._reported, self._reported_at = running + grant.granted, now
            with self._using:
                self._good_for = grant.good_for / 1e6
                for later in (n * grant.spacing for n in range(grant.granted)):
                    due, at = now + grant.first_in / 1e6 + later / 1000, grant.first + later
                    self._permits.append(Permit(due, at, at + grant.good_for / 1000))
        if grant.alarm:
            runtime = self._runtime
            runtime.host.send_in_background(functools.partial(runtime.send_alarm, grant.alarm))
        return grant


class PermittedCalls:
    """Yields a call for each due permit, and can be iterated again after it has stopped."""

    def __init__(self, permits: QuotaPermits, batch: Calls) -> None:
        self._take = functools.partial(permits.take, batch)

    def __iter__(self) -> "PermittedCalls":
        return self

    def __next__(self) -> Any:
        if call := self._take():
            return call
        raise StopIteration
