"""What a tick does for a fleet when its script cannot: work with calendars, and long loops."""

import contextlib
import logging
from typing import Any

from acctsched.core.chunks import in_chunks
from acctsched.errors import InvalidInput
from acctsched.fleets.members.reschedules import apply_waiting
from acctsched.fleets.schedules import load_schedule
from acctsched.fleets.stored import StoredFleet, find_fleet
from acctsched.runtime.log import log_now
from acctsched.storage.connection import Connection, FleetChanged, by_name


def keep_up(store: Connection, name: str, needs: list[str]) -> None:
    """Do the `needs` that tick.lua has found. The next tick finds any that are left undone."""
    with contextlib.suppress(FleetChanged):
        if (fleet := find_fleet(store, name)) is None:
            return
        if "replan" in needs:
            _replan(fleet)
        if "review" in needs:
            _review_schedules(fleet)
        if "reschedule" in needs:
            apply_waiting(fleet)
        while "lasting_failures" in needs and fleet.run("fleets/record_lasting_failures"):
            pass


def _review_schedules(fleet: StoredFleet) -> None:
    tick, planned = fleet.store.tick, list[dict[str, Any]]()
    while (crons := fleet.run("fleets/review_schedules", schedules=planned)) is not None:
        step, planned = fleet.store.now() // tick, []
        for number, text in by_name(crons).items():
            try:
                planned.append(load_schedule(text, tick).for_scripts(int(number), step))
            except InvalidInput as error:
                message = "Turns of fleet %r could not be planned. %s"
                log_now(logging.ERROR, message, fleet.name, error, fleet=fleet.name)


def _replan(fleet: StoredFleet) -> None:
    """Plan again the turns that were planned while the clock was far ahead."""
    fleet.run("fleets/replan", begins=True)
    _review_schedules(fleet)
    for slots in in_chunks(fleet.slot_sizes(), 200):
        fleet.run("fleets/replan", slots=slots)
    for tokens in in_chunks(fleet.field_names("next_in"), 200):
        fleet.run("fleets/replan", keys=fleet.home_keys(tokens))
    fleet.run("fleets/replan", ends=True)
