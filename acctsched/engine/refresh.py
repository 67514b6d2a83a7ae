"""The refresh task: works through the batches of one slot until they, or its turn, run out."""

import contextlib
import os
import time

from acctsched.engine.batch import Batch
from acctsched.engine.calls import call_in_turn
from acctsched.engine.lease import Lease
from acctsched.engine.process import defer_sigterm
from acctsched.engine.pulse import on_each_pulse
from acctsched.engine.runtime import FleetCode, Runtime, logger
from acctsched.engine.tally import Tally
from acctsched.engine.watchdog import watchdog
from acctsched.store.batches import claim_batch
from acctsched.store.connection import FleetChanged
from acctsched.store.fleets import StoredFleet, find_fleet


def run_refresh(runtime: Runtime, name: str, slot: int | None, ticket: int) -> Tally | None:
    """`slot` is a hint: the oldest work comes first. None if this process lacks the handler."""
    tally = Tally(name, slot)
    fleet = find_fleet(runtime.store, name)
    if fleet is None:
        return tally
    code = runtime.fleets.get(name)
    if code is None or code.definition.ids is not fleet.id_type:
        return None
    with contextlib.suppress(FleetChanged):
        _Refresh(runtime, code, fleet, tally).run(ticket)
    return tally


class _Refresh:
    def __init__(self, runtime: Runtime, code: FleetCode, fleet: StoredFleet, tally: Tally) -> None:
        self._runtime, self._code, self._fleet, self._tally = runtime, code, fleet, tally
        self._ends = time.monotonic() + runtime.turn_seconds
        self._replaceable = runtime.host.replaces_process()
        self._batch: Batch | None = None

    def run(self, ticket: int) -> None:
        runtime, previous = self._runtime, None
        passes = () if self._replaceable else (KeyboardInterrupt,)
        with contextlib.ExitStack() as guards:
            while previous is None or self._has_time():
                asked_at = time.monotonic()
                claim, wakeups = claim_batch(self._fleet, ticket=ticket, like=previous)
                runtime.wake(wakeups)
                if claim is None:
                    return
                if previous is None:
                    self._tally.slot = claim.slot
                    self._start_guards(guards)
                lease = Lease(runtime.store.lease, asked_at)
                self._batch = batch = Batch(
                    runtime, self._code.definition, self._fleet, claim, lease, self._tally
                )
                call_in_turn(batch, self._code.handler, passes=passes)
                batch.report()
                previous = claim

    def _has_time(self) -> bool:
        return time.monotonic() < self._ends and not self._runtime.host.is_stopping()

    def _start_guards(self, guards: contextlib.ExitStack) -> None:
        if self._replaceable:
            guards.enter_context(defer_sigterm(self._wind_up))
            guards.enter_context(watchdog.guarding(self._runtime.store.lease))
        on_each_pulse(self._watch)

    def _wind_up(self) -> None:
        self._ends = 0
        if self._batch:
            self._batch.stop_starting()

    def _watch(self) -> bool:
        if self._runtime.host.is_stopping():
            self._wind_up()
        if self._batch and self._batch.watch() and self._replaceable:
            logger.error(
                "A call of fleet %r ignores its timeout; ending its process.", self._fleet.name
            )
            os._exit(1)
        return True
