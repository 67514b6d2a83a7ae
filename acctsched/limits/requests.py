"""One thread in each process serves all of its takes, with one script for as many as are ready.

It also renews the process's places in flight. Callers hand it work through a queue and share no
lock with it, so a timeout that interrupts one of them cannot block the others.
"""

import asyncio
import contextlib
import heapq
import itertools
import json
import os
import queue
import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import orjson

from acctsched.errors import AcctschedError, InvalidInput
from acctsched.limits.grants import Grant, GrantRow, Slack
from acctsched.limits.quota import AnyQuota, Quota, name_and_key
from acctsched.limits.retry_after import LONGEST_DELAY, Refusal, RetryAfter
from acctsched.limits.takers import Standing, Taker
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import Connection

_GRANTED, _WAIT, _PUT_OFF = range(3)
# This many takes keep the script within a few milliseconds.
_MOST_AT_ONCE, _MOST_WAITERS_AT_ONCE = 120, 40
# A waiter that is due this soon goes along with a request that is made anyway.
_SOON_SECONDS = 0.005
_IDLE_SECONDS = 2.0


class Reply:
    """Carries one result to a caller: on its event loop if it has one, or else by a lock."""

    __slots__ = ("_done", "future", "value")

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self.value: Grant | Exception | None = None
        self.future: asyncio.Future[None] | None = loop.create_future() if loop else None
        if not loop:
            self._done = threading.Lock()
            self._done.acquire()

    def wait(self) -> None:
        self._done.acquire()

    def wake(self) -> None:
        if not self.future:
            self._done.release()
        elif not self.future.done():
            self.future.set_result(None)


@dataclass(eq=False, slots=True)
class Request:
    """One take. From when it is sent until it is answered, only the thread changes it."""

    quotas: list[AnyQuota]
    buckets: list[str]
    cost: float
    deadline: float
    taker: Taker
    standing: Standing
    reply: Reply
    since: int | None = None
    #: Its id among waiters.
    waiter: str | None = None
    #: The bucket among whose waiters it is.
    waits_in: str | None = None
    #: The buckets in which it runs on the place that its call has through its fleet.
    lent: dict[str, bool] | None = None
    #: When its block began. The caller sets this.
    began: float | None = None
    #: Whether Redis may have changed its grant's date, so that it can no longer be undone.
    is_redated: bool = False
    is_over: bool = False
    is_counted: bool = False


@dataclass
class _Round:
    """What goes into one script."""

    takes: list[Request] = field(default_factory=list)
    changed: set[str] = field(default_factory=set)
    place_times: dict[str, float] = field(default_factory=dict)
    holds: list[tuple[str, int]] = field(default_factory=list)
    unused: list[GrantRow] = field(default_factory=list)
    #: Each has an expired grant, the one that is to replace it, and the reply that then gets it.
    postponed: list[tuple[Request, Grant, Grant, Reply]] = field(default_factory=list)
    started: list[tuple[Request, Grant]] = field(default_factory=list)
    gone: list[tuple[str, str]] = field(default_factory=list)
    #: These learn only that the script has run, or why not.
    replies: list[Reply] = field(default_factory=list)

    @property
    def is_urgent(self) -> bool:
        return bool(self.takes or self.changed or self.holds or self.unused or self.gone)

    @property
    def has_redates(self) -> bool:
        return bool(self.postponed or self.started)


