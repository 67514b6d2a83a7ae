"""Moves accounts to another fleet with their history.

One script edits the pages of both fleets, so an account is never in both or in neither.
"""

import json
import time
from collections import defaultdict
from typing import Any, Literal, NamedTuple

from acctsched.errors import AcctschedError
from acctsched.fleets.members import pages
from acctsched.fleets.members.edits import Edit, SlotEdit, plan_edits, swap_of
from acctsched.fleets.members.schedule_numbers import ScheduleNumbers
from acctsched.fleets.refresh.batch_sizes import REPORT_SECONDS
from acctsched.fleets.stored import StoredFleet
from acctsched.storage.connection import Connection
from acctsched.storage.schema import root_key

# Each account may be on its own page in both fleets, and a script should stay short.
AT_ONCE = 100


class _Member(NamedTuple):
    id: Any
    key: str
    state: Literal["free", "leased", "stuck"]
    #: The text of its own schedule, which it keeps.
    schedule: str | None


class Move:
    """Keeps its counts across calls, as a change of either fleet's period can interrupt one."""

    def __init__(self) -> None:
        self.moved = 0
        #: These accounts have a stuck call. They stay, as the other fleet could not know when it
        #: ends.
        self.stuck: set[Any] = set()

    def take(self, source: StoredFleet, target: StoredFleet, ids: list[Any]) -> None:
        """Move accounts. Wait a moment for leased ones, so that their outcome moves too."""
        patience_ends, most = time.monotonic() + 2 * REPORT_SECONDS, AT_ONCE
        while ids:
            force = time.monotonic() > patience_ends
            by_state = defaultdict[str, list[_Member]](list)
            for member in _read_members(source, ids):
                by_state["free" if force and member.state == "leased" else member.state].append(
                    member
                )
            self.stuck.update(member.id for member in by_state["stuck"])
            free = by_state["free"]
            while free and (settled := self._try(source, target, free[:most], force=force)):
                free = [member for member in free if member.id not in settled]
            ids = [member.id for member in free + by_state["leased"]]
            if free:
                # A smaller move is quicker, so a stream of other edits cannot starve it.
                most = max(1, most // 2)
            elif ids:
                time.sleep(0.02)

    def _try(
        self, source: StoredFleet, target: StoredFleet, members: list[_Member], *, force: bool
    ) -> set[Any]:
        """Moves as many as one script can. Returns those dealt with: none, on a conflict."""
        by_id, numbers = {member.id: member for member in members}, ScheduleNumbers(target)
        if any(member.schedule for member in members):
            target = target.with_schedules()
        ids = list(by_id)
        while True:
            removals = _plan(source, [by_id[each].key for each in ids], "remove")
            leaving = pages.to_ids([t for edit in removals for t in edit.changed], source.id_type)
            if not leaving:
                # Where there are schedules, the accounts may only have changed their keys.
                has_conflict = source.has_schedules or any(edit.old for edit in removals)
                return set() if has_conflict else set(_covered(removals, source))
            keys = _keys_in(target, numbers, [by_id[each] for each in leaving])
            additions = _plan(target, keys, "add")
            if len(ids := _covered(additions, target)) == len(leaving):
                break

        taken, old_texts = swap_of(source, removals, numbers)
        given, new_texts = swap_of(target, additions, numbers)
        # If the target has an account already, it must still have it when the source lets it go.
        given["unchanged"] = [
            indexed.member for edit in additions for indexed, _ in edit.touched if indexed
        ]
        if not source.store.run(
            "fleets/move_accounts",
            *new_texts,
            *old_texts,
            source=_side(source, taken),
            target=_side(target, given),
            keys=[edit.prefix + token for edit in removals for token in edit.changed],
            new_keys={token: edit.prefix + token for edit in additions for token in edit.changed},
            force=force,
        ):
            return set()
        self.moved += len(leaving)
        return set(leaving)


def count_moved(store: Connection) -> int:
    return int(store.read_meta("moved")[0] or 0)


def moved_between(store: Connection, first: int, last: int) -> dict[str, set[str]]:
    """Return, by fleet, the tokens that changed place between two values of `count_moved`."""
    with store.translate_errors():
        log: Any = store.client.zrangebyscore(root_key(store.key_prefix, "moves"), first + 1, last)
    moved, count = defaultdict[str, set[str]](set), 0
    for _, source, target, tokens in map(json.loads, log):
        moved[source].update(tokens)
        moved[target].update(tokens)
        count += len(tokens)
    if count != last - first:
        raise AcctschedError(
            "Too many accounts were moved or rescheduled meanwhile, or Redis lost its data."
            " Nothing was written. Try again."
        )
    return moved


def _covered(edits: list[SlotEdit], fleet: StoredFleet) -> list[Any]:
    return pages.to_ids([token for edit in edits for token in edit.covered], fleet.id_type)


def _read_members(fleet: StoredFleet, ids: list[Any]) -> list[_Member]:
    rows = fleet.run("fleets/read_movable", keys=list(map(fleet.key_of, ids)))
    found = fleet.ids_of(key for key, _, _ in rows)
    return [_Member(each, *row) for each, row in zip(found, rows, strict=True)]


def _keys_in(target: StoredFleet, numbers: ScheduleNumbers, members: list[_Member]) -> list[str]:
    """Return the key that each has in the target, or else is to have there."""
    ids = [member.id for member in members]
    schedules = [each.schedule and target.schedule_from(each.schedule) for each in members]
    tokens = pages.to_tokens(ids, target.id_type)
    present = target.locate(tokens) if target.has_schedules else []
    key_of = {pages.token_of_key(key): key for key in present}
    slots = numbers.place(ids, schedules)
    return [
        key_of.get(token) or pages.slot_prefix(slot) + token
        for slot, token in zip(slots, tokens, strict=True)
    ]


def _side(fleet: StoredFleet, swap: dict[str, Any]) -> dict[str, Any]:
    opened = {"fleet": fleet.name, "namespace": fleet.namespace}
    return opened | {"swap": swap, "has_schedules": fleet.has_schedules}


def _plan(fleet: StoredFleet, keys: list[str], kind: Literal["add", "remove"]) -> list[SlotEdit]:
    by_slot = defaultdict(list)
    for key in sorted(keys):
        by_slot[pages.slot_of_key(key)].append(pages.token_of_key(key))
    # Moved accounts are not new: each brings a record, which stands until its next success.
    return plan_edits(fleet, list(by_slot.items()), len(keys), Edit(kind, pages.SWEPT))
