"""One fleet at a glance: its colour, its headline figure, and the reason for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from acctsched.diagnosis.notes import MOSTLY_FRESH, Note, Tone, fresh_share
from acctsched.diagnosis.wording import counted

if TYPE_CHECKING:
    from acctsched.fleets.status.models import FleetStatus


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    #: Together these read as "97.5% fresh", or "197 of 200 parked".
    figure: str
    caption: str
    #: The share of its accounts that are known to be fresh, for a meter.
    share: float
    #: The gravest note on it, if any.
    reason: Note | None

    @property
    def headline(self) -> str:
        return f"{self.figure} {self.caption}".strip()


def judge_fleet(fleet: FleetStatus, notes: Sequence[Note]) -> Verdict:
    """Sum up a fleet by its freshness, unless many accounts are parked or new, which that omits."""
    freshness, total = fleet.freshness, fleet.accounts
    reason = min(notes, key=lambda note: note.level != "problem", default=None)
    if not (total and freshness):
        return Verdict(_tone(fleet, notes, "idle"), "", "no accounts", 0, reason)
    share = max(0, total - fleet.parked - freshness.new - freshness.stale) / total
    if fleet.has_many_parked:
        return Verdict("bad", f"{fleet.parked:,}", f"of {total:,} parked", share, reason)
    if freshness.fresh is None or fleet.is_large_part(freshness.new):
        caption = f"of {counted(total, 'account')} not called yet"
        return Verdict(_tone(fleet, notes, "idle"), f"{freshness.new:,}", caption, share, reason)
    return Verdict(_tone(fleet, notes, "good"), f"{freshness.percent:g}%", "fresh", share, reason)


def trouble_first(fleet: FleetStatus, notes: Sequence[Note]) -> tuple[int, int, bool, str]:
    """A sort key that ignores exact figures, so that fleets do not swap places at every look."""
    tone, fresh = _tone(fleet, notes, "good"), fresh_share(fleet)
    served = (1 if fresh is None else fresh) * (1 - fleet.parked / (fleet.accounts or 1))
    quarters = int(4 * served) if tone == "bad" else 0
    return ("bad", "warn", "good").index(tone), quarters, not fleet.failing, fleet.name


def is_in_trouble(fleet: FleetStatus, notes: Sequence[Note]) -> bool:
    return _tone(fleet, notes, "good") == "bad"


def _tone(fleet: FleetStatus, notes: Sequence[Note], otherwise: Tone) -> Tone:
    levels, fresh = {note.level for note in notes}, fresh_share(fleet)
    is_down = fleet.breaker == "open" or fleet.has_many_parked
    if "problem" in levels or is_down or (fresh is not None and fresh < MOSTLY_FRESH):
        return "bad"
    return "warn" if "warning" in levels else otherwise
