"""How each call of a batch went, and what that makes of its account."""

import asyncio
import functools
import json
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, wait
from typing import Any, NamedTuple

from acctsched.core.durations import format_ms
from acctsched.core.json_text import to_json
from acctsched.core.secrets import describe_error, safe_text, safe_traceback
from acctsched.errors import AcctschedError, InvalidInput
from acctsched.fleets.account import Account, Park, RetryAfter
from acctsched.fleets.causes import cause_of
from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.members.pages import slot_of_key
from acctsched.fleets.records import retry_step
from acctsched.fleets.refresh.batch_sizes import MAX_CURSOR_BYTES, MAX_CURSORS, MAX_FAILURES
from acctsched.fleets.refresh.claims import Claim, Outcome, save_checkpoint
from acctsched.fleets.refresh.summary import Tally
from acctsched.fleets.slots import next_turn
from acctsched.fleets.stored import StoredFleet
from acctsched.limits.stored import hold_calls
from acctsched.runtime.lease import Lease

_MOST_CURSOR_BYTES = 64_000
# So many first failures are worth the breaker's attention at once.
_ALARMING = 50
_MOST_TRACEBACKS = 5
_TRACEBACK_LENGTH = 4000


class _Failure(NamedTuple):
    reason: str
    fatal: bool


