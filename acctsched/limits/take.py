"""`scheduler.take`: a block that runs once its quotas have room, and holds a place meanwhile."""

import asyncio
import functools
import math
import time
from collections.abc import Generator
from types import TracebackType

from acctsched.core.durations import Duration, seconds_or_duration_ms
from acctsched.errors import InvalidInput, StoreUnavailable
from acctsched.limits.quota import AnyQuota
from acctsched.limits.requests import Grant, Reply, Request, TakeRequests
from acctsched.limits.retry_after import RetryAfter
from acctsched.limits.takers import Standing, Taker
from acctsched.runtime.host import Runtime

# A late start is reported, which must reach Redis before the shortest window, a second, is over.
# A grant that is later than this is asked for again, a few times.
_LATEST_SECONDS, _MOST_LATE_STARTS = 0.5, 8

# Entering and leaving are written once, as steps that say what to wait for: a reply or seconds.
Steps = Generator[Reply | float, None, None]


class Take:
    """A context manager, plain and async, for one use at a time."""

    __slots__ = ("_began", "_cost", "_lent", "_quotas", "_request", "_runtime", "_taker", "_wait")

    def __init__(
        self,
        runtime: Runtime,
        quotas: list[AnyQuota],
        cost: float,
        wait: Duration | float,
        taker: Taker | None,
    ) -> None:
        if not quotas:
            raise InvalidInput("Give take one or more quotas, as in scheduler.take(API).")
        if type(cost) not in (int, float) or not 0 < cost < math.inf:
            raise InvalidInput(f"cost must be a number above zero, such as 1, not {cost!r:.80}.")
        self._runtime, self._quotas, self._cost = runtime, quotas, cost
        self._wait = _seconds(wait) if isinstance(wait, str) else _seconds.__wrapped__(wait)
        self._taker = taker or Taker()
        self._request: Request | None = None

    def __enter__(self) -> None:
        _wait_through(self._enter(None))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        _wait_through(self._leave(error, None))

    async def __aenter__(self) -> None:
        await _await_through(self._enter(asyncio.get_running_loop()))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        await _await_through(self._leave(error, asyncio.get_running_loop()))

    def _enter(self, loop: asyncio.AbstractEventLoop | None) -> Steps:
        if self._request:
            raise InvalidInput("This take is in use. Call scheduler.take again for each block.")
        requests, taker = TakeRequests.of(self._runtime), self._taker
        monotonic, since = requests.clock.monotonic, taker.since
        deadline = monotonic() + self._wait
        self._borrow_places()
        try:
            for _ in range(_MOST_LATE_STARTS):
                request = self._request = self._new_request(deadline, since, loop)
                requests.send(request)
                yield request.reply
                grant = request.reply.value
                if not isinstance(grant, Grant):
                    raise grant or AssertionError()
                if (early := grant.starts - monotonic()) > 0:
                    yield early
                self._began = monotonic()
                if (late_by := self._began - grant.expires) <= _LATEST_SECONDS:
                    if late_by > 0:
                        requests.note_late_start(grant, late_by)
                    taker.note_grant()
                    return
                requests.end(request, began=None)
                since = 1
            raise StoreUnavailable("Redis's answers to take come too late to use.")
        except BaseException:
            if self._request and not isinstance(self._request.reply.value, Exception):
                requests.end(self._request, began=None)
            self._return_places()
            raise

    def _new_request(
        self, deadline: float, since: int | None, loop: asyncio.AbstractEventLoop | None
    ) -> Request:
        taker, standing = self._taker, self._taker.standing
        if standing.kind == "account" and (self._lent or self._request):
            standing = Standing("underway", standing.namespace)
        request = Request(self._quotas, self._cost, deadline, standing, Reply(loop), since)
        request.lent = dict.fromkeys(self._lent, True) if self._lent else None
        for each in self._quotas if taker.tickets else ():
            if tickets := taker.tickets.get(each.bucket):
                request.waits_in, request.ticket = each.bucket, tickets.pop(0)
                break
        return request

    def _borrow_places(self) -> None:
        """A call would otherwise wait for a place that it holds itself, through its fleet."""
        taker = self._taker
        shared = taker.fleet_buckets and (each.bucket for each in self._quotas)
        self._lent = {each for each in shared if each in taker.fleet_buckets} - taker.lent
        taker.lent |= self._lent

    def _return_places(self) -> None:
        self._request = None
        self._taker.lent -= self._lent

    def _leave(self, error: BaseException | None, loop: asyncio.AbstractEventLoop | None) -> Steps:
        request, replies = self._request, []
        assert request
        assert isinstance(request.reply.value, Grant)
        self._return_places()
        # The hold goes first, or the next waiter would start as soon as this place is free.
        if isinstance(error, RetryAfter) and error.quota_to_hold:
            replies.append(_send_hold(self._runtime, error, loop))
        if request.reply.value.places:
            replies.append(reply := Reply(loop))
            TakeRequests.of(self._runtime).end(request, began=self._began, reply=reply)
        # A place that cannot be freed now goes when its lease ends, so an error here is dropped.
        yield from replies
        if isinstance(error, RetryAfter) and error.quota_to_hold:
            error.is_held = replies[0].value is None


def store_hold(runtime: Runtime, request: RetryAfter) -> bool:
    """Hold the quota or key that is the scope of `request`, unless a take has done that."""
    if request.quota_to_hold:
        reply = _send_hold(runtime, request, None)
        reply.wait()
        if isinstance(reply.value, Exception):
            raise reply.value
        request.is_held = True
    return True


def _send_hold(
    runtime: Runtime, request: RetryAfter, loop: asyncio.AbstractEventLoop | None
) -> Reply:
    assert request.quota_to_hold
    requests, reply = TakeRequests.of(runtime), Reply(loop)
    requests.hold(request.quota_to_hold, request.wait_ms(runtime.store.clock.estimate()), reply)
    return reply


def _wait_through(steps: Steps) -> None:
    try:
        for step in steps:
            if isinstance(step, Reply):
                step.wait()
            else:
                time.sleep(step)
    finally:
        steps.close()


async def _await_through(steps: Steps) -> None:
    try:
        for step in steps:
            await (step.future if isinstance(step, Reply) else asyncio.sleep(step))  # type: ignore[misc]
    finally:
        steps.close()


@functools.lru_cache(maxsize=64)
def _seconds(wait: Duration | float) -> float:
    return seconds_or_duration_ms(wait, "wait") / 1000
