"""One leased batch in progress: hands out its calls, keeps its lease and reports on it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from itertools import islice, repeat
from typing import Any

from acctsched.core.durations import to_datetime
from acctsched.core.secrets import describe_error
from acctsched.fleets.account import Account, Checkpoint, Park
from acctsched.fleets.records import DIED, UNREADABLE, safe_since
from acctsched.fleets.refresh.batch_sizes import (
    BATCH_SECONDS,
    REPORT_SECONDS,
    SLOW_SECONDS,
    list_size,
)
from acctsched.fleets.refresh.claims import Claim, renew_batch, report_batch
from acctsched.fleets.refresh.reports import Reporter
from acctsched.fleets.refresh.results import Results
from acctsched.fleets.refresh.summary import Tally
from acctsched.fleets.stored import StoredFleet
from acctsched.runtime.host import FleetCode, Runtime
from acctsched.runtime.lease import Lease
from acctsched.runtime.outbox import log_without_waiting
from acctsched.runtime.timeouts import GRACE_SECONDS

CORRUPT_ID = "Its stored id is corrupt."

# A call's first position in the claim, and what the handler gets: an account, or a list of them.
Call = tuple[int, Any]


class Batch:
    """A caller takes from `calls`, and says when each has ended. The pulse calls `watch`."""

    def __init__(
        self,
        runtime: Runtime,
        code: FleetCode,
        fleet: StoredFleet,
        claim: Claim,
        tally: Tally,
        *,
        holds_task: bool,
        executor: Executor | None,
    ) -> None:
        self._runtime, self._code, self._fleet, self._claim = runtime, code, fleet, claim
        definition = code.definition
        self.timeout = definition.timeout_ms / 1000
        #: When each account in flight began, by position.
        self.running: dict[int, float] = {}
        self._began = time.monotonic()
        self._lease = Lease(runtime.store.lease, claim.asked_at)
        self.last_start = min(self._began + BATCH_SECONDS, self._lease.deadline - BATCH_SECONDS)
        self._started = 0
        self._lists: dict[int, list[Call]] = {}
        self._results = Results(
            definition, fleet, claim, self._lease, tally, self.stop_starting, executor
        )
        self.checkpoints = self._results.checkpoints
        self.is_async = definition.is_async
        self._reporter = Reporter(
            definition, fleet, claim, self._results, tally, holds_task=holds_task
        )
        self.note_time = self._reporter.busy.append
        self._starting = threading.Lock()
        self._reporting = threading.RLock()
        self._is_verdict = claim.deaths >= definition.fatal_deaths
        #: Whether nothing else may run beside it, so that a death would name its cause.
        self.is_solo = claim.deaths == definition.fatal_deaths - 1 or claim.starts_with_crasher
        self.is_bulk = bool(definition.bulk)
        #: Those that are stored, by position.
        self.cursors = claim.cursors
        self.calls = self._in_lists(definition.bulk) if definition.bulk else self._accounts()

    @property
    def unstarted(self) -> int:
        """The accounts that may still start."""
        return len(self._claim.ids) - self._started if time.monotonic() <= self.last_start else 0

    @property
    def calls_in_flight(self) -> int:
        return len(self._lists if self.is_bulk else self.running)

    @property
    def is_settled(self) -> bool:
        """Whether every outcome is stored. A call that cannot be stopped may still go on."""
        return self._reporter.is_settled

    @property
    def has_live_calls(self) -> bool:
        """Whether an outcome is yet to be stored, or a call that has timed out is in its grace."""
        overdue = time.monotonic() - self.timeout - GRACE_SECONDS
        return not self.is_settled or any(began > overdue for began in self.running.copy().values())

    @property
    def is_released(self) -> bool:
        return self._reporter.is_settled and not self._reporter.stuck

    def end(self, at: int, payload: Any, error: BaseException | None) -> None:
        members = self._lists.pop(at, None) or [(at, payload)]
        # A Park for a whole list counts as a failure, so that shorter lists find whose it is.
        is_shared_park = isinstance(error, Park) and len(members) > 1
        for position, account in members:
            if error:
                self._results.note(position, describe_error(error) if is_shared_park else error)
                if time.monotonic() - self.running[position] > SLOW_SECONDS:
                    self._results.slow_failures.add(position)
            elif account.cursor is not None or position in self._claim.cursors:
                self._results.keep_cursor(position, account)
            del self.running[position]

    def time_out(self, at: int, *, goes_on: bool = False) -> None:
        """A call that `goes_on` is not interrupted, so it is reported as stuck at once."""
        for position in self._positions_in(at):
            self._results.time_out(position)
            if goes_on:
                self._results.abandoned.add(position)

    async def finish_checkpoints(self, at: int) -> None:
        """A handler need not await its checkpoints, but its call ends only after them."""
        for position in self._positions_in(at):
            await Checkpoint(self.checkpoints.pop(position, None))

    def stop_starting(self) -> None:
        self.last_start = -1.0

    def reserve_first(self, keeps_waiting: Callable[[], bool]) -> None:
        """Make no call. Lease the first account while waiting, then put it first in line."""
        with self._starting:
            self.running[0], self._started = time.monotonic(), 1
        self.report()
        while keeps_waiting():
            self.running[0] = time.monotonic()  # The wait must not count as a timeout.
            time.sleep(0.01)
        self._results.make_due_again(0)
        del self.running[0]
        self.report()

    def abandon(self) -> None:
        """Leave it to expire, as the death of its process would."""
        self._lease.lost = True
        self.running.clear()

    def close(self) -> None:
        """Once it is released. Left to the cycle collector, its ids would pile up for minutes."""
        self.calls = iter(())
        self._results.stop_starting = lambda: None

    def watch(self) -> bool:
        """Keep the lease, and save progress around slow calls. True if one cannot be stopped."""
        with self._reporting:
            now, running, reporter = time.monotonic(), self.running.copy(), self._reporter
            overdue = now - self.timeout - GRACE_SECONDS
            stuck = {at for at, began in running.items() if began < overdue}
            stuck |= running.keys() & self._results.abandoned.copy()
            for at in stuck - reporter.stuck:
                # It may have blocked the event loop; running alone next time will tell.
                self._results.time_out(at, fatal=self.is_async)
            if reporter.count:
                if (running.keys() - stuck, stuck) != (reporter.unreported, reporter.stuck):
                    self.report(stuck)
                elif running:
                    self._lease.renew_if_due(self._renew)
            elif stuck or now > self._began + REPORT_SECONDS or not (running or self.unstarted):
                self.report(stuck)
            elif not self.unstarted:
                self._lease.renew_if_due(self._renew)
            elif self._lease.use(self._renew) != "go":
                self.stop_starting()
            return bool(stuck)

    def report(self, stuck: set[int] | None = None) -> None:
        """Store what has ended and hand back what has not begun. No call starts after this."""
        with self._reporting:
            if self.is_released:
                return
            with self._starting:
                self.stop_starting()
                held = set(self.running)
            stuck = held & (self._reporter.stuck | (stuck or set()))
            report = self._reporter.write(
                self._started, held - stuck, stuck, time.monotonic() - self._began
            )
            was_lost = self._lease.lost
            wakeups = self._lease.use(lambda: report_batch(self._fleet, self._claim.holder, report))
            if wakeups:
                self._runtime.wake_in_background(wakeups)
            elif not was_lost:
                message = "A lease of fleet %r was lost; its work runs again."
                log_without_waiting(logging.WARNING, message, self._fleet.name)
            self._reporter.is_settled = not report.running

    def _positions_in(self, at: int) -> list[int]:
        return [position for position, _ in self._lists.get(at) or [(at, None)]]

    def _renew(self) -> str | None:
        return renew_batch(self._fleet, self._claim.holder)

    def _accounts(self) -> Iterator[Call]:
        claim, running, starting, clock = self._claim, self.running, self._starting, time.monotonic
        records, created = claim.records, self._fleet.number("created")
        moments = {
            instant: to_datetime(safe_since(instant, claim.claimed_at, created))
            for instant in set(claim.last_successes)
        }
        sinces = map(moments.__getitem__, claim.last_successes)
        accounts = map(Account, claim.ids, sinces, repeat(0), repeat(None), repeat(self._results))
        plain = not (self._is_verdict or claim.cursors or claim.has_corrupt_ids)
        for at, account in enumerate(accounts):
            unusual = at in records or not plain
            if unusual and at in records and at and records[at].alone:
                break
            with starting:
                now = clock()
                if now > self.last_start:
                    break
                running[at] = now
                self._started = at + 1
            if not unusual or self._prepare_unusual(at, account):
                yield at, account
            else:
                del running[at]
        self.stop_starting()

    def _prepare_unusual(self, at: int, account: Account) -> bool:
        """Whether the account is to be called."""
        record, results = self._claim.records.get(at), self._results
        if at in self._claim.cursors:
            account.cursor = results.stored_cursor(at)
        if self._is_verdict:
            results.note(at, DIED, fatal=True)
        elif self._claim.has_corrupt_ids and type(account.id) is not self._fleet.id_type:
            results.note(at, CORRUPT_ID)
        elif record:
            account.failures = record.failures
            if record.error == UNREADABLE and not record.failures:
                results.note(at, UNREADABLE)
            elif record.alone:
                self.report()
                return not self._lease.lost
        return at not in results.problems

    def _in_lists(self, bulk: int) -> Iterator[Call]:
        accounts, claim = self._accounts(), self._claim
        while members := list(islice(accounts, self._next_list_size(bulk))):
            # A list that a failing account may have spoilt is no first failure for the breaker.
            share = (not any(claim.was_failing(at) for at, _ in members)) / len(members)
            self._results.shares |= {at: share for at, _ in members}
            self._lists[members[0][0]] = members
            yield members[0][0], [account for _, account in members]

    def _next_list_size(self, bulk: int) -> int:
        records, retries, most = self._claim.records, self._code.definition.retries, bulk
        for size in range(1, bulk + 1) if records else ():
            if record := records.get(self._started + size - 1):
                most = min(most, list_size(bulk, record.failures, retries))
            if size >= most:
                return max(most, size - 1)
        return bulk
