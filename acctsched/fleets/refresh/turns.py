"""What a batch's accounts have by their schedules: this turn, the next one, and the interval."""

import math
import time
from typing import Literal, NamedTuple

from acctsched.core.retries import retry_step
from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.members.pages import slot_of_key
from acctsched.fleets.refresh.claims import FIRST_RUN, REQUESTED, Claim
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE, Schedule
from acctsched.fleets.stored import StoredFleet


class NextTry(NamedTuple):
    """When a failed account is called again, and why then."""

    at: int
    kind: Literal["retry", "turn", "backoff"]


class Turns:
    """Works out the times of one claim's accounts, in milliseconds. `at` is a position in it."""

    def __init__(self, fleet: StoredFleet, definition: FleetDefinition, claim: Claim) -> None:
        self._fleet, self._definition, self._claim = fleet, definition, claim
        self._tick = fleet.store.tick
        #: For each account that has called `next_in`: the interval, and when its call began.
        self.asked_for: dict[int, tuple[int, float]] = {}

    def now(self, moment: float | None = None) -> int:
        """Return Redis's time, now or at a monotonic `moment`. It is never too early."""
        seconds = (moment or time.monotonic()) - self._claim.asked_at + 0.002
        return self._fleet.store.clock.later(self._claim.claimed_at, seconds)

    def next_in_lists(self, positions: list[int]) -> dict[str, list[str]]:
        """Return a report's `next_in`. It holds text, as scripts are slow to spell numbers out."""
        tick, asked = self._tick, [self.asked_for[at] for at in positions]
        return {
            "keys": list(map(self._claim.key, positions)),
            "intervals": [str(interval) for interval, _ in asked],
            "turns": [str(-(-(self.now(began) + interval) // tick)) for interval, began in asked],
        }

    def scheduled_for(self, at: int) -> int | None:
        """Return the turn that a call stands for: the latest, if missed turns have merged."""
        claim, tick = self._claim, self._tick
        if claim.turn is not None:
            return claim.turn * tick
        is_extra_sweep = claim.slot is not None and claim.sweep_began is None
        is_newcomer = at in claim.unswept and at not in claim.owed_turns
        if is_extra_sweep or claim.due_set in (REQUESTED, FIRST_RUN) or is_newcomer:
            return None
        schedule, place = self._schedule_and_place(at)
        # An account with a record may have been called for a later turn since its sweep began,
        # so its call stands for the latest turn.
        sweep_began = None if at in claim.records else claim.sweep_began
        began = claim.claimed_at if sweep_began is None else sweep_began
        turn, record = schedule.turn_until(place, began // tick), claim.record(at)
        # A rescheduled account is owed its old schedule's turn, until the new one has had a turn.
        if (owed := claim.owed_turns.get(at)) and not (turn and turn.step > owed[1]):
            return owed[0]
        if turn is None or claim.slot is not None or record.last_success is None:
            return turn and turn.instant
        asked_for = math.ceil((record.last_success + record.interval) / tick)
        if record.interval and turn.step < asked_for <= began // tick:
            return asked_for * tick
        # If it has succeeded since the turn, this retries a `refresh_now`, which has no turn.
        return turn.instant if record.last_success < turn.step * tick else None

    def served(self, at: int) -> int | None:
        """Return the step of the turn that a call stands for, unless it is in that turn's sweep."""
        claim, step = self._claim, self._claim.claimed_at // self._tick
        sweep_step = -1 if claim.sweep_began is None else claim.sweep_began // self._tick
        # Most sweeps end in their first step, which needs no look at the schedule.
        if claim.turn is not None or step == sweep_step:
            return None
        schedule, place = self._schedule_and_place(at)
        turn = schedule.turn_until(place, step)
        if turn is None or turn.step <= sweep_step:
            return None
        return turn.step if turn.instant == self.scheduled_for(at) else None

    def interval(self, at: int) -> int:
        """Return what the account asked for with `next_in`, or else the gap between its turns."""
        claim = self._claim
        if asked_for := claim.intervals[at] if claim.intervals else claim.record(at).interval:
            return asked_for
        (schedule, place), step = self._schedule_and_place(at), claim.claimed_at // self._tick
        last, following = schedule.turn_until(place, step), schedule.turn_after(place, step)
        return (
            following.instant - last.instant
            if last and following
            else round(schedule.period * self._tick)
        )

    def after_failure(self, at: int, failures: int, now: int) -> NextTry:
        """Return the next try of an account that has now had so many `failures` in a row."""
        (schedule, place), step = self._schedule_and_place(at), now // self._tick
        following, retries = schedule.turn_after(place, step), self._definition.retries
        regular = following.step if following else step + math.ceil(schedule.period)
        if (retry := retry_step(failures, retries, step, regular)) is not None:
            return NextTry(retry * self._tick, "retry")
        # The wait ends on one of its regular turns, which keeps the load even.
        periods = 1 << min(max(0, failures - retries - 1), 40)
        wait = min(self._definition.backoff_ms // self._tick, round(periods * schedule.period))
        later = schedule.turn_until(place, step + wait) if wait and periods > 1 else None
        turn = max(regular, later.step if later else regular)
        return NextTry(turn * self._tick, "backoff" if turn > regular else "turn")

    def _schedule_and_place(self, at: int) -> tuple[Schedule, int]:
        number, place = divmod(slot_of_key(self._claim.key(at)), SLOTS_PER_SCHEDULE)
        return self._fleet.schedule_from(self._claim.schedules.get(number)), place
