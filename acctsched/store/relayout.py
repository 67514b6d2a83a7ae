"""Copies a fleet into a new period or placement, out of sight, and swaps the copy in.

Claims and edits wait meanwhile. An interrupted copy leaves the fleet as it was.
"""

import secrets
from collections.abc import Iterator
from typing import Any

from acctsched.store import pages
from acctsched.store.accounts import flagged_keys
from acctsched.store.connection import FleetChanged, to_dict
from acctsched.store.fleets import StoredFleet
from acctsched.store.intake import Intake
from acctsched.store.membership import edit_members, stored_pages
from acctsched.store.transfer import read_histories, write_histories


def renew_copy(fleet: StoredFleet, holder: str) -> bool:
    return bool(fleet.run("fleets/renew_copy", holder=holder))


def copy_to_wanted_layout(fleet: StoredFleet, holder: str) -> None:
    name = fleet.copy_name
    fields = fleet.run(
        "fleets/begin_copy", holder=holder, copy=name, copy_space=secrets.token_hex(4)
    )
    if not fields:
        raise FleetChanged
    copy, times = StoredFleet(fleet.store, name, to_dict(fields)), set[int]()
    for mark, has_succeeded in ((pages.SETTLED, True), (pages.WAITING, False)):
        with Intake(copy, _ids(fleet, has_succeeded, times)) as intake:
            if intake.error:
                raise intake.error
            for _ in edit_members(copy, intake.blocks(), {}, removing=False, mark=mark):
                pass
    for keys in flagged_keys(fleet):
        _copy_histories(fleet, copy, keys)

    # `refresh_now` does not wait for the copy, so its requests come last.
    swapped, copied = 0, set[str]()
    while not swapped:
        asked = _members(fleet, "asked")
        fresh = sorted(set(asked) - copied)
        for start in range(0, len(fresh), 200):
            _copy_histories(fleet, copy, fresh[start : start + 200])
        copied.update(fresh)
        swapped = fleet.run(
            "fleets/end_copy",
            holder=holder,
            copy=name,
            asked=len(asked),
            inherited=min(times, default=None),
        )
        if swapped is None:
            raise FleetChanged


def _ids(fleet: StoredFleet, has_succeeded: bool, times: set[int]) -> Iterator[Any]:
    """The accounts that their slot says have, or have not, succeeded. Adds to `times` when."""
    unswept = [member.split(pages.SEPARATOR)[:2] for member in _members(fleet, "todo")]
    slots = list(fleet.slot_sizes())
    states = dict(zip(slots, fleet.slot_states(slots), strict=True))
    for fence, text in stored_pages(fleet):
        prefix, state = (
            fence.last_key[: pages.PREFIX_LENGTH],
            states[pages.slot_of_key(fence.last_key)],
        )
        entries = pages.read_entries(text, state.sweep - fence.sweep)
        new = {
            entry
            for entry in entries
            if entry[-1] == pages.WAITING
            or (
                entry[-1] == pages.FIRST
                and any(low < prefix + entry[:-1] <= high for high, low in unswept)
            )
        }
        if len(new) < len(entries):
            times.add((state.began or 0) if state.shared is None else state.shared)
        ids = pages.to_ids(
            [entry for entry in entries if (entry in new) != has_succeeded], fleet.id_type
        )
        yield from (each for each in ids if type(each) is fleet.id_type)


def _copy_histories(fleet: StoredFleet, copy: StoredFleet, keys: list[str]) -> None:
    # Cursors are kept by id, whatever the layout.
    histories = (each._replace(cursor=None) for each in read_histories(fleet, keys))
    pairs = zip(fleet.ids_of(keys), histories, strict=True)
    write_histories(
        copy, {copy.key_of(each): history for each, history in pairs if type(each) is fleet.id_type}
    )


def _members(fleet: StoredFleet, kind: str) -> list[str]:
    with fleet.store.clear_errors():
        return list({member for member, _ in fleet.store.client.zscan_iter(fleet.redis_key(kind))})
