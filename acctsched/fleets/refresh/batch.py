"""A batch in progress: it hands out its calls, notes how they end, and reports to Redis."""

import functools
import json
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from acctsched.core.durations import Duration, format_ms, to_datetime
from acctsched.core.secrets import describe_error, safe_text, safe_traceback
from acctsched.errors import AcctschedError, InvalidInput
from acctsched.fleets.account import Account, Checkpoint, Park, next_in_ms
from acctsched.fleets.causes import module_of, origin_of
from acctsched.fleets.definition import FleetCode
from acctsched.fleets.records import DIED, UNREADABLE, Record, safe_since
from acctsched.fleets.refresh import batch_sizes
from acctsched.fleets.refresh.batch_sizes import BATCH_SECONDS, REPORT_SECONDS, SLOW_SECONDS
from acctsched.fleets.refresh.claims import Claim, Outcome, renew_batch, report_batch
from acctsched.fleets.refresh.cursors import Cursors
from acctsched.fleets.refresh.observer import Observer
from acctsched.fleets.refresh.reports import Endings, Failure, Reports
from acctsched.fleets.refresh.stops import StopSignals
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.fleets.refresh.turns import Turns
from acctsched.fleets.refresh.wakeups import send_wakeups_in_background
from acctsched.fleets.stored import StoredFleet
from acctsched.limits.permits import Permit, QuotaPermits, hold_calls
from acctsched.limits.retry_after import RetryAfter, ungrouped
from acctsched.limits.take import store_hold
from acctsched.limits.takers import Standing, Taker
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import Lease
from acctsched.runtime.log import log
from acctsched.runtime.timeouts import GRACE_SECONDS
from acctsched.runtime.tracing.spans import Tracer

_CORRUPT_ID = "Its stored id is corrupt."
_CORRUPT_CURSOR = "Its stored cursor was corrupt, and has been dropped."
# This many failures of accounts that were not failing end a batch, to tell the breaker at once.
_FAILURES_FOR_BREAKER = 50
# A batch formats no more tracebacks than lua/report_batch.lua keeps for a fleet.
_MOST_TRACEBACKS = 100
_TRACEBACK_LENGTH = 4000

# A call is its first account's position in the claim, and the account or list for the handler.
Call = tuple[int, Any]


