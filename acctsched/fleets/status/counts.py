"""Runs one script for each of many fleets, such as the one that reads their counts."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from acctsched.fleets.status.freshness import Ages
from acctsched.fleets.status.models import Counts
from acctsched.fleets.stored import StoredFleet
from acctsched.storage.connection import Connection, FleetChanged, by_name


def read_counts(
    store: Connection, names: Sequence[str], *, ages: bool = False
) -> Iterator[tuple[StoredFleet, Counts]]:
    """Yield each of these fleets that is stored, with its counts."""
    for fleet, reply in ask_each(store, "read_counts", names, {"ages": ages}):
        reply["ages"] = Ages(**by_name(reply["ages"])) if ages else None
        yield fleet, Counts(**reply)


def ask_each(
    store: Connection, script: str, names: Sequence[str], named: dict[str, Any]
) -> Iterator[tuple[StoredFleet, dict[str, Any]]]:
    """Run a script for each fleet. Leave out those that are not stored, or whose reply is nil."""
    replies = store.stream_each(f"fleets/{script}", [{"fleet": name, **named} for name in names])
    for name, reply in zip(names, replies, strict=True):
        if isinstance(reply, list):
            found = by_name(reply)
            yield StoredFleet.of(store, name, json.loads(found.pop("fleet"))), found
        elif reply and not isinstance(reply, FleetChanged):
            raise reply
