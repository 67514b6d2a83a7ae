"""Finds the steps in which a tick would do nothing but take its fleets' readings."""

from typing import NamedTuple

from acctsched.errors import AcctschedError
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import by_name


class IdleSteps(NamedTuple):
    steps: range
    #: The names of the stored fleets.
    fleets: list[str]
    #: These say which readings are kept, as fleets/status/lua/lib/readings.lua describes.
    recent_steps: int
    day_points: int
    day_spacing: int

    def instants_in_history(self, tick: int, last_step: int) -> list[int]:
        """Return the instants of those steps whose readings `history()` has after `last_step`."""
        oldest = max(self.steps.start, last_step - self.day_points * self.day_spacing // tick - 1)
        return [
            step * tick
            for step in range(oldest, self.steps.stop)
            if step > last_step - self.recent_steps or step * tick % self.day_spacing < tick
        ]


def find_idle(runtime: Runtime, steps: range) -> IdleSteps:
    """Return those of `steps` that come before the first in which anything may be due."""
    store = runtime.store
    found = by_name(
        store.run("testing/read_due", fleets=list(runtime.fleets), jobs=list(runtime.jobs))
    )
    busy = min(steps.stop, found.get("step", steps.stop))
    for name in found["fleets"]:
        if busy <= steps.start:
            break
        try:
            due = store.run("testing/read_fleet_due", fleet=name)
        except AcctschedError:
            due = steps.start  # A tick reports a fleet that it cannot read, and goes on.
        busy = busy if due is None else min(busy, due)
    return IdleSteps(range(steps.start, busy), found["fleets"], *found["kept"])
