"""Finds how a fleet differs from a list of ids, by walking both in key order."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal

from acctsched.store import pages
from acctsched.store.fleets import StoredFleet
from acctsched.store.intake import Block


def lease_sync(fleet: StoredFleet, holder: str, action: Literal["begin", "renew", "end"]) -> bool:
    return bool(
        fleet.store.run("fleets/lease_sync", fleet=fleet.name, holder=holder, action=action)
    )


def note_source(fleet: StoredFleet, *, error: str | None) -> None:
    fleet.store.run("fleets/note_source", fleet=fleet.name, error=error)


def differences(
    fleet: StoredFleet, wanted: Iterator[Block]
) -> Iterator[tuple[list[str], list[str]]]:
    """Yields tokens to add and tokens to remove. A page that is as wanted costs one comparison."""
    block = next(wanted, None)
    for fence, text in fleet.pages() if fleet.is_saved else ():
        slot, for_this_page = pages.slot_of_key(fence.last_key), set[str]()
        stored = pages.without_marks(text).split(pages.SEPARATOR)[1:]
        while block and block[0] <= slot:
            tokens = block[1]
            end = bisect_right(tokens, fence.last_token) if block[0] == slot else len(tokens)
            share = tokens[:end]
            if share == stored and block[0] == slot:
                stored = []
            elif share:
                known = set(stored).intersection(share)
                for_this_page |= known
                yield [token for token in share if token not in known], []
            del tokens[:end]
            if tokens:
                break
            block = next(wanted, None)
        if len(for_this_page) < len(stored):
            yield [], [token for token in stored if token not in for_this_page]
    while block:
        yield block[1], []
        block = next(wanted, None)
