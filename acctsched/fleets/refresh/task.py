"""The refresh task: claims and runs a fleet's oldest work, until that or its time slice ends."""

import contextlib
import time

from acctsched.errors import AcctschedError
from acctsched.fleets.definition import FleetCode
from acctsched.fleets.members.relayout import copy_to_wanted_layout, keep_copy_lease
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.batch_sizes import BATCH_SECONDS
from acctsched.fleets.refresh.claims import WAITLIST, Claim, claim_batch
from acctsched.fleets.refresh.resources import Caller, ProcessResources
from acctsched.fleets.refresh.stops import read_stops
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.fleets.refresh.wakeups import send_wakeups, send_wakeups_in_background, wake_fleets
from acctsched.fleets.stored import StoredFleet, find_fleet
from acctsched.limits.permits import PermittedCalls, QuotaPermits
from acctsched.runtime.heartbeat import on_each_heartbeat
from acctsched.runtime.host import Host, Runtime
from acctsched.runtime.retirement import retire_process
from acctsched.runtime.timeouts import defer_exit_signals
from acctsched.runtime.tracing.spans import Tracer
from acctsched.runtime.watchdog import watchdog
from acctsched.storage.brief_outages import retry_briefly
from acctsched.storage.connection import FleetChanged

# This wait fits in the margin that a refresh task has beyond the timeout of one call.
_CRASHER_WAIT_SECONDS = 30
# The heartbeat asks this often whether running calls should stop.
_STOP_CHECK_SECONDS = 1.0
# Overdue work may keep a task going for this share of its lateness, and for this long at most.
_CATCH_UP_SHARE, _CATCH_UP_SECONDS = 0.25, 3.0


def run_refresh(
    runtime: Runtime, name: str, slot: int | None, ticket: int, *, only_reruns: bool = False
) -> RefreshSummary | None:
    """Run the oldest due work, whatever `slot` says. Return None if the handler is not here.

    With `only_reruns`, it takes only the accounts whose calls a death has cut short.
    """
    summary = RefreshSummary(name, slot)
    runtime.throttle.log_left_out()
    fleet = retry_briefly(runtime.store, lambda _: find_fleet(runtime.store, name))
    if fleet is None:
        return summary
    code = runtime.fleets.get(name)
    if code is None or code.definition.ids is not fleet.id_type:
        return None
    # A task waits this long for room, for quota or for its last calls before it makes way.
    patience = min(BATCH_SECONDS, runtime.time_slice)
    with (
        contextlib.suppress(FleetChanged),
        ProcessResources.of(runtime).caller_for(code, patience) as caller,
    ):
        if caller and not runtime.host.is_stopping():
            _Refresh(runtime, code, fleet, summary, caller, patience, only_reruns).run(ticket)
        else:
            send_wakeups(runtime, claim_batch(fleet, code.definition, ticket=ticket, room=0)[1])
    return summary


def _least_slice(claim: Claim, host: Host) -> float:
    """Return the seconds that a task may go on after this claim, even if the tick is short."""
    # After a death each batch is one account, and a trip through the queue for every few of them
    # would hold up the fleet's later slots.
    after_death = BATCH_SECONDS if claim.deaths else 0
    # Fleets get wake-ups in turn, so one that needs more time than the others would stay behind.
    to_catch_up = min(claim.late_by / 1000 * _CATCH_UP_SHARE, _CATCH_UP_SECONDS)
    return max(after_death, to_catch_up if host.may_extend_time_slice() else 0)


