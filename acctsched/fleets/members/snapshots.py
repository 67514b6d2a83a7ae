"""Reads and writes all that is stored of accounts, for a copy or a backup."""

import functools
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from acctsched.fleets.members import pages
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE
from acctsched.fleets.stored import SlotState, StoredFleet
from acctsched.storage.connection import by_name


class AccountSnapshot(NamedTuple):
    """What one account has of its own. Each field is None if it has no such thing."""

    record: str | None = None
    parked: str | None = None
    cause: str | None = None
    due: str | None = None
    cursor: str | None = None
    # When the first call began of a refresh that takes several.
    began: str | None = None
    failing_since: str | None = None
    # The turn that it has asked for with `next_in`.
    next_in: str | None = None
    # This is set if `due` is the end of a backoff, until which sweeps must pass it over.
    backs_off: str | None = None
    # The turn of an earlier schedule that its next call stands for.
    owed_turn: str | None = None
    # When `refresh_now` asked for the call that is `due`.
    requested: str | None = None

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Group(NamedTuple):
    """Accounts with the same times and schedule. A snapshot overrides the times."""

    ids: list[Any]
    last_success: int | None
    next_due: int
    #: The text of their own schedule, if they have one.
    schedule: str | None = None


def read_groups(fleet: StoredFleet) -> Iterator[Group]:
    """Read slots before pages, so that a sweep meanwhile makes a `last_success` only too early."""
    slots = list(fleet.slot_sizes())
    states = dict(zip(slots, fleet.slot_states(slots), strict=True))
    ranges = fleet.members("pending_ranges") | fleet.members("leased_ranges")
    unswept = [member.split(pages.SEPARATOR)[:2] for member in ranges]
    now = fleet.store.now()

    @functools.lru_cache(maxsize=1)
    def schedule_text(number: int) -> str | None:
        return fleet.schedule_texts([number])[0] if number else None

    for indexed, text in fleet.pages():
        prefix = pages.slot_prefix(slot := pages.slot_of_key(indexed.last_key))
        schedule = schedule_text(slot // SLOTS_PER_SCHEDULE)
        state = states.get(slot) or SlotState(0, None, None, now // fleet.store.tick, False, 0)
        turn = state.turn * fleet.store.tick
        entries = pages.read_entries(text, max(0, state.sweep - indexed.sweep))
        groups: dict[tuple[int | None, int], list[str]] = {}
        if not state.is_open and state.sweep - indexed.sweep > 0 and pages.NEW not in text:
            groups[state.shared, turn], entries = entries, []
        for entry in entries:
            # A page that is newer than `state` counts from a sweep that may not have ended.
            if entry[-1] == pages.NEW or (
                entry[-1] == pages.FIRST_SWEEP and indexed.sweep > state.sweep
            ):
                facts: tuple[int | None, int] = None, turn
            elif state.is_open and any(low < prefix + entry[:-1] <= high for high, low in unswept):
                facts = (
                    pages.implied_last_success(entry, state.shared),
                    state.open_turn * fleet.store.tick,
                )
            else:
                facts = state.began, turn
            groups.setdefault(facts, []).append(entry)
        for facts, members in groups.items():
            ids = pages.to_ids(members, fleet.id_type)
            yield Group([each for each in ids if type(each) is fleet.id_type], *facts, schedule)


def read_snapshots(fleet: StoredFleet, keys: list[str]) -> list[AccountSnapshot]:
    return list(map(AccountSnapshot._make, fleet.run("fleets/read_snapshots", keys=keys)))


def read_cursors(fleet: StoredFleet, at_once: int) -> Iterator[list[tuple[Any, AccountSnapshot]]]:
    """Yield cursors by id, each read together with the start of its unfinished refresh."""
    with fleet.store.translate_errors():
        found = fleet.store.client.hscan_iter(fleet.cursors_key, count=at_once)
        while tokens := [token for token, _ in islice(found, at_once)]:
            ids = pages.to_ids(tokens, fleet.id_type)
            ids = [each for each in ids if type(each) is fleet.id_type]
            reply = by_name(fleet.run("fleets/read_cursors", keys=list(map(fleet.key_of, ids))))
            yield [
                (each, AccountSnapshot(cursor=cursor, began=began))
                for each, cursor, began in zip(ids, reply["cursors"], reply["began"], strict=True)
            ]


def write_snapshots(fleet: StoredFleet, by_id: Mapping[Any, AccountSnapshot]) -> None:
    snapshots = {
        fleet.key_of(each): snapshot.dump()
        for each, snapshot in by_id.items()
        if type(each) is fleet.id_type
    }
    fleet.run("fleets/write_snapshots", snapshots=snapshots)