class TakeRequests:
    """The public methods may be called from any thread, and never block."""

    def __init__(self, store: Connection) -> None:
        self._store, self.clock, self._pid = store, store.clock, os.getpid()
        self._holder = secrets.token_hex(6)
        self._numbers = itertools.count()
        self._inbox: queue.SimpleQueue[Request | Callable[[], None]] = queue.SimpleQueue()
        # Only a loop's own thread uses its list.
        self._unposted: dict[asyncio.AbstractEventLoop, list[Request]] = {}
        # Whoever adds the one item to this dict starts the thread. That needs no lock.
        self._thread: dict[None, threading.Thread] = {}
        self._round = _Round()
        self._waiting: list[tuple[float, int, Request]] = []
        self._waiting_accounts: Counter[str | None] = Counter()
        self._held: Counter[str] = Counter()
        # Redis may have a wrong count of places in these buckets, until so long after a failure.
        self._unsure: dict[str, float] = {}
        self._renewed_at = 0.0
        self._quotas: dict[str, dict[str, int]] = {}
        self._unsent_quotas: set[str] = set()
        self._slack = Slack()

    @classmethod
    def of(cls, runtime: Runtime) -> "TakeRequests":
        """A forked process gets its own, as it has neither the thread nor its parent's places."""
        found = runtime.takes
        if found is None or found._pid != os.getpid():
            made = cls(runtime.store)
            # Another thread's stands if it came first, as only the holder of a place can free it.
            runtime.takes = made if runtime.takes is found else runtime.takes
        assert runtime.takes
        return runtime.takes

    def send(self, request: Request, loop: asyncio.AbstractEventLoop | None) -> None:
        """The takes of one turn of an event loop go together, as a script costs as much as ten."""
        if loop is None:
            self._post(request)
        elif loop in self._unposted:
            self._unposted[loop].append(request)
        else:
            # The thread starts here too, as an error in the callback would reach no caller.
            self._start()
            self._unposted[loop] = [request]
            loop.call_soon(self._post_takes_of, loop)

    def end(self, request: Request, *, began: float | None, reply: Reply | None = None) -> None:
        """Withdraw a take or free its places. If its block never `began`, its cost goes back."""
        held_for = None if began is None else self.clock.monotonic() - began
        self._post(lambda: self._end(request, held_for, reply))

    def hold(self, quotas: list[AnyQuota], delay: int, reply: Reply) -> None:
        def add() -> None:
            for each in quotas:
                self._note_quota(each.quota)
                self._round.holds.append((each.bucket, delay))
            self._round.replies.append(reply)

        self._post(add)

    def postpone(self, request: Request, grant: Grant, reply: Reply) -> None:
        """Ask Redis to date an expired grant later. `reply` gets the new one, or None if refused.

        Later grants are asked to last longer, too.
        """
        now = self.clock.monotonic()
        later = grant.lasting_until(now + self._slack.widen(grant, now))

        def add() -> None:
            request.is_redated = True
            self._round.postponed.append((request, grant, later, reply))
            self._round.replies.append(reply)

        self._post(add)

    def note_start(self, request: Request, grant: Grant) -> None:
        """Give back the part of a grant that comes after `request.began`, once that is set."""
        self._post(lambda: self._round.started.append((request, grant)))

    def _post(self, work: Request | Callable[[], None]) -> None:
        self._inbox.put(work)
        self._start()

    def _post_takes_of(self, loop: asyncio.AbstractEventLoop) -> None:
        for request in self._unposted.pop(loop):
            self._inbox.put(request)
        self._start()

    def _start(self) -> None:
        if self._thread:
            return
        thread = threading.Thread(target=self._serve, name="acctsched-takes", daemon=True)
        if self._thread.setdefault(None, thread) is thread:
            try:
                thread.start()
            except RuntimeError:
                self._thread.clear()
                raise

    # All that follows runs on the thread.

    def _serve(self) -> None:
        try:
            while self._gather():
                self._run_round()
        finally:
            self._thread.clear()
            # Work may have come after the last look, from a caller that still saw this thread.
            if not self._inbox.empty():
                self._start()

    def _gather(self) -> bool:
        """Wait until there is something to ask. Return False once the thread is not needed."""
        renew_in = self._renewed_at + self._store.lease / 10_000 - time.monotonic()
        has_places = self._held or self._unsure
        if self._waiting:
            seconds = self._waiting[0][0] - self.clock.monotonic()
            self.clock.wait(min(seconds, renew_in) if has_places else seconds, self._receive)
        elif not self._receive(renew_in if has_places else _IDLE_SECONDS) and not has_places:
            return False
        takes = self._round.takes
        # Redates come in crowds, and one script can serve all.
        ends = time.monotonic() + _SOON_SECONDS
        while self._round.has_redates and not self._round.is_urgent and time.monotonic() < ends:
            self._receive(ends - time.monotonic())
        while len(takes) < _MOST_AT_ONCE and not self._inbox.empty():
            self._receive(0)
        soon, due = self.clock.monotonic() + _SOON_SECONDS, list[Request]()
        while self._waiting and self._waiting[0][0] <= soon and len(due) < _MOST_WAITERS_AT_ONCE:
            due.append(heapq.heappop(self._waiting)[2])
        self._round.takes = [each for each in (*due, *takes) if not each.is_over]
        if time.monotonic() >= self._renewed_at + self._store.lease / 10_000:
            self._round.changed.update(self._held, self._unsure)
            self._renewed_at = time.monotonic()
        return True

    def _receive(self, seconds: float) -> bool:
        try:
            work = self._inbox.get(timeout=max(0, seconds))
        except queue.Empty:
            return False
        if isinstance(work, Request):
            for each in work.quotas:
                self._note_quota(each.quota)
            self._round.takes.append(work)
        else:
            work()
        return True

    def _note_quota(self, quota: Quota) -> None:
        if quota.name not in self._quotas:
            self._quotas[quota.name] = quota.fields
            self._unsent_quotas.add(quota.name)

    def _end(self, request: Request, held_for: float | None, reply: Reply | None) -> None:
        pending, grant = self._round, request.reply.value
        if reply:
            pending.replies.append(reply)
        if request.is_over:
            return
        request.is_over = True
        _return_lent(request)
        self._count_as_waiting(request, is_waiting=False)
        if not isinstance(grant, Grant):
            if request.waits_in and request.waiter:
                pending.gone.append((request.waits_in, request.waiter))
            return
        if held_for is None and not request.is_redated:
            request.began = None
            pending.unused.append(grant.undo_row())
        for bucket in grant.places:
            self._held[bucket] -= 1
            if not self._held[bucket]:
                del self._held[bucket]
            pending.changed.add(bucket)
            if held_for is not None:
                pending.place_times[bucket] = max(1, held_for * 1000)

    def _count_as_waiting(self, request: Request, *, is_waiting: bool) -> None:
        if request.is_counted != is_waiting:
            request.is_counted = is_waiting
            self._waiting_accounts[request.standing.namespace] += 1 if is_waiting else -1

    def _run_round(self) -> None:
        sent, self._round = self._round, _Round()
        replies = sent.replies
        try:
            if sent.is_urgent or sent.has_redates:
                asked_at = self.clock.monotonic()
                found = orjson.loads(self._store.run("limits/take", **self._arguments(sent)))
                self._unsent_quotas.clear()
                for bucket in sent.changed if self._unsure else ():
                    self._unsure.pop(bucket, None)
                for (*_, later, reply), is_done in zip(
                    sent.postponed, found["postponed"] or (), strict=True
                ):
                    reply.value = later if is_done else None
                replies = [*self._apply(sent.takes, found, asked_at), *replies]
        except Exception as error:
            self._note_unsure(sent)
            for request in sent.takes:
                self._count_as_waiting(request, is_waiting=False)
                _return_lent(request)
            replies = [*(request.reply for request in sent.takes), *replies]
            for reply in replies:
                # Each caller gets its own exception, as raising one adds to its traceback.
                kind = type(error) if isinstance(error, AcctschedError) else AcctschedError
                reply.value = kind(str(error))
        _wake_all(replies)

    def _note_unsure(self, failed: _Round) -> None:
        """The script may have taken places, or not have freed them. The next renewal mends that."""
        now, unsure = time.monotonic(), self._unsure
        limited = (bucket for take in failed.takes for bucket in take.buckets)
        for bucket in (*failed.changed, *limited):
            unsure.setdefault(bucket, now + self._store.lease / 1000)
        self._unsure = {bucket: ends for bucket, ends in unsure.items() if ends > now}

    def _arguments(self, sent: _Round) -> dict[str, Any]:
        now, held = self.clock.monotonic(), self._held
        callers: dict[Standing, int] = {}
        counts = {bucket: held[bucket] for bucket in sent.changed}
        names = {*self._unsent_quotas}
        rows: list[tuple[Any, ...]] = []
        for request in sent.takes:
            buckets = request.buckets
            for each in request.quotas:
                names.add(each.quota.name)
            if held:
                counts.update((bucket, held[bucket]) for bucket in buckets if bucket in held)
            if request.taker.fleet_buckets:
                _borrow(request, buckets)
            if not request.waiter:
                request.waiter = f"{self._holder}{next(self._numbers):09}|{request.cost}"
            wait = max(0, round((request.deadline - now) * 1000))
            caller = callers.setdefault(request.standing, len(callers) + 1)
            row: tuple[Any, ...] = buckets, request.cost, wait, request.waiter, caller
            if request.since or request.waits_in or request.lent:
                row += request.since or False, request.waits_in or False, request.lent or False
            rows.append(row)
        others = [*sent.changed, *(each[0] for each in (*sent.holds, *sent.gone))]
        postponed = [old.redate_row(new.latest) for _, old, new, _ in sent.postponed]
        started = list(_start_rows(sent.started))
        others += (bucket for each in (*sent.unused, *postponed, *started) for bucket in each[0])
        names.update(bucket.partition("\t")[0] for bucket in others)
        return {
            "holder": self._holder,
            "slack": round(self._slack.seconds(now) * 1000),
            "quotas": {name: self._quotas[name] for name in names},
            "new": {name: json.dumps(self._quotas[name]) for name in self._unsent_quotas},
            "held": counts,
            "place_times": sent.place_times,
            "holds": sent.holds,
            "unused": sent.unused[::-1],
            "postponed": postponed,
            "started": started,
            "gone": sent.gone,
            "callers": list(map(self._caller_fields, callers)),
            "takes": rows,
        }

    def _caller_fields(self, standing: Standing) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "kind": standing.kind,
            "namespace": standing.namespace or False,
            "run_id": standing.run_id or False,
        }
        if standing.spare_places is not None:
            spare = standing.spare_places - self._waiting_accounts[standing.namespace]
            fields |= {"spare_places": spare, "is_only_place": not standing.spare_places}
        return fields

    def _apply(self, takes: list[Request], found: dict[str, Any], asked_at: float) -> list[Reply]:
        """Note the script's answers, and return the replies of the takes that it has settled."""
        answered_at, now, settled = self.clock.monotonic(), found["now"], []
        for request, (verdict, time_ms, *rest) in zip(takes, found["answers"], strict=True):
            if verdict != _GRANTED:
                _return_lent(request)
            if verdict == _WAIT:
                request.waits_in, request.since = rest[0], request.since or now
                self._count_as_waiting(request, is_waiting=True)
                ask_at = answered_at + time_ms / 1000
                heapq.heappush(self._waiting, (ask_at, next(self._numbers), request))
                continue
            self._count_as_waiting(request, is_waiting=False)
            request.waits_in = None
            settled.append(request.reply)
            if verdict != _GRANTED:
                request.reply.value = _refusal(verdict, time_ms, *rest, cost=request.cost)
                continue
            good_for, places, reports_start = rest[0], rest[1] or [], rest[2]
            for bucket in places:
                self._held[bucket] += 1
            starts_in = max(0, time_ms)
            # Redis read its clock between the question and the answer, so these are both safe.
            starts, expires = (
                answered_at + starts_in / 1000,
                asked_at + (starts_in + good_for) / 1000,
            )
            at, latest = now + time_ms, now + starts_in + good_for
            request.reply.value = Grant(
                request.buckets, request.cost, starts, expires, at, latest, places, reports_start
            )
        return settled


