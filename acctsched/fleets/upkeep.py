"""What a tick does for a fleet when its script cannot: work with calendars, and long loops."""

import contextlib
import logging
from itertools import islice
from typing import Any

from acctsched.errors import InvalidInput
from acctsched.fleets.members.reschedules import apply_waiting
from acctsched.fleets.schedules import load_schedule
from acctsched.fleets.stored import StoredFleet, find_fleet
from acctsched.runtime.log import log_now
from acctsched.storage.connection import Connection, FleetChanged, by_name


def keep_up(store: Connection, name: str, needs: list[str]) -> None:
    """`needs` is what lua/tick.lua found. It finds again whatever a copy or a crash leaves."""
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
    slots, tokens = iter(fleet.slot_sizes()), fleet.field_names("next_in")
    while some_slots := list(islice(slots, 200)):
        fleet.run("fleets/replan", slots=some_slots)
    while some_tokens := list(islice(tokens, 200)):
        fleet.run("fleets/replan", keys=fleet.home_keys(some_tokens))
    fleet.run("fleets/replan", ends=True)
