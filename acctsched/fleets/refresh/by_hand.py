"""Calls one account in this process, under its lease and its quotas, for `acctsched run`."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from acctsched.errors import AcctschedError, NotFound
from acctsched.fleets.definition import FleetCode
from acctsched.fleets.ids import AccountId
from acctsched.fleets.lookup import FleetLookup
from acctsched.fleets.members.pages import slot_of_key
from acctsched.fleets.records import Record
from acctsched.fleets.refresh.by_hand_batch import ByHandBatch, CallResult, UnsavedBatch
from acctsched.fleets.refresh.claims import REQUESTED, Claim
from acctsched.fleets.refresh.resources import Caller, ProcessResources
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.fleets.refresh.wakeups import Wakeups, send_wakeups_in_background
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE
from acctsched.fleets.stored import StoredFleet
from acctsched.limits.permits import PermittedCalls, QuotaPermits
from acctsched.limits.quota import AnyQuota
from acctsched.limits.requests import Reply, TakeRequests
from acctsched.runtime.heartbeat import on_each_heartbeat
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import process_name
from acctsched.runtime.outbox import log_outbox, message_outbox
from acctsched.storage.connection import by_name

_POLL_SECONDS = 0.05
# A worker's batch of quick calls is over well within this time.
_WORKER_WAIT_SECONDS = 5
# After an interrupt, an async call gets this long to unwind before its lease ends.
_UNWIND_SECONDS = 1


class Wait(NamedTuple):
    """Why the call cannot start yet, as claim_by_hand.lua gives it."""

    waits_for: Literal["worker", "own_retry_after", "retry_after", "quota"]
    ends: int | None = None
    bucket: str | None = None


@contextlib.contextmanager
def called_by_hand(
    runtime: Runtime,
    code: FleetCode,
    account_id: AccountId,
    *,
    saves: bool,
    on_wait: Callable[[Wait], None],
) -> Iterator[CallResult]:
    """Make the call. The block runs once the lease has ended, and before the shutdown hooks."""
    # A plain handler with no concurrency is called in this thread, where a debugger can follow it.
    code = code._replace(definition=replace(code.definition, concurrency=1))
    with contextlib.ExitStack() as stack:
        stack.callback(_flush_outboxes)
        if not saves:
            stack.enter_context(_without_holds(runtime))
        stack.callback(runtime.close)
        caller = stack.enter_context(ProcessResources.of(runtime).caller_for(code, 0))
        assert caller
        yield _ByHand(runtime, code, account_id, caller, saves).run(on_wait)


class _ByHand:
    def __init__(
        self, runtime: Runtime, code: FleetCode, account_id: AccountId, caller: Caller, saves: bool
    ) -> None:
        self._runtime, self._code, self._caller = runtime, code, caller
        self._account_id = account_id
        self._new_batch = ByHandBatch if saves else UnsavedBatch
        self._name, self._holder = code.definition.name, secrets.token_hex(8)
        self._lookup = FleetLookup(self._name, lambda: runtime, code.definition)

    def run(self, on_wait: Callable[[Wait], None]) -> CallResult:
        clock, said = self._runtime.store.clock, set()
        gives_up_at = clock.monotonic() + _WORKER_WAIT_SECONDS
        try:
            while isinstance(attempt := self._try(), Wait):
                if attempt.waits_for != "worker":
                    gives_up_at = clock.monotonic() + _WORKER_WAIT_SECONDS
                elif clock.monotonic() > gives_up_at:
                    raise AcctschedError(
                        f"Another process has account {self._account_id!r} of fleet {self._name!r}"
                        " now, so it was not called. `acctsched running` shows which."
                    )
                if attempt.waits_for not in said:
                    said.add(attempt.waits_for)
                    on_wait(attempt)
                clock.wait(_POLL_SECONDS, threading.Event().wait)
        finally:
            # Redis may be down, and the lease then runs out by itself.
            with contextlib.suppress(AcctschedError):
                self._release()
        return attempt

    def _try(self) -> CallResult | Wait:
        fleet, claim = self._lookup.on_last_layout(self._claim) or (None, None)
        if not (fleet and claim):
            raise NotFound(f"Account {self._account_id!r} is no longer in fleet {self._name!r}.")
        if isinstance(claim, Wait):
            return claim
        if result := self._call(fleet, claim):
            return result
        self._release()
        return Wait("quota")

    def _claim(self, fleet: StoredFleet) -> tuple[StoredFleet, Claim | Wait | None]:
        asked_at, key = time.monotonic(), fleet.key_of(self._account_id)
        reply = fleet.run(
            "fleets/claim_by_hand", holder=self._holder, key=key, worker=process_name()
        )
        if not (found := by_name(reply or ())):
            return fleet, None
        if "waits_for" in found:
            return fleet, Wait(**found)
        record, schedule = Record.load(found["record"]), found.get("schedule")
        schedule_number = slot_of_key(found["key"]) // SLOTS_PER_SCHEDULE
        return fleet, Claim(
            holder=self._holder,
            asked_at=asked_at,
            claimed_at=found["now"],
            slot=None,
            deaths=0,
            batch_size=found["batch_size"],
            is_copy=False,
            due_set=REQUESTED,
            schedules={schedule_number: schedule} if schedule else {},
            ids=[self._account_id],
            entries=[found["key"]],
            last_successes=[record.last_success],
            records={0: record},
            cursors={0: found["cursor"]} if found.get("cursor") else {},
        )

    def _call(self, fleet: StoredFleet, claim: Claim) -> CallResult | None:
        """Return None if another process has taken the room that the quota had."""
        runtime, caller, done = self._runtime, self._caller, threading.Event()
        permits = QuotaPermits(runtime, fleet.name, lambda: 1, lambda: batch.calls_in_flight)
        batch: ByHandBatch = self._new_batch(
            runtime,
            self._code,
            fleet,
            claim,
            RefreshSummary(fleet.name, None),
            blocks_task=False,
            executor=caller.executor,
            permits=permits,
        )

        def watch() -> bool:
            if not done.is_set():
                caller.watch()
                batch.keep_lease()
                permits.report_in_flight()
            return not done.is_set()

        on_each_heartbeat(watch)
        try:
            while permits.wait(batch, 1, batch.last_start, caller.pause):
                caller.start(batch, PermittedCalls(permits, batch))
            _wait_for_call(batch, float("inf"))
            return batch.finish() if batch.has_started else None
        except KeyboardInterrupt:
            batch.cancel()
            _wait_for_call(batch, _UNWIND_SECONDS)
            raise
        finally:
            done.set()
            batch.drop_lease()
            permits.close()

    def _release(self) -> None:
        def release(fleet: StoredFleet) -> Any:
            return fleet.run("fleets/release_by_hand", holder=self._holder)

        if reply := self._lookup.on_last_layout(release):
            send_wakeups_in_background(self._runtime, Wakeups.load(self._name, reply))


def _wait_for_call(batch: ByHandBatch, seconds: float) -> None:
    until = time.monotonic() + seconds
    while batch.running and time.monotonic() < until:
        time.sleep(0.005)


class _TakesWithoutHolds(TakeRequests):
    def hold(self, quotas: list[AnyQuota], delay: int, reply: Reply) -> None:
        super().hold([], delay, reply)


@contextlib.contextmanager
def _without_holds(runtime: Runtime) -> Iterator[None]:
    """A RetryAfter that leaves a `take` block would store its hold there, and not in the batch."""
    usual, runtime.takes = runtime.takes, _TakesWithoutHolds(runtime.store)
    try:
        yield
    finally:
        runtime.takes = usual


def _flush_outboxes() -> None:
    message_outbox.flush(1)
    log_outbox.flush(1)
