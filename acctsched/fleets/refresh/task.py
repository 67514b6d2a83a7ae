"""The refresh task: works through the batches of one slot until they, or its turn, run out."""

import contextlib
import functools
import time
from dataclasses import replace

from acctsched.fleets.members.lay_out import lay_out_anew
from acctsched.fleets.refresh.batch import Batch, Call
from acctsched.fleets.refresh.batch_sizes import BATCH_SECONDS
from acctsched.fleets.refresh.claims import Claim, claim_batch
from acctsched.fleets.refresh.resources import Caller, Workshop
from acctsched.fleets.refresh.summary import Tally
from acctsched.fleets.stored import StoredFleet, find_fleet
from acctsched.limits.permits import Gate
from acctsched.runtime.heartbeat import on_each_pulse
from acctsched.runtime.host import FleetCode, Runtime
from acctsched.runtime.retirement import retire_process
from acctsched.runtime.timeouts import defer_exit_signals
from acctsched.runtime.watchdog import watchdog
from acctsched.storage.connection import FleetChanged

# This stays within the margin that a refresh task's time limit has beyond one call's timeout.
_CRASHER_WAIT_SECONDS = 30


def run_refresh(runtime: Runtime, name: str, slot: int | None, ticket: int) -> Tally | None:
    """`slot` is a hint: the oldest work comes first. None if this process lacks the handler."""
    tally = Tally(name, slot)
    fleet = find_fleet(runtime.store, name)
    if fleet is None:
        return tally
    code = runtime.fleets.get(name)
    if code is None or code.definition.ids is not fleet.id_type:
        return None
    # How long a task waits for a place, for quota or for its last calls before it makes way.
    patience = min(BATCH_SECONDS, runtime.turn_seconds)
    with (
        contextlib.suppress(FleetChanged),
        Workshop.of(runtime).caller_for(code, patience) as caller,
    ):
        if caller and not runtime.host.is_stopping():
            _Refresh(runtime, code, fleet, tally, caller, patience).run(ticket)
        else:
            runtime.wake(claim_batch(fleet, code.definition, ticket=ticket, room=0)[1])
    return tally