class Results:
    """Accounts are known by their position in the claim. One that has no problem succeeded."""

    def __init__(
        self,
        definition: FleetDefinition,
        fleet: StoredFleet,
        claim: Claim,
        lease: Lease,
        tally: Tally,
        stop_starting: Callable[[], None],
        executor: Executor | None = None,
    ) -> None:
        self._definition, self._fleet, self._claim = definition, fleet, claim
        self._lease, self._tally, self.stop_starting = lease, tally, stop_starting
        self.problems: dict[int, _Failure | Outcome] = {}
        self.cursors: dict[int, str] = {}
        self.cursor_bytes = sum(map(len, claim.cursors.values()))
        self.tracebacks: dict[int, str] = {}
        self.timeouts: set[int] = set()
        #: The calls that took so long to fail that many like them would hold up healthy accounts.
        self.slow_failures: set[int] = set()
        #: The accounts that have saved a checkpoint, which gives each a record of its own.
        self.checkpointed: set[int] = set()
        #: The calls that have timed out on a thread, where nothing can interrupt them.
        self.abandoned: set[int] = set()
        #: The latest save of each account that has made a checkpoint on the event loop.
        self.checkpoints: dict[int, Future[None]] = {}
        self._executor = executor
        # The part of a call that a failure at this position counts as, where that is not all.
        self.shares: dict[int, float] = {}
        self._alarm = 0.0
        self._held_until = 0
        self._timeout = f"Timed out after {format_ms(definition.timeout_ms)}."

    def note(self, at: int, cause: BaseException | str, *, fatal: bool = False) -> None:
        """The first cause stands: a handler that swallows its timeout has still failed."""
        if at in self.problems:
            return
        if isinstance(cause, RetryAfter):
            self.problems[at] = self._put_off(at, cause)
        elif isinstance(cause, Park):
            record, reason = self._claim.record(at), safe_text(str(cause))
            self.problems[at] = Outcome(self._claim.key(at), "parked", record, reason)
            self._tally.name_park(self._claim.ids[at], reason)
        else:
            error = cause if isinstance(cause, BaseException) else None
            reason = describe_error(error) if error else safe_text(str(cause))
            self.problems[at] = _Failure(reason, fatal)
            self._tally.name_failure(self._claim.ids[at], reason, error)
            if (
                error
                and len(self.tracebacks) < _MOST_TRACEBACKS
                and cause_of(reason) not in self.tracebacks
            ):
                self.tracebacks[cause_of(reason)] = safe_traceback(error)[-_TRACEBACK_LENGTH:]
            self._alarm += not self._claim.was_failing(at) and self.shares.get(at, 1)
        if (
            len(self.problems) >= MAX_FAILURES
            or _ALARMING <= self._alarm > at * self.shares.get(at, 1) / 2
        ):
            self.stop_starting()

    def time_out(self, at: int, *, fatal: bool = False) -> None:
        self.timeouts.add(at)
        self.slow_failures.add(at)
        self.note(at, self._timeout)
        if fatal:
            self.problems[at] = _Failure(self._timeout, fatal)

    def make_due_again(self, at: int) -> None:
        self.problems[at] = Outcome(self._claim.key(at), "skipped", self._claim.record(at), 0)

    def keep_cursor(self, at: int, account: Account) -> None:
        try:
            text = to_json(account.cursor, "A cursor", _MOST_CURSOR_BYTES)
        except InvalidInput as error:
            self.note(at, error)
            return
        if text != self._claim.cursors.get(at, "null"):
            self.cursors[at] = text
            self.cursor_bytes += len(text)
            if len(self.cursors) >= MAX_CURSORS or self.cursor_bytes > 2 * MAX_CURSOR_BYTES:
                self.stop_starting()

    def stored_cursor(self, at: int) -> Any:
        try:
            return json.loads(self._claim.cursors.get(at, "null"))
        except ValueError:
            self._claim.cursors[at] = "null"
            save = functools.partial(save_checkpoint, self._fleet, self._claim, at, "null")
            self._lease.use(save, extends=False)
            self.note(at, "Its stored cursor was corrupt, and has been dropped.")
            return None

    def checkpoint(self, account: Account, cursor: Any) -> Future[None] | None:
        at, text = self._positions[account.id], to_json(cursor, "A cursor", _MOST_CURSOR_BYTES)
        if at in self.abandoned:
            raise AcctschedError("This call has timed out, so its checkpoint was not saved.")
        save = functools.partial(self._save_checkpoint, at, text, self.checkpoints.get(at))
        if self._executor and _is_on_event_loop():
            self.checkpoints[at] = saving = self._executor.submit(save)
            return saving
        save()
        return None

    def fail(self, account: Account, cause: BaseException | str) -> None:
        self.note(self._positions[account.id], cause)

    def outcome(self, at: int, now: int) -> Outcome:
        claim, problem = self._claim, self.problems.get(at)
        if isinstance(problem, Outcome):
            return problem
        key = claim.key(at)
        if problem is None:
            return Outcome(key, "ok", claim.record_of_success)
        record = claim.record(at).after_failure(problem.reason, now, fatal=problem.fatal)
        tick = self._fleet.store.tick
        regular_turn = next_turn(slot_of_key(key), now // tick, self._fleet.slots)
        retry = retry_step(record.failures, self._definition.retries, now // tick, regular_turn)
        cause = cause_of(problem.reason)
        if at in self.slow_failures:
            # Sweeps pass it by from now on, so its regular turns are planned here too.
            return Outcome(key, "failed_slowly", record, (retry or regular_turn) * tick, cause)
        return Outcome(key, "failed", record, "" if retry is None else retry * tick, cause)

    def first_failures(self, positions: Iterable[int]) -> float:
        """How many of these calls failed, for accounts that were not failing already."""
        failed = (at for at in positions if isinstance(self.problems.get(at), _Failure))
        return sum(self.shares.get(at, 1) for at in failed if not self._claim.was_failing(at))

    @functools.cached_property
    def _positions(self) -> dict[Any, int]:
        return {account_id: at for at, account_id in enumerate(self._claim.ids)}

    def _save_checkpoint(self, at: int, text: str, earlier: Future[None] | None) -> None:
        if earlier:
            wait([earlier])
        self.checkpointed.add(at)
        if len(self.checkpointed) >= MAX_FAILURES:
            self.stop_starting()
        if not self._lease.use(
            lambda: save_checkpoint(self._fleet, self._claim, at, text), extends=False
        ):
            raise AcctschedError("This call has lost its lease, so its checkpoint was not saved.")
        self._claim.cursors[at] = text

    def _put_off(self, at: int, request: RetryAfter) -> Outcome:
        claim = self._claim
        # Counted from before the claim was asked for, so that it cannot come out early.
        now = self._fleet.store.later(claim.claimed_at, time.monotonic() - claim.asked_at + 0.002)
        delay = request.wait_ms(now)
        due = now + delay
        # A thousand calls in flight may all be told the same; one script says it for them all.
        if request.scope == "quota" and due > self._held_until + 20:
            self._held_until = due
            self.stop_starting()
            # The account is due just as the hold ends, or the next in line would pass it.
            due = (
                self._lease.use(lambda: hold_calls(self._fleet, delay=delay), extends=False) or due
            )
        return Outcome(claim.key(at), "deferred", claim.record(at)._replace(not_before=due), due)


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
