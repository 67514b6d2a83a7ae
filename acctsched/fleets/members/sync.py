"""Finds how a fleet differs from a list of ids, by walking both in key order."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal

from acctsched.fleets.members import pages
from acctsched.fleets.members.pages import Block
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import read_accounts

Comparison = tuple[int, list[str], list[str]]
# Looking one account up takes about as long as reading this many from whole pages.
_SCANNED_PER_LOOKUP = 300


def lease_sync(fleet: StoredFleet, holder: str, action: Literal["begin", "renew", "end"]) -> bool:
    return bool(
        fleet.store.run("fleets/lease_sync", fleet=fleet.name, holder=holder, action=action)
    )


def note_source(fleet: StoredFleet, *, error: str | None) -> None:
    fleet.store.run("fleets/note_source", fleet=fleet.name, error=error)


def differences(fleet: StoredFleet, wanted: Iterator[Block]) -> Iterator[Comparison]:
    """Yields a slot, tokens to add to it and tokens to remove from it, in key order."""
    for slot, listed, members in _side_by_side(fleet, wanted):
        if not (listed and members):
            yield slot, listed, members
        elif listed != members:
            yield slot, sorted({*listed} - {*members}), sorted({*members} - {*listed})


def common_blocks(fleet: StoredFleet, blocks: Iterator[Block], count: int) -> Iterator[Block]:
    """Those of the `count` tokens in `blocks` that are members."""
    if count * _SCANNED_PER_LOOKUP < fleet.number("accounts"):
        for slot, tokens in blocks:
            found = read_accounts(fleet, [pages.slot_prefix(slot) + token for token in tokens])
            yield slot, [each.key[pages.PREFIX_LENGTH :] for each in found]
    else:
        for slot, listed, members in _side_by_side(fleet, blocks):
            yield slot, sorted({*listed}.intersection(members)) if listed else []


def _side_by_side(fleet: StoredFleet, wanted: Iterator[Block]) -> Iterator[Comparison]:
    """Yields a slot, and the listed and the stored tokens of one stretch of it, in key order."""
    block = next(wanted, None)
    for indexed, text in fleet.pages() if fleet.is_saved else ():
        slot = pages.slot_of_key(indexed.last_key)
        # A corrupt token may be out of place.
        stored = sorted(pages.without_join_states(text).split(pages.SEPARATOR)[1:])
        while block and block[0] < slot:
            yield *block, []
            block = next(wanted, None)
        while block and block[0] == slot and (listed := _pop_up_to(block[1], indexed.last_token)):
            yield slot, listed, _pop_up_to(stored, listed[-1])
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
