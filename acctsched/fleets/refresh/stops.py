"""Decides when a running call should stop early, for `account.should_stop`."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from acctsched.fleets.refresh.claims import Claim
from acctsched.fleets.stored import StoredFleet
from acctsched.runtime.lease import Lease
from acctsched.storage.connection import FleetChanged, by_name


class Stops(NamedTuple):
    """What Redis has that may stop a fleet's calls."""

    is_paused: bool
    #: This count rises whenever accounts are removed or parked.
    changes: int
    #: The keys that were asked about and have been removed or parked.
    withdrawn: Sequence[str] = ()


def read_stops(fleet: StoredFleet, holder: str | None = None, keys: Sequence[str] = ()) -> Stops:
    """Ask about the fleet, and with `holder` also about these `keys` of that holder's batch."""
    return Stops(**by_name(fleet.run("fleets/read_stops", holder=holder, keys=list(keys))))


class StopSignals:
    """Knows which calls of one batch should stop. Each is known by its position in the claim."""

    def __init__(
        self, fleet: StoredFleet, claim: Claim, lease: Lease, timed_out: Container[int]
    ) -> None:
        self._fleet, self._claim, self._lease, self._timed_out = fleet, claim, lease, timed_out
        self._withdrawn: set[int] = set()
        self._changes_seen = 0
        #: Whether all calls should stop, as the worker is shutting down or the fleet is paused.
        self.is_called_off = False
        #: These accounts have read a `should_stop` of True.
        self.told: set[int] = set()

    def should_stop(self, at: int) -> bool:
        """Answer a call, and remember a yes: a call that returns after one has not finished."""
        stops_all = self.is_called_off or self._lease.is_over
        if stops_all or at in self._timed_out or at in self._withdrawn:
            self.told.add(at)
        return at in self.told

    def call_off(self) -> None:
        """Make every call read that it should stop."""
        self.is_called_off = True

    def note_changes(self, changes: int, running: list[int]) -> None:
        """Look the `running` accounts up if the fleet's count of `changes` is a new one."""
        if changes != self._changes_seen:
            self.look_up(running)

    def look_up(self, positions: list[int]) -> None:
        """Ask Redis whether these accounts are removed or parked, or their fleet is paused."""
        by_key = {self._claim.key(at): at for at in positions}
        try:
            stops = read_stops(self._fleet, self._claim.holder, list(by_key))
        except FleetChanged:
            self.call_off()
            return
        self._withdrawn.update(by_key[key] for key in stops.withdrawn)
        self._changes_seen = stops.changes
        if stops.is_paused:
            self.call_off()
