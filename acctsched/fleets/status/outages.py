"""Finds the fleets whose provider seems to be down. A breaker may be off, or slow to say so."""

from collections.abc import Sequence

from acctsched.fleets.status.models import FleetStatus
from acctsched.storage.connection import Connection

# So many accounts in a row have begun to fail. Where calls time out, each takes long to tell.
_LEAST_FAILURES = 2


def fleets_in_outage(store: Connection, fleets: Sequence[FleetStatus]) -> set[str]:
    """Name those whose breaker is not closed, and those that lag while every call fails."""
    suspects = [each.name for each in fleets if each.lag and each.failing >= _LEAST_FAILURES]
    counts = store.run_each("fleets/read_outage", [{"fleet": name} for name in suspects])
    return {each.name for each in fleets if each.breaker != "closed"} | {
        name
        for name, count in zip(suspects, counts, strict=True)
        if isinstance(count, int) and count >= _LEAST_FAILURES
    }
