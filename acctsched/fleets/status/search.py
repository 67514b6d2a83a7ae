"""Finds an account in any fleet, by an id that a person has typed."""

import contextlib
import json
import re
from itertools import chain
from typing import Any

from acctsched.errors import InvalidInput
from acctsched.fleets.ids import MAX_ID_BYTES, AccountId, IdType, check_id
from acctsched.fleets.members.pages import to_tokens
from acctsched.fleets.slots import hash_all
from acctsched.fleets.status.accounts import AccountStatus
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import StoredAccount
from acctsched.storage.connection import Connection, FleetChanged, by_name

# The fleets are shared among this many scripts, so that each is short.
_SHARES = 6
_INTEGER = re.compile(rf"[+-]?[0-9]{{1,{MAX_ID_BYTES}}}")


def ids_meant_by(text: str, id_type: IdType) -> list[AccountId]:
    """Return the valid ids that a typed text may stand for, the likeliest first."""
    given: list[AccountId] = [text, text.strip()]
    if id_type is int:
        given = [int(text.strip())] if _INTEGER.fullmatch(text.strip()) else []
    valid = []
    for each in dict.fromkeys(given):
        with contextlib.suppress(InvalidInput):
            valid.append(check_id(each, id_type))
    return valid


def find_account(store: Connection, text: str) -> dict[str, AccountStatus]:
    """Return the account in each fleet that stores this id, whatever the code declares."""
    ids = {kind.__name__: list(map(_as_argument, ids_meant_by(text, kind))) for kind in (int, str)}
    shares = [{"ids": ids, "share": share, "shares": _SHARES} for share in range(_SHARES)]
    while True:
        # A copy may be swapped in between the two requests.
        with contextlib.suppress(FleetChanged):
            homes = sorted(chain.from_iterable(store.run_all("fleets/read_homes", shares)))
            calls = [{"fleet": name, "namespace": at, "keys": keys} for name, at, keys in homes]
            replies = zip(homes, store.run_all("fleets/read_members", calls), strict=True)
            return {name: _status(store, name, reply) for (name, _, _), reply in replies if reply}


def _as_argument(account_id: AccountId) -> dict[str, Any]:
    (token,), (crc,) = to_tokens([account_id], type(account_id)), hash_all([account_id], "hash")
    digits = {"digits": str(account_id)} if isinstance(account_id, int) else {}
    return {"token": token, "crc": crc, **digits}


def _status(store: Connection, name: str, reply: list[Any]) -> AccountStatus:
    found = by_name(reply)
    fleet = StoredFleet.of(store, name, json.loads(found["fleet"]))
    return AccountStatus.of(fleet, StoredAccount.load(found["accounts"][0], found["now"]))
