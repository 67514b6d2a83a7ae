"""Finds how a fleet differs from a list of ids, by walking both in key order."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal

from acctsched.store import pages
from acctsched.store.fleets import StoredFleet
from acctsched.store.pages import Block


def lease_sync(fleet: StoredFleet, holder: str, action: Literal["begin", "renew", "end"]) -> bool:
    return bool(
        fleet.store.run("fleets/lease_sync", fleet=fleet.name, holder=holder, action=action)
    )


def note_source(fleet: StoredFleet, *, error: str | None) -> None:
    fleet.store.run("fleets/note_source", fleet=fleet.name, error=error)


def differences(
    fleet: StoredFleet, wanted: Iterator[Block]
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yields a slot, tokens to add to it and tokens to remove from it, in key order."""
    block = next(wanted, None)
    for fence, text in fleet.pages() if fleet.is_saved else ():
        slot = pages.slot_of_key(fence.last_key)
        # A corrupt token may be out of place.
        stored = sorted(pages.without_marks(text).split(pages.SEPARATOR)[1:])
        while block and block[0] < slot:
            yield *block, []
            block = next(wanted, None)
        while block and block[0] == slot and (listed := _pop_up_to(block[1], fence.last_token)):
            if listed != (members := _pop_up_to(stored, listed[-1])):
                yield slot, sorted({*listed} - {*members}), sorted({*members} - {*listed})
            if not block[1]:
                block = next(wanted, None)
        yield slot, [], stored
    while block:
        yield *block, []
        block = next(wanted, None)


def _pop_up_to(tokens: list[str], last: str) -> list[str]:
    taken = tokens[: bisect_right(tokens, last)]
    del tokens[: len(taken)]
    return taken
