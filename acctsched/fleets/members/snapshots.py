"""Accounts and their histories, on their way to another fleet or layout, or to a backup."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from acctsched.fleets.members import pages
from acctsched.fleets.stored import SlotState, StoredFleet


class History(NamedTuple):
    record: str | None = None
    parked: str | None = None
    cause: str | None = None
    due: str | None = None
    cursor: str | None = None
    # When the first call began of a refresh that takes several.
    began: str | None = None

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Group(NamedTuple):
    """Accounts of which their slot says the same. A history of their own overrides it."""

    ids: list[Any]
    last_success: int | None
    next_due: int


def read_groups(fleet: StoredFleet) -> Iterator[Group]:
    """Slots are read before pages, so a sweep meanwhile leaves `last_success` early, never late."""
    slots = list(fleet.slot_sizes())
    states = dict(zip(slots, fleet.slot_states(slots), strict=True))
    ranges = fleet.members("todo") | fleet.members("held")
    unswept = [member.split(pages.SEPARATOR)[:2] for member in ranges]
    now = fleet.store.now()
    for fence, text in fleet.pages():
        slot, prefix = pages.slot_of_key(fence.last_key), fence.last_key[: pages.PREFIX_LENGTH]
        state = states.get(slot) or SlotState(0, None, None, now // fleet.store.tick, False, 0)
        turn = state.turn * fleet.store.tick
        entries = pages.read_entries(text, max(0, state.sweep - fence.sweep))
        groups: dict[tuple[int | None, int], list[str]] = {}
        if not state.is_open and state.sweep - fence.sweep > 0 and pages.WAITING not in text:
            groups[state.shared, turn], entries = entries, []
        for entry in entries:
            # A page newer than `state` counts its marks from a sweep that may not have ended.
            if entry[-1] == pages.WAITING or (
                entry[-1] == pages.FIRST and fence.sweep > state.sweep
            ):
                facts: tuple[int | None, int] = None, turn
            elif state.is_open and any(low < prefix + entry[:-1] <= high for high, low in unswept):
                facts = (
                    state.shared if entry[-1] == pages.SETTLED else None,
                    state.open_turn * fleet.store.tick,
                )
            else:
                facts = state.began, turn
            groups.setdefault(facts, []).append(entry)
        for facts, members in groups.items():
            ids = pages.to_ids(members, fleet.id_type)
            yield Group([each for each in ids if type(each) is fleet.id_type], *facts)


def read_histories(fleet: StoredFleet, keys: list[str]) -> list[History]:
    return list(map(History._make, fleet.run("fleets/read_snapshots", keys=keys)))


def read_cursors(fleet: StoredFleet, at_once: int) -> Iterator[list[tuple[Any, History]]]:
    """By id. Each is read at the same moment as the start of the refresh that it is a part of."""
    with fleet.store.clear_errors():
        found = fleet.store.client.hscan_iter(fleet.cursors_key, count=at_once)
        while tokens := [token for token, _ in islice(found, at_once)]:
            ids = pages.to_ids(tokens, fleet.id_type)
            ids = [each for each in ids if type(each) is fleet.id_type]
            cursors, starts = fleet.run("fleets/read_cursors", keys=list(map(fleet.key_of, ids)))
            yield [
                (each, History(cursor=cursor, began=began))
                for each, cursor, began in zip(ids, cursors, starts, strict=True)
            ]


def write_histories(fleet: StoredFleet, by_id: Mapping[Any, History]) -> None:
    histories = {
        fleet.key_of(each): history.dump()
        for each, history in by_id.items()
        if type(each) is fleet.id_type
    }
    fleet.run("fleets/write_snapshots", histories=histories)
