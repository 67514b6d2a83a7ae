"""The sample provider's outage: when it is, and how the fleet came through it."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from acctsched.diagnosis.wording import counted

if TYPE_CHECKING:
    from acctsched.cli.demo.calls import CallStats
    from acctsched.fleets.status.models import FleetStatus

OUTAGE_VARIABLE = "SAMPLE_OUTAGE"
# The outage follows a whole period, as the breaker counts only accounts that last succeeded.
STARTS_AFTER, LASTS = 17, 4
SHORTEST_DEMO = 30


class ProviderDown(ConnectionError):
    pass


def check_provider() -> None:
    """Raise ProviderDown during the planned outage. The sample handler calls this."""
    path = os.environ.get(OUTAGE_VARIABLE)
    if path and os.path.exists(path):
        start, stop = map(int, Path(path).read_text().split())
        if start <= time.time() < stop:
            raise ProviderDown("503 Service Unavailable")


def plan_outage(steps: range) -> Outage | None:
    """Tell the workers when the provider is down, if `steps` leave time to recover."""
    if len(steps) < SHORTEST_DEMO:
        return None
    down = steps[STARTS_AFTER : STARTS_AFTER + LASTS]
    Path(os.environ[OUTAGE_VARIABLE]).write_text(f"{down.start} {down.stop}")
    return Outage(down)


@dataclass
class Outage:
    steps: range
    breaker: str = "closed"
    overdue_slots: int = 0
    opened: float | None = None
    closed: float | None = None
    caught_up: float | None = None

    def observe(self, fleet: FleetStatus, stats: CallStats, now: float) -> None:
        self.breaker, self.overdue_slots = fleet.breaker, fleet.overdue_slots
        if fleet.breaker != "closed":
            self.opened = self.opened or now
        elif now >= self.steps.stop:
            self.closed = self.closed or now
            if not (fleet.overdue_slots or stats.awaiting_retry):
                self.caught_up = self.caught_up or now

    def phase(self, now: float) -> tuple[str, str]:
        """The outage's phase at `now` in words, and the colour to show it in."""
        overdue = f"{counted(self.overdue_slots, 'slot')} overdue"
        if now < self.steps.start:
            return f"provider up, going down in {self.steps.start - int(now)}s", "dim"
        if self.caught_up:
            return "provider up, caught up", "green"
        provider = "provider down" if now < self.steps.stop else "provider back"
        doing = {
            "open": "breaker open: probing",
            "recovering": "breaker recovering: calls doubling",
            "closed": "catching up" if self.closed else "calls failing",
        }[self.breaker]
        return f"{provider}, {doing}, {overdue}", "red" if now < self.steps.stop else "yellow"

    def facts(self, stats: CallStats) -> dict[str, str]:
        start, stop = self.steps.start, self.steps.stop
        due = sum(len(stats.members[step % stats.slots]) for step in self.steps)
        facts = {
            "Outage": f"down for {len(self.steps)}s, in which {due:,} accounts came due; "
            f"{counted(len(stats.turned_away), 'call')} reached it",
            "Breaker": "did not open",
        }
        if self.opened:
            probes = [call.account_id for call in stats.turned_away if call.at > self.opened]
            facts["Breaker"] = (
                f"open after {self.opened - start:.1f}s, then {counted(len(probes), 'call')} "
                f"to {counted(len(set(probes)), 'account')} until the provider was back"
            )
        if self.closed:
            ramp = (stats.refreshes_in_step[step] for step in range(stop, int(self.closed) + 1))
            facts["Return"] = f"{', '.join(map(str, ramp))} refreshes a step"
        facts["Catch-up"] = (
            f"nothing overdue {self.caught_up - stop:.1f}s after the provider was back"
            if self.caught_up
            else "not finished"
        )
        return facts
