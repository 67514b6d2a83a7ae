"""Moves accounts to another fleet with their history.

One script edits the pages of both fleets, so an account is never in both or in neither.
"""

import json
import time
from collections import defaultdict
from typing import Any

from acctsched.errors import AcctschedError
from acctsched.fleets.members import pages
from acctsched.fleets.members.edits import SlotEdit, plan_edits, swap_of
from acctsched.fleets.refresh.batch_sizes import REPORT_SECONDS
from acctsched.fleets.stored import StoredFleet
from acctsched.storage.connection import Connection
from acctsched.storage.schema import root_key

# Each account may be on its own page in both fleets, and a script should stay short.
AT_ONCE = 100
# The log of moves keeps this many accounts.
MOST_LOGGED = 100_000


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
            states = source.run("fleets/read_movable", keys=list(map(source.key_of, ids)))
            by_state = defaultdict(list)
            for each, state in zip(ids, states, strict=True):
                by_state["free" if force and state == "leased" else state].append(each)
            self.stuck.update(by_state["stuck"])
            free = by_state["free"]
            while free and (settled := self._try(source, target, free[:most], force=force)):
                free = [each for each in free if each not in settled]
            ids = free + by_state["leased"]
            if free:
                # A smaller move is quicker, so a stream of other edits cannot starve it.
                most = max(1, most // 2)
            elif ids:
                time.sleep(0.02)

    def _try(
        self, source: StoredFleet, target: StoredFleet, ids: list[Any], *, force: bool
    ) -> set[Any]:
        """Moves as many as one script can. Returns those dealt with: none, on a conflict."""
        while True:
            removals = _plan(source, ids, removing=True)
            leaving = pages.to_ids([t for edit in removals for t in edit.changed], source.id_type)
            if not leaving:
                has_conflict = any(edit.old for edit in removals)
                return set() if has_conflict else set(_covered(removals, source))
            additions = _plan(target, leaving, removing=False)
            if len(ids := _covered(additions, target)) == len(leaving):
                break

        (taken, old_texts), (given, new_texts) = swap_of(removals), swap_of(additions)
        # If the target has an account already, it must still have it when the source lets it go.
        given["unchanged"] = [
            indexed.member for edit in additions for indexed, _ in edit.touched if indexed
        ]
        if not source.store.run(
            "fleets/move_accounts",
            *new_texts,
            *old_texts,
            source={"fleet": source.name, "namespace": source.namespace, "swap": taken},
            target={"fleet": target.name, "namespace": target.namespace, "swap": given},
            keys=[edit.prefix + token for edit in removals for token in edit.changed],
            new_keys={token: edit.prefix + token for edit in additions for token in edit.changed},
            force=force,
            most_logged=MOST_LOGGED,
        ):
            return set()
        self.moved += len(leaving)
        return set(leaving)


def count_moved(store: Connection) -> int:
    return int(store.read_meta("moved")[0] or 0)


def moved_between(store: Connection, first: int, last: int) -> dict[str, set[str]]:
    """Return the tokens that entered or left each fleet between two values of `count_moved`."""
    with store.translate_errors():
        log: Any = store.client.zrangebyscore(root_key(store.key_prefix, "moves"), first + 1, last)
    moved, count = defaultdict[str, set[str]](set), 0
    for _, source, target, tokens in map(json.loads, log):
        moved[source].update(tokens)
        moved[target].update(tokens)
        count += len(tokens)
    if count != last - first:
        raise AcctschedError(
            f"More than {MOST_LOGGED:,} accounts were moved meanwhile, or Redis lost its data."
            " Nothing was written. Try again."
        )
    return moved


def _covered(edits: list[SlotEdit], fleet: StoredFleet) -> list[Any]:
    tokens = [token for edit in edits for _, some in edit.touched for token in some]
    return pages.to_ids(tokens, fleet.id_type)


def _plan(fleet: StoredFleet, ids: list[Any], *, removing: bool) -> list[SlotEdit]:
    by_slot = defaultdict(list)
    for key in sorted(map(fleet.key_of, ids)):
        by_slot[pages.slot_of_key(key)].append(key[pages.PREFIX_LENGTH :])
    # Moved accounts are not new: each brings a record, which stands until its next success.
    return plan_edits(
        fleet, list(by_slot.items()), len(ids), removing=removing, join_state=pages.SWEPT
    )