class _Refresh:
    """One refresh task. The heartbeat keeps it for as long as any of its calls goes on."""

    def __init__(
        self,
        runtime: Runtime,
        code: FleetCode,
        fleet: StoredFleet,
        summary: RefreshSummary,
        caller: Caller,
        patience: float,
        only_reruns: bool,
    ) -> None:
        self._runtime, self._code, self._fleet, self._summary = runtime, code, fleet, summary
        self._caller, self._patience, self._only_reruns = caller, patience, only_reruns
        self._resources = ProcessResources.of(runtime)
        self._began = runtime.store.clock.monotonic()
        self._replaceable = runtime.host.replaces_process()
        self._batches: set[Batch] = set()
        self._task_is_running, self._is_winding_up = True, False
        self._tracer = Tracer(runtime.throttle)
        self._stops_checked_at = time.monotonic()
        self._has_asked = self._has_claimed_waitlist = self._leaves_work = False
        self._permits = (
            QuotaPermits(
                runtime, fleet.name, lambda: caller.size + caller.timed_out, self._in_flight
            )
            if fleet.buckets
            else None
        )

    def run(self, ticket: int) -> None:
        with contextlib.ExitStack() as guards:
            guards.callback(self._finish)
            if self._replaceable:
                guards.enter_context(defer_exit_signals(self._wind_up))
                host, batches = self._runtime.host, self._resources.batches
                watchdog.guard_calls(lambda: bool(batches), lambda: not host.is_running_app_task())
                guards.enter_context(watchdog.guarding(self._runtime.store.lease, host.crash_log()))
            on_each_heartbeat(self._watch)
            claim = self._claim(ticket)
            if claim and claim.is_copy:
                self._copy_fleet(claim)
                return
            self._summary.slot = claim.slot if claim else self._summary.slot
            while claim and self._work_through(claim) and self._has_time(claim):
                claim = self._claim(ticket)
            self._let_last_calls_end()

    def _copy_fleet(self, claim: Claim) -> None:
        with keep_copy_lease(self._fleet, claim.holder):
            copy_to_wanted_layout(self._fleet, claim.holder)
        wake_fleets(self._runtime, [self._fleet.name])
        self._summary.copied = self._fleet.number("accounts")

    def _claim(self, ticket: int) -> Claim | None:
        """Claim work. An account that may kill this process first waits for its other calls."""
        claim = self._claim_oldest(ticket)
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
        return None if host.is_stopping() else self._claim_oldest(ticket)

    def _has_other_calls(self, own: Batch | None = None) -> bool:
        """Whether to wait for other calls. Only a prefork process starts no new one meanwhile."""
        self._resources.report_finished()
        return self._replaceable and self._resources.has_live_calls(besides=own)

    def _claim_oldest(self, ticket: int) -> Claim | None:
        caller = self._caller
        is_alone = any(
            batch.is_solo and not batch.is_settled for batch in self._resources.batches.copy()
        )
        caller.wait_for_room(caller.size if is_alone else 1, self._patience_ends())
        room = 0 if is_alone and caller.free < caller.size else caller.free
        must_wait = caller.outlives_task and self._runtime.host.has_too_many_retiring()
        claim, wakeups = claim_batch(
            self._fleet,
            self._code.definition,
            ticket=ticket,
            room=0 if must_wait else room,
            # A copy can take long, so it waits for a message that has the time limit for it.
            may_copy=not self._has_asked,
            only_reruns=self._only_reruns,
        )
        self._has_asked, self._leaves_work = True, wakeups.has_work
        # If this process can start nothing, the wake-ups that it sends could come back to it
        # without end.
        if claim or not (caller.is_full or must_wait):
            send_wakeups_in_background(self._runtime, wakeups)
        return claim

    def _new_batch(self, claim: Claim) -> Batch:
        batch = Batch(
            self._runtime,
            self._code,
            self._fleet,
            claim,
            self._summary,
            blocks_task=not self._caller.outlives_task,
            executor=self._caller.executor,
            permits=self._permits,
            tracer=self._tracer,
        )
        self._summary.has_claimed = True
        self._batches.add(batch)
        self._resources.batches.add(batch)
        return batch

    def _work_through(self, claim: Claim) -> bool:
        """Start the claim's calls. Return False if the task gave up waiting for room or quota."""
        caller, permits, batch = self._caller, self._permits, self._new_batch(claim)
        calls = PermittedCalls(permits, batch) if permits else batch.calls
        self._has_claimed_waitlist |= claim.due_set == WAITLIST
        went_on = True
        while batch.unstarted and went_on:
            # A solo batch waits until no other call is running.
            went_on = self._wait_for_room(batch, caller.size if batch.is_solo else 1) and (
                not permits
                or permits.wait(batch, caller.free, self._patience_ends(), caller.pause)
                or not batch.unstarted
            )
            if went_on:
                if batch.is_solo:
                    # Finished calls are reported first, so that a crash is not blamed on them.
                    self._resources.report_finished()
                caller.start(batch, calls)
        batch.stop_starting()
        # A solo batch keeps its task, or a later task's crash would be blamed on its account.
        if not caller.outlives_task or (batch.is_solo and batch.running):
            caller.wait_for_room(caller.size, time.monotonic() + batch.timeout + BATCH_SECONDS)
        if caller.has_interrupted:
            self._retire("was interrupted by its timeout")
        batch.report_if_done()
        return went_on

    def _wait_for_room(self, batch: Batch, count: int) -> bool:
        """Keep waiting for as long as the runners are taking calls from the batch themselves."""
        left_before = None
        while (left := batch.unstarted) and left != left_before:
            if self._caller.wait_for_room(count, self._patience_ends()):
                return True
            left_before = left
        return not left

    def _let_last_calls_end(self) -> None:
        """Wait briefly, so that the task's result counts its last calls. Slow ones outlive it."""
        latest = max(
            (began for batch in self._batches.copy() for began in batch.running.copy().values()),
            default=None,
        )
        # Work that is due needs the process more. Under a quota, so does work that soon will be.
        is_pressed = (
            self._leaves_work
            or self._has_claimed_waitlist
            or (self._permits and not self._has_time())
        )
        if latest is not None and not is_pressed:
            self._caller.wait_for_room(self._caller.size, latest + self._patience)
        self._resources.report_finished()
        self._summary.running = self._in_flight()

    def _finish(self) -> None:
        self._task_is_running = False
        self._tracer.close()
        self._wind_up()
        if self._permits:
            self._permits.close()

    def _retire(self, what_happened: str) -> None:
        if self._replaceable:
            reason = f"A call of fleet {self._fleet.name!r} {what_happened}."
            retire_process(self._runtime, reason, fleet=self._fleet.name)

    def _patience_ends(self) -> float:
        return time.monotonic() + self._patience

    def _in_flight(self) -> int:
        return sum(batch.calls_in_flight for batch in self._batches.copy())

    def _has_time(self, last_claim: Claim | None = None) -> bool:
        runtime = self._runtime
        least = _least_slice(last_claim, runtime.host) if last_claim else 0
        ends = self._began + max(runtime.time_slice, least)
        is_stopping = self._is_winding_up or runtime.host.is_stopping()
        return runtime.store.clock.monotonic() < ends and not is_stopping

    def _wind_up(self) -> None:
        self._is_winding_up = True
        for batch in self._batches.copy():
            batch.stop_starting()

    def _check_for_stops(self, batches: list[Batch]) -> None:
        """Tell batches of a shutdown, pause, removal or park. Mostly one request serves all."""
        calls_off = self._runtime.host.is_shutting_down()
        if not calls_off and time.monotonic() > self._stops_checked_at + _STOP_CHECK_SECONDS:
            try:
                stops = read_stops(self._fleet)
                calls_off = stops.is_paused
                for batch in batches:
                    # A look-up before all of a batch's calls have started would miss later ones.
                    if not batch.unstarted:
                        batch.stops.note_changes(stops.changes, list(batch.running))
            except FleetChanged:
                calls_off = True
            except AcctschedError:
                pass  # The renewal of a lease waits out an outage, and logs any other fault.
            self._stops_checked_at = time.monotonic()
        for batch in batches if calls_off else ():
            batch.stop_starting()
            batch.stops.call_off()

    def _watch(self) -> bool:
        """Run on each heartbeat: time calls out, renew leases, and let finished batches go."""
        if self._runtime.host.is_stopping():
            self._wind_up()
        was_running, batches = self._task_is_running, self._batches.copy()
        is_stuck = self._caller.watch()
        any_stuck = any([batch.watch() for batch in batches])  # noqa: C419
        if busy := [batch for batch in batches if batch.running]:
            self._check_for_stops(busy)
        if any_stuck and not self._caller.outlives_task and self._replaceable:
            # The call is in the task's own thread, so the task cannot end before it does.
            reason = f"A call of fleet {self._fleet.name!r} ignores its timeout."
            retire_process(
                self._runtime, reason, lambda: self._task_is_running, fleet=self._fleet.name
            )
        elif is_stuck:
            self._retire("has not ended after its timeout")
        released = {batch for batch in batches if batch.is_released}
        self._batches -= released
        self._resources.batches -= released
        for batch in released:
            batch.close()
        if self._permits:
            self._permits.report_in_flight()
        return was_running or bool(self._batches)
