"""Builds a fleet anew, out of sight, and swaps it in: for a new period or placement, or a restore.

Claims and edits wait meanwhile. An interrupted copy leaves the fleet as it was.
"""

import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from acctsched.fleets.members import pages
from acctsched.fleets.members.edits import edit_members
from acctsched.fleets.members.snapshots import read_groups, read_histories, write_histories
from acctsched.fleets.members.sorted_ids import Intake
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import flagged_keys
from acctsched.storage.connection import FleetChanged, to_dict


class Copy:
    def __init__(
        self, fleet: StoredFleet, holder: str, layout: dict[str, Any] | None = None
    ) -> None:
        self._original, self._holder = fleet, holder
        space = secrets.token_hex(4)
        fields = fleet.run(
            "fleets/begin_copy",
            holder=holder,
            copy=fleet.copy_name,
            copy_space=space,
            layout=layout,
        )
        if not fields:
            raise FleetChanged(f"Fleet {fleet.name!r} is being copied. Try again in a moment.")
        self.fleet = StoredFleet(fleet.store, fleet.copy_name, to_dict(fields))

    def add(self, ids: Iterable[Any], *, have_succeeded: bool) -> None:
        mark = pages.SETTLED if have_succeeded else pages.WAITING
        with Intake(self.fleet, ids) as intake:
            if intake.error:
                raise intake.error
            for _ in edit_members(self.fleet, intake.blocks(), {}, removing=False, mark=mark):
                pass

    def bring_histories(self, keys: list[str]) -> None:
        # Cursors are kept by id, whatever the layout.
        histories = (each._replace(cursor=None) for each in read_histories(self._original, keys))
        write_histories(self.fleet, dict(zip(self._original.ids_of(keys), histories, strict=True)))

    def swap_in(
        self,
        *,
        inherited: int | None,
        asked: int | None = None,
        restored: dict[str, str] | None = None,
    ) -> bool:
        """False if the original no longer has exactly `asked` requests from `refresh_now`."""
        swapped = self._original.run(
            "fleets/end_copy",
            holder=self._holder,
            asked=asked,
            inherited=inherited,
            restored=restored,
        )
        if swapped is None:
            raise FleetChanged(f"The copy of fleet {self._original.name!r} was held up. Try again.")
        return bool(swapped)


def renew_copy(fleet: StoredFleet, holder: str) -> bool:
    return bool(fleet.run("fleets/renew_copy", holder=holder))


def copy_to_wanted_layout(fleet: StoredFleet, holder: str) -> None:
    copy, times = Copy(fleet, holder), set[int]()

    def ids(*, have_succeeded: bool) -> Iterator[Any]:
        for group in read_groups(fleet):
            if (group.last_success is not None) == have_succeeded:
                times.update([] if group.last_success is None else [group.last_success])
                yield from group.ids

    for have_succeeded in (True, False):
        copy.add(ids(have_succeeded=have_succeeded), have_succeeded=have_succeeded)
    for keys in flagged_keys(fleet):
        copy.bring_histories(keys)

    # `refresh_now` does not wait for the copy, so its requests come last.
    brought: set[str] = set()
    while not copy.swap_in(inherited=min(times, default=None), asked=len(brought)):
        fresh = sorted(fleet.members("asked") - brought)
        for start in range(0, len(fresh), 200):
            copy.bring_histories(fresh[start : start + 200])
        brought.update(fresh)
