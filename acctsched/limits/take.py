"""`scheduler.take`: a block that runs once its quotas have room, and holds a place meanwhile."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Generator
from types import TracebackType

from acctsched.core.durations import Duration, seconds_or_duration_ms
from acctsched.errors import InvalidInput, StoreUnavailable
from acctsched.limits.grants import Grant
from acctsched.limits.quota import AnyQuota
from acctsched.limits.requests import Reply, Request, TakeRequests
from acctsched.limits.retry_after import RetryAfter
from acctsched.limits.takers import Taker
from acctsched.runtime.host import Runtime

# An expired grant is postponed. One that is later than this is asked for again, a few times.
_LATEST_SECONDS, _MOST_LATE_STARTS = 0.5, 8
# Calls in a deadlock that all gave up at once would come back together, and meet again for ever.
# So those that take places out of order give up sooner, by this long or this share of their wait.
_GIVE_WAY_SECONDS, _GIVE_WAY_SHARE = 0.25, 0.25

# Entering and leaving are written once, as steps that say what to wait for: a reply or seconds.
Steps = Generator[Reply | float, None, None]


class Take:
    """A context manager, plain and async, for one use at a time."""

    __slots__ = ("_cost", "_quotas", "_request", "_runtime", "_taker", "_wait")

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
        if type(cost) not in (int, float) or not 0 < cost <= 10**9:
            raise InvalidInput(
                f"cost must be a number above zero, and a billion at most, not {cost!r:.80}."
            )
        self._runtime, self._quotas, self._cost = runtime, quotas, cost
        self._wait = _seconds(wait) if isinstance(wait, str) else _seconds.__wrapped__(wait)
        self._taker = taker or Taker()
        self._request: Request | None = None

    def __enter__(self) -> None:
        _wait_through(self._enter(None))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if steps := self._leave(error, None):
            _wait_through(steps)

    async def __aenter__(self) -> None:
        await _await_through(self._enter(asyncio.get_running_loop()))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if isinstance(error, GeneratorExit):
            # The task is being destroyed, perhaps with its loop closed, so nothing can be awaited.
            self._leave(error, None)
        elif steps := self._leave(error, asyncio.get_running_loop()):
            await _await_through(steps)

    def _enter(self, loop: asyncio.AbstractEventLoop | None) -> Steps:
        if self._request:
            raise InvalidInput("This take is in use. Call scheduler.take again for each block.")
        requests, taker = TakeRequests.of(self._runtime), self._taker
        monotonic = requests.clock.monotonic
        deadline = monotonic() + self._wait
        if taker.places and taker.is_out_of_order(self._quotas):
            deadline -= min(_GIVE_WAY_SECONDS, _GIVE_WAY_SHARE * self._wait)
        try:
            for _ in range(_MOST_LATE_STARTS):
                request = self._request = self._new_request(deadline, loop)
                requests.send(request, loop)
                yield request.reply
                grant = request.reply.value
                if not isinstance(grant, Grant):
                    raise grant or AssertionError()
                if (early := grant.starts - monotonic()) > 0:
                    yield early
                if monotonic() > grant.expires:
                    grant = yield from _postpone(requests, request, grant, loop)
                if self._begin(requests, request, grant):
                    return
                requests.end(request, began=None)
            raise StoreUnavailable("Redis's answers to take come too late to use.")
        except BaseException:
            if self._request and not isinstance(self._request.reply.value, Exception):
                requests.end(self._request, began=None)
            self._request = None
            raise

    def _begin(self, requests: TakeRequests, request: Request, grant: Grant) -> bool:
        """Use the grant, unless it has expired."""
        # Waking the thread can hold this one up, so the clock is read after that.
        if grant.reports_start:
            requests.note_start(request, grant)
        request.began = requests.clock.monotonic()
        if request.began > grant.expires:
            return False
        self._taker.used.update(grant.buckets)
        self._taker.places += grant.places
        return True

    def _new_request(self, deadline: float, loop: asyncio.AbstractEventLoop | None) -> Request:
        taker, quotas = self._taker, self._quotas
        buckets, standing = [each.bucket for each in quotas], taker.standing_for(quotas)
        request = Request(quotas, buckets, self._cost, deadline, taker, standing, Reply(loop))
        for bucket in buckets if taker.waiters else ():
            with contextlib.suppress(KeyError, IndexError):
                request.waiter, request.waits_in = taker.waiters[bucket].pop(0), bucket
                break
        return request

    def _leave(
        self, error: BaseException | None, loop: asyncio.AbstractEventLoop | None
    ) -> Steps | None:
        """Tell the thread at once, and return any steps that wait for its answers."""
        request, self._request = self._request, None
        assert request
        assert isinstance(request.reply.value, Grant)
        hold = ended = None
        for bucket in request.reply.value.places:
            self._taker.places.remove(bucket)
        # The hold goes first, or the next waiter would start as soon as this place is free.
        if isinstance(error, RetryAfter) and (held := self._quotas_to_hold(error)):
            hold = _send_hold(self._runtime, held, error, loop)
        if request.reply.value.places or request.lent:
            ended = Reply(loop)
            TakeRequests.of(self._runtime).end(request, began=request.began, reply=ended)
        return _answers(error, hold, ended) if hold or ended else None

    def _quotas_to_hold(self, request: RetryAfter) -> list[AnyQuota]:
        """In a fleet's call, the scope "quota" stands for the fleet's quotas, which it holds."""
        if request.scope == "quota" and not self._taker.standing.namespace:
            return self._quotas
        return [request.quota_to_hold] if request.quota_to_hold else []


def _postpone(
    requests: TakeRequests, request: Request, grant: Grant, loop: asyncio.AbstractEventLoop | None
) -> Generator[Reply, None, Grant]:
    """Have Redis date an expired grant later, and return it. It may still be too late to use.

    The block must not start first and tell Redis after, as that news could be lost.
    """
    last_chance = grant.expires + _LATEST_SECONDS
    while grant.expires < requests.clock.monotonic() <= last_chance:
        requests.postpone(request, grant, answer := Reply(loop))
        yield answer
        if isinstance(answer.value, Exception):
            raise answer.value
        if answer.value is None:
            break
        grant = answer.value
    return grant


def _answers(error: BaseException | None, hold: Reply | None, ended: Reply | None) -> Steps:
    if hold and isinstance(error, RetryAfter):
        yield hold
        error.is_held = hold.value is None
    # A place that cannot be freed now is freed later or goes with its lease, so no error is raised.
    if ended:
        yield ended


def store_hold(runtime: Runtime, request: RetryAfter) -> None:
    """Hold the quota or key that is the scope of `request`, unless a take has done that."""
    if request.quota_to_hold:
        reply = _send_hold(runtime, [request.quota_to_hold], request, None)
        reply.wait()
        if isinstance(reply.value, Exception):
            raise reply.value
    request.is_held = False  # The same exception may be raised again.


def _send_hold(
    runtime: Runtime,
    quotas: list[AnyQuota],
    request: RetryAfter,
    loop: asyncio.AbstractEventLoop | None,
) -> Reply:
    requests, reply = TakeRequests.of(runtime), Reply(loop)
    requests.hold(quotas, request.wait_ms(runtime.store.clock.estimate()), reply)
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