class _Refresh:
    def __init__(
        self,
        runtime: Runtime,
        code: FleetCode,
        fleet: StoredFleet,
        tally: Tally,
        caller: Caller,
        patience: float,
    ) -> None:
        self._runtime, self._code, self._fleet, self._tally = runtime, code, fleet, tally
        self._caller, self._patience = caller, patience
        self._workshop = Workshop.of(runtime)
        self._ends = time.monotonic() + runtime.turn_seconds
        self._replaceable = runtime.host.replaces_process()
        self._batches: set[Batch] = set()
        self._task_is_running = True
        has_quota = fleet.fields.get("quota")
        self._gate = (
            Gate(runtime, fleet, lambda: caller.size + caller.lingering, self._in_flight)
            if has_quota
            else None
        )

    def run(self, ticket: int) -> None:
        with contextlib.ExitStack() as guards:
            guards.callback(self._finish)
            if self._replaceable:
                guards.enter_context(defer_exit_signals(self._wind_up))
                host, held = self._runtime.host, self._workshop.batches
                watchdog.guard_calls(lambda: bool(held), lambda: not host.is_running_app_task())
                guards.enter_context(watchdog.guarding(self._runtime.store.lease, host.crash_log()))
            on_each_pulse(self._watch)
            claim = self._claim(ticket, None)
            if claim and claim.is_copy:
                self._tally.copied = lay_out_anew(self._runtime, self._fleet, claim)
                return
            self._tally.slot = claim.slot if claim else self._tally.slot
            while claim and self._work_through(claim) and self._has_time():
                claim = self._claim(ticket, claim)
            self._let_last_calls_end()

    def _claim(self, ticket: int, previous: Claim | None) -> Claim | None:
        """An account that may kill this process first waits for the other calls in it to end."""
        claim = self._claim_oldest(ticket, previous)
        will_call = claim and claim.deaths < self._code.definition.fatal_deaths
        if not (claim and will_call and claim.starts_with_crasher and self._has_other_calls()):
            return claim
        host, until = self._runtime.host, time.monotonic() + _CRASHER_WAIT_SECONDS
        batch = self._new_batch(claim)
        batch.reserve_first(
            lambda: (
                self._has_other_calls(batch) and time.monotonic() < until and not host.is_stopping()
            )
        )
        # A second claim notices any pause, park or removal that came during the wait.
        return None if host.is_stopping() else self._claim_oldest(ticket, replace(claim, slot=None))

    def _has_other_calls(self, own: Batch | None = None) -> bool:
        """Only a prefork process starts no new calls while one of its tasks waits."""
        self._workshop.report_finished()
        return self._replaceable and self._workshop.has_live_calls(besides=own)

    def _claim_oldest(self, ticket: int, previous: Claim | None) -> Claim | None:
        caller = self._caller
        is_alone = any(
            batch.is_solo and not batch.is_settled for batch in self._workshop.batches.copy()
        )
        caller.wait_for_places(caller.size if is_alone else 1, self._patience_ends())
        room = 0 if is_alone and caller.free < caller.size else caller.free
        must_wait = caller.detaches and self._runtime.host.has_too_many_retiring()
        claim, wakeups = claim_batch(
            self._fleet,
            self._code.definition,
            ticket=ticket,
            room=0 if must_wait else room,
            like=previous,
        )
        # While this process can start nothing, passing the wake-up on would go round without end.
        if claim or not (caller.is_clogged or must_wait):
            self._runtime.wake_in_background(wakeups)
        return claim

    def _new_batch(self, claim: Claim) -> Batch:
        batch = Batch(
            self._runtime,
            self._code,
            self._fleet,
            claim,
            self._tally,
            holds_task=not self._caller.detaches,
            executor=self._caller.executor,
        )
        self._batches.add(batch)
        self._workshop.batches.add(batch)
        return batch

    def _work_through(self, claim: Claim) -> bool:
        """Start the claim's calls. False if the task had to give up waiting."""
        caller, gate, batch = self._caller, self._gate, self._new_batch(claim)
        calls = _Gated(gate, batch) if gate else batch.calls
        went_on = True
        while batch.unstarted and went_on:
            # A batch that must run alone waits for every place.
            went_on = self._wait_for_places(batch, caller.size if batch.is_solo else 1) and (
                not gate
                or gate.wait(batch, caller.free, self._patience_ends(), caller.pause)
                or not batch.unstarted
            )
            if went_on:
                if batch.is_solo:
                    self._workshop.report_finished()  # or its death would count against them
                caller.start(batch, calls)
        batch.stop_starting()
        # A batch that runs alone keeps its task, or a later task's death would be blamed on it.
        if not caller.detaches or (batch.is_solo and batch.running):
            caller.wait_for_places(caller.size, time.monotonic() + batch.timeout + BATCH_SECONDS)
        if caller.has_interrupted:
            self._retire("was interrupted by its timeout")
        if not batch.running:
            batch.report()
        return went_on

    def _wait_for_places(self, batch: Batch, count: int) -> bool:
        """Waits on while the places are getting through the batch by themselves."""
        left = None
        while left != (left := batch.unstarted) and left:
            if self._caller.wait_for_places(count, self._patience_ends()):
                return True
        return not left

    def _let_last_calls_end(self) -> None:
        """So that the task's result counts them. Slow ones go on after it."""
        latest = max(
            (began for batch in self._batches.copy() for began in batch.running.copy().values()),
            default=None,
        )
        # A gap in the calls is quota lost for good, so there the successor takes over at once.
        if latest is not None and (not self._gate or self._has_time()):
            self._caller.wait_for_places(self._caller.size, latest + self._patience)
        self._workshop.report_finished()
        self._tally.running = self._in_flight()

    def _finish(self) -> None:
        self._task_is_running = False
        self._wind_up()
        if self._gate:
            self._gate.close()

    def _retire(self, what_happened: str) -> None:
        if self._replaceable:
            reason = f"A call of fleet {self._fleet.name!r} {what_happened}."
            retire_process(self._runtime, reason)

    def _patience_ends(self) -> float:
        return time.monotonic() + self._patience

    def _in_flight(self) -> int:
        return sum(batch.calls_in_flight for batch in self._batches.copy())

    def _has_time(self) -> bool:
        return time.monotonic() < self._ends and not self._runtime.host.is_stopping()

    def _wind_up(self) -> None:
        self._ends = 0
        for batch in self._batches.copy():
            batch.stop_starting()

    def _watch(self) -> bool:
        if self._runtime.host.is_stopping():
            self._wind_up()
        was_running, batches = self._task_is_running, self._batches.copy()
        is_stuck = self._caller.watch()
        any_stuck = any([batch.watch() for batch in batches])  # noqa: C419
        if any_stuck and not self._caller.detaches and self._replaceable:
            # The call is in the task's own thread, so the task cannot end before it does.
            reason = f"A call of fleet {self._fleet.name!r} ignores its timeout."
            retire_process(self._runtime, reason, lambda: self._task_is_running)
        elif is_stuck:
            self._retire("has not ended after its timeout")
        released = {batch for batch in batches if batch.is_released}
        self._batches -= released
        self._workshop.batches -= released
        for batch in released:
            batch.close()
        if self._gate:
            self._gate.tell_store()
        return was_running or bool(self._batches)


class _Gated:
    """A batch's calls, as far as permits are due. Unlike a generator, it goes on after a stop."""

    def __init__(self, gate: Gate, batch: Batch) -> None:
        self._take = functools.partial(gate.take, batch)

    def __iter__(self) -> "_Gated":
        return self

    def __next__(self) -> Call:
        if call := self._take():
            return call
        raise StopIteration