def _start_rows(started: list[tuple[Request, Grant]]) -> Iterator[GrantRow]:
    for request, grant in started:
        if request.began is not None and request.began < grant.expires:
            request.is_redated = True
            yield grant.redate_row(grant.latest_for(request.began))


def _borrow(request: Request, buckets: list[str]) -> None:
    """A call would otherwise wait for a place that it holds itself, through its fleet."""
    taker = request.taker
    free = [each for each in buckets if each in taker.fleet_buckets and each not in taker.lent]
    taker.lent.update(free)
    request.lent = dict.fromkeys(free, True)


def _return_lent(request: Request) -> None:
    request.taker.lent.difference_update(request.lent or ())
    request.lent = None


def _refusal(verdict: int, amount: int, bucket: str, limit: Any, *, cost: float) -> Exception:
    if verdict != _PUT_OFF:
        return InvalidInput(
            f"A cost of {cost:g} can never fit the {limit} of quota {name_and_key(bucket)[0]!r},"
            f" which allows {amount:,} in a window. Split the request, or raise the limit."
        )
    error = RetryAfter(timedelta(milliseconds=min(amount, LONGEST_DELAY)))
    error.refusal = Refusal(bucket, cost, limit)
    return error


def _wake_all(replies: list[Reply]) -> None:
    """Wake each event loop once, as waking it costs more than a take."""
    by_loop = defaultdict(list)
    for reply in replies:
        if reply.future:
            by_loop[reply.future.get_loop()].append(reply)
        else:
            reply.wake()
    for loop, of_loop in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(_wake_each, of_loop)


def _wake_each(replies: list[Reply]) -> None:
    for reply in replies:
        reply.wake()
