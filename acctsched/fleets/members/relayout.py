"""Copies a fleet and swaps the copy in, for a new period or placement or for a restore.

Claims and edits wait meanwhile. An interrupted copy leaves the fleet as it was.
"""

import contextlib
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from acctsched.fleets.members import pages
from acctsched.fleets.members.edits import edit_members
from acctsched.fleets.members.snapshots import read_groups, read_snapshots, write_snapshots
from acctsched.fleets.members.sorted_ids import SortedIds
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import irregular_keys
from acctsched.runtime.lease import kept_lease
from acctsched.storage.connection import FleetChanged, by_name


class Copy:
    """A hidden fleet that is filled and then swapped in. `layout` defaults to the declared one."""

    def __init__(
        self, fleet: StoredFleet, holder: str, layout: dict[str, Any] | None = None
    ) -> None:
        self._original, self._holder = fleet, holder
        fields = fleet.run(
            "fleets/begin_copy",
            holder=holder,
            copy=fleet.copy_name,
            copy_namespace=secrets.token_hex(4),
            layout=layout,
        )
        if not fields:
            raise FleetChanged(f"Fleet {fleet.name!r} is being copied. Try again in a moment.")
        self.fleet = StoredFleet.of(fleet.store, fleet.copy_name, by_name(fields))

    def add(self, ids: Iterable[Any], *, have_succeeded: bool) -> None:
        join_state = pages.SWEPT if have_succeeded else pages.NEW
        with SortedIds(self.fleet, ids) as sorted_ids:
            if sorted_ids.error:
                raise sorted_ids.error
            for _ in edit_members(
                self.fleet, sorted_ids.blocks(), {}, removing=False, join_state=join_state
            ):
                pass

    def copy_snapshots(self, keys: list[str]) -> None:
        # Cursors are kept by id, whatever the layout.
        snapshots = (each._replace(cursor=None) for each in read_snapshots(self._original, keys))
        write_snapshots(self.fleet, dict(zip(self._original.ids_of(keys), snapshots, strict=True)))

    def swap_in(
        self,
        *,
        inherited: int | None,
        requests: int | None = None,
        restored: dict[str, str] | None = None,
    ) -> bool:
        """Return False if the original no longer has exactly `requests` from `refresh_now`."""
        swapped = self._original.run(
            "fleets/end_copy",
            holder=self._holder,
            requests=requests,
            inherited=inherited,
            restored=restored,
        )
        if swapped is None:
            raise FleetChanged(f"The copy of fleet {self._original.name!r} was held up. Try again.")
        return bool(swapped == "swapped")


def keep_copy_lease(fleet: StoredFleet, holder: str) -> contextlib.AbstractContextManager[None]:
    return kept_lease(fleet.store.lease, lambda: fleet.run("fleets/renew_copy", holder=holder))


def copy_to_wanted_layout(fleet: StoredFleet, holder: str) -> None:
    copy, times = Copy(fleet, holder), set[int]()

    def ids(*, have_succeeded: bool) -> Iterator[Any]:
        for group in read_groups(fleet):
            if (group.last_success is not None) == have_succeeded:
                times.update([] if group.last_success is None else [group.last_success])
                yield from group.ids

    for have_succeeded in (True, False):
        copy.add(ids(have_succeeded=have_succeeded), have_succeeded=have_succeeded)
    for keys in irregular_keys(fleet):
        copy.copy_snapshots(keys)

    # `refresh_now` does not wait for the copy, so its requests come last.
    brought: set[str] = set()
    while not copy.swap_in(inherited=min(times, default=None), requests=len(brought)):
        fresh = sorted(fleet.members("requested") - brought)
        for start in range(0, len(fresh), 200):
            copy.copy_snapshots(fresh[start : start + 200])
        brought.update(fresh)
