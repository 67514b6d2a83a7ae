"""Finds the accounts that only a backup has, and those that only Redis has, in bounded memory."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import NamedTuple

from acctsched.backup.file import Line
from acctsched.fleets.members import pages
from acctsched.fleets.members.sorted_ids import SortedIds
from acctsched.fleets.members.sync import common_blocks, differences
from acctsched.fleets.members.token_spool import TokenSpool
from acctsched.fleets.stored import StoredFleet, find_fleet, fleet_names
from acctsched.storage.connection import Connection


class Difference(NamedTuple):
    """How one fleet's accounts differ between a backup and Redis."""

    #: The backup's line for the fleet.
    header: Line
    stored: StoredFleet | None
    only_in_backup: TokenSpool
    only_in_redis: TokenSpool


def compare_fleets(
    store: Connection, lines: Iterable[Line], spools: contextlib.ExitStack
) -> dict[str, Difference]:
    """Compare each fleet of a backup. This reads all the lines, and `spools` closes the results."""
    header: Line | None = None

    def header_of(line: Line) -> Line | None:
        nonlocal header
        header = line if line["kind"] == "fleet" else header
        return header

    found = {}
    for fleet, its_lines in groupby(lines, header_of):
        if fleet:
            pair = spools.enter_context(TokenSpool()), spools.enter_context(TokenSpool())
            found[fleet["name"]] = each = Difference(fleet, find_fleet(store, fleet["name"]), *pair)
            _compare(each, (line["ids"] for line in its_lines if line["kind"] == "accounts"))
    return found


def count_still_stored(store: Connection, difference: Difference, *, most: int) -> int:
    """Count, up to `most`, the accounts that a fleet has lost and that some fleet has now."""
    found, names = 0, iter(fleet_names(store))
    while found < most and (name := next(names, None)):
        if (fleet := find_fleet(store, name)) and fleet.fields["ids"] == difference.header["ids"]:
            blocks = difference.only_in_backup.blocks()
            with SortedIds(fleet, _ids_in(blocks, fleet)) as ids:
                found += sum(len(each) for _, each in common_blocks(fleet, ids.blocks(), ids.count))
    return min(found, most)


def _ids_in(blocks: Iterator[pages.Block], fleet: StoredFleet) -> Iterator[int | str]:
    return chain.from_iterable(pages.to_ids(tokens, fleet.id_type) for _, tokens in blocks)


def _compare(difference: Difference, id_lists: Iterator[list[int | str]]) -> None:
    header, stored, only_in_backup, only_in_redis = difference
    if not (stored and stored.number("accounts") and stored.fields["ids"] == header["ids"]):
        for ids in id_lists:
            only_in_backup.put(pages.to_tokens(ids, int if header["ids"] == "int" else str))
        return
    with SortedIds(stored, chain.from_iterable(id_lists)) as sorted_ids:
        if sorted_ids.error:
            raise sorted_ids.error
        for _, missing, extra in differences(stored, sorted_ids.blocks()):
            only_in_backup.put(missing)
            only_in_redis.put(extra)
