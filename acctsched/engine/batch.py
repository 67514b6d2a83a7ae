"""One leased batch in progress: hands out its accounts, gathers outcomes and reports them."""

import threading
import time
from collections.abc import Iterator

from acctsched.engine.account import Account
from acctsched.engine.lease import Lease
from acctsched.engine.process import GRACE_SECONDS
from acctsched.engine.runtime import Runtime, logger
from acctsched.engine.tally import Tally
from acctsched.rules.batches import BATCH_SECONDS, MAX_FAILURES, next_batch_size
from acctsched.rules.definition import FleetDefinition
from acctsched.rules.durations import format_ms, to_datetime
from acctsched.rules.records import UNREADABLE, Record, retry_step, safe_since
from acctsched.rules.secrets import describe_error
from acctsched.rules.slots import next_turn
from acctsched.store.batches import Claim, Outcome, Report, renew_batch, report_batch
from acctsched.store.fleets import StoredFleet
from acctsched.store.pages import slot_of_key

DIED = "Its worker process died during the call (a crash, a kill, a freeze or no memory)."
CORRUPT_ID = "Its stored id is corrupt."


class Batch:
    """Accounts are known by their position in the claim.

    A caller takes them from `accounts()`. When a call ends it uses `fail` if need be, and then
    deletes the position from `running`. The heartbeat thread calls `watch` meanwhile.
    """

    def __init__(
        self,
        runtime: Runtime,
        definition: FleetDefinition,
        fleet: StoredFleet,
        claim: Claim,
        lease: Lease,
        tally: Tally,
    ) -> None:
        self._runtime, self._definition, self._fleet = runtime, definition, fleet
        self._claim, self._lease, self._tally = claim, lease, tally
        self.timeout = definition.timeout_ms / 1000
        self.running: dict[int, float] = {}
        self._began = time.monotonic()
        self._last_start = min(self._began + BATCH_SECONDS, lease.deadline - BATCH_SECONDS)
        self._started = 0
        self._failures: dict[int, tuple[str, bool]] = {}
        # After the first report, only the calls that were running then are still ours.
        self._reports = 0
        self._unreported: set[int] = set()
        self._stuck: set[int] = set()
        self._starting = threading.Lock()
        self._reporting = threading.RLock()

    def accounts(self) -> Iterator[tuple[int, Account]]:
        claim, running, starting, clock = self._claim, self.running, self._starting, time.monotonic
        records, id_type = claim.records, self._fleet.id_type
        created = self._fleet.number("created")
        moments = {
            instant: to_datetime(safe_since(instant, claim.claimed_at, created))
            for instant in set(claim.last_successes)
        }
        plain = claim.deaths < 2 and set(map(type, claim.ids)) == {id_type}
        accounts = map(Account, claim.ids, map(moments.__getitem__, claim.last_successes))
        for at, account in enumerate(accounts):
            unusual = at in records or not plain
            if unusual and at and self._record(at).alone:
                return
            with starting:
                now = clock()
                if now > self._last_start:
                    return
                running[at] = now
                self._started = at + 1
            if not unusual or self._prepare_unusual(at, account):
                yield at, account
            else:
                del running[at]

    def fail(self, at: int, cause: BaseException | str, *, fatal: bool = False) -> None:
        """The first cause stands: a handler that swallows its timeout has still failed."""
        if at in self._failures:
            return
        reason = cause if isinstance(cause, str) else describe_error(cause)
        self._failures[at] = reason, fatal
        self._tally.name_failure(
            self._claim.ids[at], reason, None if isinstance(cause, str) else cause
        )
        if len(self._failures) >= MAX_FAILURES:
            self.stop_starting()

    def time_out(self, at: int, *, fatal: bool = False) -> None:
        self.fail(at, f"Timed out after {format_ms(self._definition.timeout_ms)}.", fatal=fatal)

    def stop_starting(self) -> None:
        self._last_start = -1.0

    def watch(self) -> bool:
        """Keep the lease, and save progress around a slow call. True if one cannot be stopped."""
        with self._reporting:
            now = time.monotonic()
            running = self.running.copy()
            if not running or now < self._began + BATCH_SECONDS:
                return False
            stuck = {
                at for at, began in running.items() if now > began + self.timeout + GRACE_SECONDS
            }
            for at in stuck:
                self.time_out(at)
            if (
                not self._reports
                or stuck != self._stuck
                or running.keys() - stuck != self._unreported
            ):
                self.report(stuck)
            else:
                self._lease.renew_if_due(lambda: renew_batch(self._fleet, self._claim.holder))
            return bool(stuck)

    def report(self, stuck: set[int] | None = None) -> None:
        """Store what has ended and hand back what has not begun. No call starts after this."""
        with self._reporting:
            if self._reports and not (self._unreported or self._stuck):
                return
            with self._starting:
                self.stop_starting()
                held = set(self.running)
            report = self._write_report(held, held & (stuck or set()))
            was_lost = self._lease.lost
            wakeups = self._lease.use(lambda: report_batch(self._fleet, self._claim.holder, report))
            self._tally.ok += report.succeeded
            self._tally.failed += report.failed
        if wakeups:
            self._runtime.wake(wakeups)
        elif not was_lost:
            logger.warning("A lease of fleet %r was lost; its work runs again.", self._fleet.name)

    def _record(self, at: int) -> Record:
        return self._claim.records.get(at) or Record(self._claim.last_successes[at])

    def _prepare_unusual(self, at: int, account: Account) -> bool:
        """Whether the account is to be called."""
        record = self._record(at)
        account.failures = record.failures
        if self._claim.deaths > 1:
            self.fail(at, DIED, fatal=True)
        elif type(account.id) is not self._fleet.id_type:
            self.fail(at, CORRUPT_ID)
        elif record.error == UNREADABLE and not record.failures:
            self.fail(at, UNREADABLE)
        elif record.alone:
            self.report()
            return not self._lease.lost
        return at not in self._failures

    def _write_report(self, held: set[int], stuck: set[int]) -> Report:
        claim, running, first = self._claim, held - stuck, not self._reports
        if first:
            ended = self._started - len(running)
            # In a range, an account with no record succeeds without a word.
            named = {at for at in (*claim.records, *self._failures) if at < self._started} - running
        else:
            named = self._unreported - running
            ended = len(named)
        seconds = time.monotonic() - self._began
        now = self._runtime.store.later(claim.claimed_at, seconds)
        outcomes = [self._outcome(at, now) for at in named]
        failed = sum(outcome.verdict == "failed" for outcome in outcomes)
        unstarted = range(self._started, len(claim.ids)) if first else range(0)
        resume_after = claim.key(self._started - 1) if self._started else claim.low
        self._reports += 1
        self._unreported, self._stuck = running, stuck
        return Report(
            number=self._reports,
            outcomes=outcomes + claim.skipped if first else outcomes,
            succeeded=ended - failed,
            failed=failed,
            batch_size=claim.batch_size
            if claim.deaths
            else next_batch_size(claim.batch_size, self._started, seconds),
            resume_after=resume_after if unstarted else None,
            unstarted=[claim.key(at) for at in unstarted] if claim.slot is None else [],
            running=[claim.key(at) for at in running],
            stuck=[claim.key(at) for at in stuck],
            alone=any(self._record(at).alone for at in running),
        )

    def _outcome(self, at: int, now: int) -> Outcome:
        key = self._claim.key(at)
        if at not in self._failures:
            return Outcome(key, "ok", Record(self._claim.claimed_at))
        reason, fatal = self._failures[at]
        record = self._record(at).after_failure(reason, now, fatal=fatal)
        tick = self._runtime.store.tick
        regular_turn = next_turn(slot_of_key(key), now // tick, self._fleet.slots)
        retry = retry_step(record.failures, self._definition.retries, now // tick, regular_turn)
        return Outcome(key, "failed", record, None if retry is None else retry * tick)
