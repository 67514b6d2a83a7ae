"""Reads again the accounts that were moved or rescheduled while an export read the fleets.

Such an account would otherwise be in the backup twice, or not at all.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from acctsched.fleets.members import pages
from acctsched.fleets.members.move import count_moved, moved_between
from acctsched.fleets.members.snapshots import AccountSnapshot, read_snapshots
from acctsched.fleets.stored import StoredFleet, find_fleet
from acctsched.fleets.stored_accounts import read_accounts
from acctsched.storage.connection import Connection

_AT_ONCE = 100


class Member(NamedTuple):
    next_due: int
    schedule: str | None
    snapshot: AccountSnapshot


def read_moved(
    store: Connection, since: int, waiting: dict[str, set[str]]
) -> dict[str, dict[Any, Member | None]]:
    """Return, by fleet and id, each account that came or went after `count_moved` gave `since`.

    An account that has left its fleet is None. A fleet that has been deleted has no accounts.
    `waiting` has the tokens whose pages did not yet show their new schedule, by fleet.
    """
    found: dict[str, dict[Any, Member | None]] = defaultdict(dict)
    moved = moved_between(store, since, since := count_moved(store))
    for name, tokens in waiting.items():
        if tokens:
            moved[name] |= tokens
    followed = set().union(*moved.values())
    while any(moved.values()):
        for name, tokens in moved.items():
            if fleet := find_fleet(store, name):
                found[name] |= _read_members(fleet, pages.to_ids(list(tokens), fleet.id_type))
            else:
                found[name] = {}
        # These reads are not simultaneous either, so an account that moves again is read again.
        moved = moved_between(store, since, since := count_moved(store))
        moved = {name: tokens & followed for name, tokens in moved.items()}
    return found


def _read_members(fleet: StoredFleet, ids: list[Any]) -> dict[Any, Member | None]:
    members: dict[Any, Member | None] = dict.fromkeys(ids)
    for start in range(0, len(ids), _AT_ONCE):
        accounts = read_accounts(fleet, list(map(fleet.key_of, ids[start : start + _AT_ONCE])))
        keys = [account.key for account in accounts]
        rows = zip(fleet.ids_of(keys), accounts, read_snapshots(fleet, keys), strict=True)
        for each, account, snapshot in rows:
            record = snapshot.record or account.record.dump()
            members[each] = Member(
                account.next_due, account.schedule, snapshot._replace(record=record)
            )
    return members