class Batch:
    """One claim's calls, from the first start to the last report.

    A caller takes from `calls` and calls `end` for each, while the heartbeat calls `watch`. An
    account is known by its position in the claim, `at`.
    """

    _cursors_type = Cursors

    def __init__(
        self,
        runtime: Runtime,
        code: FleetCode,
        fleet: StoredFleet,
        claim: Claim,
        summary: RefreshSummary,
        *,
        blocks_task: bool,
        executor: Executor | None,
        permits: QuotaPermits | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        self._runtime, self.fleet, self._claim = runtime, fleet, claim
        self._definition = definition = code.definition
        self._handler_module = module_of(code.handler)
        self.wrappers = runtime.hooks.wrappers
        self.observer = Observer(runtime.throttle, summary, tracer)
        self.timeout = definition.timeout_ms / 1000
        self.is_async, self.is_bulk = definition.is_async, bool(definition.bulk)
        #: Whether nothing else may run beside it, so that a process death has one suspect.
        self.is_solo = claim.deaths == definition.fatal_deaths - 1 or claim.starts_with_crasher
        self._lease = Lease(runtime.store.lease, claim.asked_at)
        self._has_logged_loss = False

        self._began = time.monotonic()
        self.last_start = min(self._began + BATCH_SECONDS, self._lease.deadline - BATCH_SECONDS)
        self.calls = self._in_lists(definition.bulk) if definition.bulk else self._accounts()
        #: When the call of each account in flight began.
        self.running: dict[int, float] = {}
        self._started = 0
        self._seconds_to_start = math.inf
        # The members of each bulk list in flight are here, by the position of the first.
        self._lists: dict[int, list[Call]] = {}
        self._starting = threading.Lock()

        self.endings = Endings()
        self._problems = self.endings.problems
        self.timed_out: set[int] = set()
        # These calls have timed out on a thread, where nothing can interrupt them.
        self._uninterruptible: set[int] = set()
        self._first_failures = 0.0
        self._held_until = 0
        # Each account of a bulk list comes with the same request, which is logged once.
        self._last_hold: RetryAfter | None = None

        self.stops = StopSignals(fleet, claim, self._lease, self.timed_out)
        self.cursors = self._cursors_type(fleet, claim, self._lease, executor)
        self._turns = Turns(fleet, definition, claim)
        self._next_in = self._turns.asked_for

        self._takers: dict[int, Taker] = {}
        self._permits = permits
        self.permit_of: dict[int, Permit] = {}

        self._reporting = threading.RLock()
        self.reports = Reports(
            definition,
            claim,
            summary,
            endings=self.endings,
            cursors=self.cursors,
            turns=self._turns,
            clock=fleet.store.clock,
            blocks_task=blocks_task,
        )
        #: Whether every outcome is stored. A stuck call may still go on.
        self.is_settled = False

    @property
    def unstarted(self) -> int:
        """How many accounts may still start."""
        return len(self._claim.ids) - self._started if time.monotonic() <= self.last_start else 0

    @property
    def calls_in_flight(self) -> int:
        """How many calls are running. A bulk list is one call."""
        return len(self._lists if self.is_bulk else self.running)

    @property
    def has_live_calls(self) -> bool:
        """Whether an outcome is yet to be stored, or a call that has timed out is in its grace."""
        overdue = time.monotonic() - self.timeout - GRACE_SECONDS
        return not self.is_settled or any(began > overdue for began in self.running.copy().values())

    @property
    def is_released(self) -> bool:
        """Whether its lease has ended."""
        return self.is_settled and not self.reports.stuck

    # Starting calls

    def stop_starting(self) -> None:
        """Start no more calls. The next report hands the remaining accounts back."""
        self.last_start = -1.0

    def reserve_first(self, keeps_waiting: Callable[[], bool]) -> None:
        """Keep only the first account leased while `keeps_waiting`, then make it due first."""
        with self._starting:
            self.running[0], self._started = time.monotonic(), 1
        self._report()
        while keeps_waiting():
            self.running[0] = time.monotonic()  # The wait must not count as a timeout.
            time.sleep(0.01)
        self._problems[0] = Outcome(self._claim.key(0), "skipped", self._claim.record(0), 0)
        del self.running[0]
        self._report()

    def _accounts(self) -> Iterator[Call]:
        claim, running, starting, clock = self._claim, self.running, self._starting, time.monotonic
        records, created = claim.records, self.fleet.number("created")
        moments = {
            instant: to_datetime(safe_since(instant, claim.claimed_at, created))
            for instant in set(claim.last_successes)
        }
        ids, last_successes = claim.ids, claim.last_successes
        is_fatal = claim.deaths >= self._definition.fatal_deaths
        plain = not (is_fatal or claim.cursors or claim.has_corrupt_ids)
        for at in range(len(ids)):
            account = Account(ids[at], moments[last_successes[at]], 0, None, self)
            unusual = at in records or not plain
            # An account that has killed a process runs only as the first of its batch.
            if unusual and at in records and at and records[at].alone:
                break
            with starting:
                now = clock()
                if now > self.last_start:
                    break
                running[at] = now
                self._started = at + 1
            if not unusual or self._prepare_unusual(at, account, is_fatal):
                yield at, account
            else:
                del running[at]
        self._seconds_to_start = clock() - self._began
        self.stop_starting()

    def _prepare_unusual(self, at: int, account: Account, is_fatal: bool) -> bool:
        """Give an account its cursor and failures. Return whether it is to be called."""
        record = self._claim.records.get(at)
        if at in self.cursors.stored:
            try:
                account.cursor = self.cursors.load(at)
            except ValueError:
                self.cursors.drop(at)
                self.note_problem(at, _CORRUPT_CURSOR)
        if is_fatal:
            self.note_problem(at, DIED, fatal=True)
        elif self._claim.has_corrupt_ids and type(account.id) is not self.fleet.id_type:
            self.note_problem(at, _CORRUPT_ID)
        elif record:
            account.failures = record.failures
            if record.error == UNREADABLE and not record.failures:
                self.note_problem(at, UNREADABLE)
            elif record.alone:
                # This hands back the rest of the claim, so that a crash counts against no other.
                self._report()
                return not self._lease.lost
        return at not in self._problems

    def _in_lists(self, bulk: int) -> Iterator[Call]:
        accounts, claim = self._accounts(), self._claim
        while members := list(islice(accounts, self._next_list_size(bulk))):
            # If an account was failing already, the list's failure says nothing of the provider.
            share = (not any(claim.was_failing(at) for at, _ in members)) / len(members)
            self.endings.shares |= {at: share for at, _ in members}
            self._lists[members[0][0]] = members
            yield members[0][0], [account for _, account in members]

    def _next_list_size(self, bulk: int) -> int:
        """Return how many accounts the next list may have, as failing ones need shorter lists."""
        records, retries, most = self._claim.records, self._definition.retries, bulk
        for size in range(1, bulk + 1) if records else ():
            if record := records.get(self._started + size - 1):
                most = min(most, batch_sizes.list_size(bulk, record.failures, retries))
            if size >= most:
                return max(most, size - 1)
        return bulk

    # Noting how calls end

    def end(self, at: int, payload: Any, error: BaseException | None) -> None:
        """Note that a call has returned, or has raised `error`."""
        members = self._lists.pop(at, None) or [(at, payload)]
        error = error and ungrouped(error)
        # A Park for a whole list counts as a failure, so that shorter lists find whose it is.
        is_shared_park = isinstance(error, Park) and len(members) > 1
        for position, account in members:
            if error:
                cause = describe_error(error) if is_shared_park else error
                self.note_problem(position, cause, group=len(members))
                if time.monotonic() - self.running[position] > SLOW_SECONDS:
                    self.endings.slow_failures.add(position)
            elif account.cursor is not None or position in self.cursors.stored:
                self.note_cursor(position, account)
            del self.running[position]

    def put_off_if_stopped(self, at: int, payload: Any) -> None:
        """If a call has returned after it was told to stop, make all its accounts due again."""
        members = self._lists.get(at) or [(at, payload)]
        if not any(position in self.stops.told for position, _ in members):
            return
        for position, account in members:
            has_failed = position in self._problems and position not in self.timed_out
            if not (has_failed or position in self._uninterruptible or self._lease.is_over):
                # A report stores only the cursors of successes, so this one is saved now.
                self.note_cursor(position, account)
                if self.cursors.changed.pop(position, None):
                    self.checkpoint(account, account.cursor)
            self._go_on_later(position)

    def time_out(self, at: int, *, goes_on: bool = False) -> None:
        """Fail a call. One that `goes_on` cannot be interrupted, so it is stuck at once."""
        positions = self._positions_in(at)
        if goes_on:
            self._uninterruptible.update(positions)
        for position in positions:
            self._note_timeout(position, group=len(positions))

    def has_timed_out(self, payload: Any) -> bool:
        """Whether the call for this account or list has timed out."""
        if not self.timed_out:
            return False
        accounts = payload if isinstance(payload, list) else [payload]
        return any(self._positions[account.id] in self.timed_out for account in accounts)

    @property
    def timeout_reason(self) -> str:
        """The error that is stored for a call that has timed out."""
        return f"Timed out after {format_ms(self._definition.timeout_ms)}."

    def fail(self, account: Account, cause: BaseException | str) -> None:
        """Answer `account.fail`."""
        self.note_problem(self._positions[account.id], cause)

    def note_problem(
        self, at: int, cause: BaseException | str, *, fatal: bool = False, group: int = 1
    ) -> None:
        """Note a failure, Park or RetryAfter, which `group` accounts of a bulk list share.

        The first cause stands, so a handler that swallows its timeout has still failed.
        """
        if at in self._problems:
            return
        claim, share = self._claim, self.endings.shares.get(at, 1)
        if isinstance(cause, RetryAfter):
            self._problems[at] = self._put_off(at, cause, group)
        elif isinstance(cause, Park):
            reason = safe_text(str(cause))
            self._problems[at] = Outcome(claim.key(at), "parked", claim.record(at), reason)
            self.observer.note_park(claim.ids[at], reason)
        else:
            self._note_failure(at, cause, fatal, group)
            self._first_failures += not claim.was_failing(at) and share
        calls_so_far = at * share
        mostly_fails = _FAILURES_FOR_BREAKER <= self._first_failures > calls_so_far / 2
        if mostly_fails or len(self._problems) >= batch_sizes.MAX_FAILURES:
            self.stop_starting()

    def _note_failure(self, at: int, cause: BaseException | str, fatal: bool, group: int) -> None:
        error = cause if isinstance(cause, BaseException) else None
        reason = describe_error(error) if error else safe_text(str(cause))
        number, where, status = origin_of(error, reason, self._handler_module)
        self._problems[at] = Failure(reason, fatal, number)
        account_id, is_timeout = self._claim.ids[at], at in self.endings.timeouts
        self.observer.note_failure(
            account_id, reason, error, number, is_shared=group > 1, is_timeout=is_timeout
        )
        tracebacks = self.endings.tracebacks
        if error and len(tracebacks) < _MOST_TRACEBACKS and number not in tracebacks:
            text = safe_traceback(error)[-_TRACEBACK_LENGTH:]
            tracebacks[number] = text, json.dumps([where, status])

    def _note_timeout(self, at: int, *, fatal: bool = False, group: int = 1) -> None:
        reason = self.timeout_reason
        if self.cursors.has_advanced(at) and not fatal:
            # A long import has not failed. It goes on from its checkpoint at once.
            self._go_on_later(at)
        else:
            self.endings.timeouts.add(at)
            self.endings.slow_failures.add(at)
            self.note_problem(at, reason, group=group)
        if fatal:
            self._problems[at] = Failure(reason, fatal, origin_of(None, reason).cause)
        # A call that finds itself in `timed_out` may end at once, so its problem is noted first.
        self.timed_out.add(at)

    def _go_on_later(self, at: int) -> None:
        """Make an account due again at once, with neither a success nor a failure."""
        again = Outcome(self._claim.key(at), "skipped", self._claim.record(at), self._turns.now())
        self._problems.setdefault(at, again)

    def _positions_in(self, at: int) -> list[int]:
        return [position for position, _ in self._lists.get(at) or [(at, None)]]

    @functools.cached_property
    def _positions(self) -> dict[Any, int]:
        return {account_id: at for at, account_id in enumerate(self._claim.ids)}

    # Answering a handler's questions

    def should_stop(self, account: Account) -> bool:
        """Answer `account.should_stop`."""
        at = self._positions[account.id]
        if self.fleet.store.clock.stands_still and at in self.running:
            # In a simulation no time passes in which the heartbeat could find a stop.
            self.stops.look_up([at])
            if self.stops.is_called_off:
                self.stop_starting()
        return self.stops.should_stop(at)

    def turn_of(self, account: Account) -> datetime | None:
        """Answer `account.scheduled_for`."""
        return to_datetime(self._turns.scheduled_for(self._positions[account.id]))

    def interval_of(self, account: Account) -> timedelta:
        """Answer `account.interval`."""
        return _as_timedelta(self._turns.interval(self._positions[account.id]))

    def plan_next(self, account: Account, duration: Duration) -> None:
        """Note an `account.next_in`, which is stored if the call succeeds."""
        at = self._positions[account.id]
        try:
            self._next_in[at] = next_in_ms(duration), self.running.get(at, self._began)
        except InvalidInput as error:
            # Raising would fail a bulk call's other accounts too.
            self.note_problem(at, error)
            if not self.is_bulk:
                raise
        if len(self._next_in) >= batch_sizes.MAX_NEXT_IN:
            self.stop_starting()

    # Limits

    def note_start(self, at: int) -> None:
        """Tell the quota of a call that starts too late for its permit. Pools call this."""
        if self._permits and (permit := self.permit_of.get(at)) and self._permits.is_late(permit):
            # Redis logs the permit again at its true time, so it can no longer be refunded.
            self._permits.note_late(self.permit_of.pop(at))

    def taker_of(self, at: int) -> Taker:
        """Return what `take` needs to know of the call that begins at this position."""
        if at not in self._takers:
            claim, fleet = self._claim, self.fleet
            has_other_work = claim.leaves_work or self._started < len(claim.ids)
            spare_places = self._definition.calls_at_once // 2 if has_other_work else None
            standing = Standing("new", fleet.key_start, spare_places)
            self._takers[at] = Taker(standing, claim.passes, claim.waiters, fleet.buckets)
        return self._takers[at]

    def stop_starting_if_held(self, request: RetryAfter) -> None:
        """Start no more calls if this RetryAfter holds the fleet or one of its buckets."""
        if self._is_held_by(request):
            self.stop_starting()

    def _is_held_by(self, request: RetryAfter) -> bool:
        scope = request.scope
        return scope == "quota" if isinstance(scope, str) else scope.bucket in self.fleet.buckets

    def _store_hold(self, request: RetryAfter) -> bool:
        store_hold(self._runtime, request)
        return True  # A lease takes an empty reply for its loss.

    def _put_off(self, at: int, request: RetryAfter, group: int) -> Outcome:
        """Store any hold that a RetryAfter asks for, and return the account's outcome."""
        claim, now = self._claim, self._turns.now()
        key, record, delay = claim.key(at), claim.record(at), request.wait_ms(now)
        due = now + delay
        self.stop_starting_if_held(request)
        if refusal := request.refusal:
            taker = self._takers.get(at)
            # A call that was granted nothing has made no request, so another can have its permit.
            if taker and not taker.used and self._permits and at in self.permit_of:
                self._permits.refund(self.permit_of.pop(at))
            had_turn = not taker or taker.has_had_turn_in(refusal.bucket)
            return _waitlisted(key, record, refusal.bucket, refusal.cost, group, had_turn)
        if not isinstance(request.scope, str):
            if request is not self._last_hold:
                self.observer.note_hold(claim.ids[at], request, delay)
            self._last_hold = request
            self._lease.use(functools.partial(self._store_hold, request), extends=False)
            if not self._is_held_by(request):
                return _waitlisted(key, record, request.scope.bucket, 1, group, True)
            due = self._turns.now() + delay
        # A thousand calls in flight may all get the same refusal, and one hold serves them all.
        elif request.scope == "quota" and due > self._held_until + 20:
            self._held_until = due
            self.observer.note_hold(claim.ids[at], request, delay)
            # The account must be due just as the hold ends, or the next in line would pass it.
            hold = functools.partial(hold_calls, self.fleet.store, self.fleet.name, delay=delay)
            due = self._lease.use(hold, extends=False) or due
        return Outcome(key, "put_off", record._replace(not_before=due), due)

    # Cursors

    def note_cursor(self, at: int, account: Account) -> None:
        """Keep the account's cursor for the report, if it has changed."""
        try:
            self.cursors.note(at, account.cursor)
        except InvalidInput as error:
            self.note_problem(at, error)
        if self.cursors.fill_a_report:
            self.stop_starting()

    def checkpoint(self, account: Account, cursor: Any) -> Future[None] | None:
        """Answer `account.checkpoint`."""
        at = self._positions[account.id]
        if at in self._uninterruptible:
            raise AcctschedError("This call has timed out, so its checkpoint was not saved.")
        saving = self.cursors.checkpoint(at, cursor)
        if self.cursors.fill_a_report:
            self.stop_starting()
        return saving

    async def finish_checkpoints(self, at: int) -> None:
        """Wait for a call's checkpoints, which its handler need not have awaited."""
        for position in self._positions_in(at):
            await Checkpoint(self.cursors.saves.pop(position, None))

    # Keeping the lease, and reporting

    def watch(self) -> bool:
        """Report if it is time to, and otherwise renew the lease. Return whether any is stuck."""
        with self._reporting:
            now, running = time.monotonic(), self.running.copy()
            overdue = now - self.timeout - GRACE_SECONDS
            stuck = {at for at, began in running.items() if began < overdue}
            stuck |= running.keys() & self._uninterruptible.copy()
            for at in stuck - self.reports.stuck:
                # An async call may have blocked the event loop. Running it alone will tell.
                self._note_timeout(at, fatal=self.is_async)
            if self.reports.count:
                reported = self.reports.unreported, self.reports.stuck
                has_news = (running.keys() - stuck, stuck) != reported
            else:
                is_done = not (running or self.unstarted)
                has_news = bool(stuck) or is_done or now > self._began + REPORT_SECONDS
            renew = functools.partial(renew_batch, self.fleet, self._claim.holder)
            if has_news:
                self._report(stuck)
            elif self.unstarted:
                # Renewing on every heartbeat lets a pause or a hold stop the next calls soon.
                if self._lease.use(renew) != "go":
                    self.stop_starting()
            elif running:
                self._lease.renew_if_due(renew)
            return bool(stuck)

    def report_if_done(self) -> None:
        """Report without waiting for the heartbeat, if no call is running or may still start."""
        if not (self.running or self.unstarted):
            self._report()

    def drop_lease(self) -> None:
        """Leave the lease to run out, as the death of this process would."""
        self._lease.lost = True
        self.running.clear()

    def close(self) -> None:
        """Break the cycle through `calls`, or ids would pile up until the cycle collector runs."""
        self.calls = iter(())
        self.observer.close()

    def _report(self, stuck: set[int] | None = None) -> None:
        """Store what has ended, and hand back what has not begun. No call starts after this."""
        with self._reporting:
            if self.is_released:
                return
            with self._starting:
                self.stop_starting()
                running = set(self.running)
            stuck = running & (self.reports.stuck | (stuck or set()))
            seconds = time.monotonic() - self._began
            report = self.reports.next_report(
                self._started, running - stuck, stuck, seconds, self._seconds_to_start
            )
            wakeups = self._lease.use(lambda: report_batch(self.fleet, self._claim.holder, report))
            if wakeups:
                send_wakeups_in_background(self._runtime, wakeups)
            # Before the deadline, an empty reply means that an earlier try stored the report.
            elif not self._has_logged_loss and time.monotonic() > self._lease.deadline:
                self._has_logged_loss = True
                message = "A lease of fleet %r was lost; its work runs again."
                log(logging.WARNING, message, self.fleet.name, fleet=self.fleet.name)
            self.is_settled = not report.running


def _waitlisted(
    key: str, record: Record, bucket: str, cost: float, group: int, had_turn: bool
) -> Outcome:
    """Return the outcome of an account that waits for a bucket. See `need` in waitlist.lua."""
    return Outcome(
        key,
        "waitlisted",
        record._replace(not_before=0),
        f"{bucket}\1{cost}\1{group}",
        int(had_turn),
    )


@functools.lru_cache(maxsize=1024)
def _as_timedelta(milliseconds: int) -> timedelta:
    return timedelta(milliseconds=milliseconds)
