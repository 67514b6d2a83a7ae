"""The modulo slot function: which accounts a step is for."""

import time
from collections.abc import Iterable
from typing import Any, Literal, TypeVar
from zlib import crc32

from acctsched.errors import InvalidInput
from acctsched.fleets.ids import AccountId, check_id, check_id_collection

Placement = Literal["modulo", "hash"]
Id = TypeVar("Id", bound=AccountId)


def slot_of(account_id: AccountId, slots: int = 15) -> int:
    """The slot of an account: `id % slots`, or for a text id its CRC-32 `% slots`."""
    if type(account_id) is int and type(slots) is int and slots > 0:
        return account_id % slots
    _check_slots(slots)
    id_type = str if isinstance(account_id, str) else int
    return place(check_id(account_id, id_type), slots, "modulo")


def get_account_ids_to_run(
    account_ids: Iterable[Id], *, step: int | None = None, slots: int = 15
) -> list[Id]:
    """The ids whose slot is due at `step` (the current minute by default), in input order."""
    _check_slots(slots)
    check_id_collection(account_ids)
    due = (int(time.time() // 60) if step is None else step) % slots
    return [each for each in account_ids if slot_of(each, slots) == due]


def place(account_id: AccountId, slots: int, placement: Placement) -> int:
    return place_all([account_id], slots, placement)[0]


def place_all(ids: list[Any], slots: int, placement: Placement) -> list[int]:
    """The slot of each of these checked ids, which are of one type."""
    return [each % slots for each in hash_all(ids, placement)]


def hash_all(ids: list[Any], placement: Placement) -> list[int]:
    """The numbers that the slot function divides: integer ids themselves, or their CRC-32."""
    if ids and isinstance(ids[0], int):
        if placement == "modulo":
            return ids
        ids = list(map(str, ids))
    return list(map(crc32, map(str.encode, ids)))


def next_turn(slot: int, step: int, slots: int) -> int:
    """The first step after `step` at which `slot` is due."""
    return step + 1 + (slot - step - 1) % slots


def _check_slots(slots: int) -> None:
    if type(slots) is not int or slots < 1:
        raise InvalidInput(f"slots must be a whole number of 1 or more, not {slots!r}.")
