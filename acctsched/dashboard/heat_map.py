"""A fleet's slots as coloured cells. If slots are many, a cell shows the worst of several."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from acctsched.dashboard import words
from acctsched.diagnosis.wording import counted

if TYPE_CHECKING:
    from acctsched.fleets.status.models import FleetStatus, SlotStatus

MOST_CELLS = 240
_SHADES = 4


@dataclass(frozen=True)
class Cell:
    first: int
    state: str
    summary: str


@dataclass(frozen=True)
class HeatMap:
    slots_per_cell: int
    cells: list[Cell]


def heat_map_of(
    slots: Sequence[SlotStatus], fleet: FleetStatus, now: datetime, tick: timedelta
) -> HeatMap:
    """Group the slots into at most MOST_CELLS cells, each with a state and a tooltip."""
    width = math.ceil(fleet.slots / MOST_CELLS)
    in_order = sorted(slots, key=lambda slot: slot.slot)
    groups = {
        first: list(group)
        for first, group in itertools.groupby(in_order, lambda slot: slot.slot // width * width)
    }
    cells = []
    for first in range(0, fleet.slots, width):
        last, group = min(first + width, fleet.slots) - 1, groups.get(first, [])
        name = f"Slot {first}" if first == last else f"Slots {first} to {last}"
        accounts = counted(sum(slot.accounts for slot in group), "account")
        state, detail = _judge(group, fleet, now, tick)
        cells.append(Cell(first, state, f"{name}: {accounts}{detail}"))
    return HeatMap(width, cells)


def _judge(
    group: list[SlotStatus], fleet: FleetStatus, now: datetime, tick: timedelta
) -> tuple[str, str]:
    if not group:
        return "empty", ""
    due = min(slot.sweep_due or slot.next_due for slot in group)
    late = now - due - tick
    if late > timedelta(0):
        return "missed" if late >= fleet.every else "late", f", {words.length(late)} late"
    if any(slot.sweep_due for slot in group):
        return "sweeping", ", being swept"
    swept = min((slot.last_swept for slot in group if slot.last_swept), default=None)
    if swept is None:
        return "waiting", f", first due {words.relative(due, now)}"
    # A cron's gaps differ, so its shade goes by the gap that the slot is in.
    gap = max(tick, due - swept) if fleet.cron else fleet.every
    shade = max(0, min(_SHADES - 1, int(_SHADES * ((now - swept) / gap))))
    return f"age{shade}", f", swept {words.relative(swept, now)}"
