"""Moves accounts to another fleet with their history.

Each is held in the old fleet, added to the new one, and only then removed, so an interrupted move
loses nothing and can be run again.
"""

import secrets
import time
from typing import Any

from acctsched.rules.batches import REPORT_SECONDS
from acctsched.rules.records import Record
from acctsched.store.fleets import StoredFleet
from acctsched.store.intake import Intake
from acctsched.store.membership import edit_members
from acctsched.store.pages import SETTLED
from acctsched.store.transfer import History

AT_ONCE = 200
_NOT_A_MEMBER, _IN_A_BATCH = 0, 1


def move_some(source: StoredFleet, target: StoredFleet, ids: list[Any]) -> int:
    """Waits a moment for accounts that a batch holds, so that their outcome goes with them."""
    patience_ends = time.monotonic() + 2 * REPORT_SECONDS
    moved = 0
    while True:
        holder, force = secrets.token_hex(8), time.monotonic() > patience_ends
        keys = list(map(source.key_of, ids))
        now, found = source.run("fleets/take_out", holder=holder, keys=keys, force=force)
        try:
            histories = {
                each: _history(source, now, *account)
                for each, account in zip(ids, found, strict=True)
                if account not in (_NOT_A_MEMBER, _IN_A_BATCH)
            }
            _edit(target, histories, removing=False)
            moved += _edit(source, histories, removing=True)
        finally:
            source.store.run("fleets/release", fleet=source.name, holder=holder)
        ids = [each for each, account in zip(ids, found, strict=True) if account == _IN_A_BATCH]
        if not ids:
            return moved
        time.sleep(0.02)


def _history(source: StoredFleet, now: int, fields: list[Any], is_running: int) -> History:
    history = History._make(fields)
    if not is_running:
        return history
    # Its call goes on in the old fleet, so the new one waits until that must have ended.
    safe = now + source.number("timeout") + source.store.lease
    record = Record.load(history.record or "")._replace(not_before=safe)
    return history._replace(record=record.dump(), due=str(safe))


def _edit(fleet: StoredFleet, histories: dict[Any, History], *, removing: bool) -> int:
    by_key = (
        {} if removing else {fleet.key_of(each): history for each, history in histories.items()}
    )
    # They are no newcomers: each brings a record, which speaks for it until its first success.
    with Intake(fleet, histories) as intake:
        swaps = edit_members(
            fleet, intake.blocks(), {}, removing=removing, mark=SETTLED, histories=by_key
        )
        return sum(changed for _, changed in swaps)
