"""Copies a fleet and swaps the copy in, for a new period or placement or for a restore.

Claims and edits wait meanwhile. An interrupted copy leaves the fleet as it was.
"""

import contextlib
import secrets
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from acctsched.core.spool import Spool
from acctsched.fleets.members import pages
from acctsched.fleets.members.backlog import Backlog
from acctsched.fleets.members.edits import Edit, edit_members
from acctsched.fleets.members.reschedules import apply_waiting
from acctsched.fleets.members.schedule_numbers import ScheduleNumbers
from acctsched.fleets.members.snapshots import Group, read_groups, read_snapshots, write_snapshots
from acctsched.fleets.members.sorted_ids import SortedIds
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE, Schedule, load_schedule
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import keys_with_records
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

    def fill(self, groups: Iterable[Group], *, sets_home_times: bool) -> None:
        """Add accounts. Each slot takes the earliest times of its accounts, which is safe for all.

        Without `sets_home_times`, that leaves out the slots of the fleet's own schedule.
        """
        with Spool() as spool:
            for group in groups:
                spool.append(tuple(group))

            def again() -> Iterator[Group]:
                return map(Group._make, spool.values())

            self._add((each for each in again() if each.last_success is not None), pages.SWEPT)
            self._add((each for each in again() if each.last_success is None), pages.NEW)
            self._write_times(each for each in again() if each.schedule or sets_home_times)

    def _add(self, groups: Iterable[Group], join_state: str) -> None:
        items = (
            item
            for group in groups
            for item in (
                zip(group.ids, repeat(self._schedule_of(group))) if group.schedule else group.ids
            )
        )
        with SortedIds(self.fleet, items, takes_pairs=True) as listed:
            if listed.error:
                raise listed.error
            if listed.pairs.count:
                self.fleet = self.fleet.with_schedules()
            edit = Edit("add", join_state)
            # Those with a schedule go first, as they are added fastest while no other is there.
            for blocks in (listed.pairs.blocks(), listed.blocks()):
                for _ in edit_members(self.fleet, Backlog(blocks), edit, listed.numbers):
                    pass

    def _write_times(self, groups: Iterable[Group]) -> None:
        fleet, numbers = self.fleet, ScheduleNumbers(self.fleet)
        next_step = fleet.store.now() // fleet.store.tick + 1
        turns: dict[int, int] = {}
        shared: dict[int, int] = {}
        for group in groups:
            own, since = self._schedule_of(group), group.last_success
            step = group.next_due // fleet.store.tick
            # With another placement, an account's next turn may be sooner than it was.
            step = min(step, next_step) if own else step
            for slot in set(numbers.place(group.ids, [own] * len(group.ids))):
                # With another tick, its turn is the slot's first from that instant on.
                turn = (own or fleet.schedule).turn_after(slot % SLOTS_PER_SCHEDULE, step - 1)
                its_step = turn.step if turn else step
                turns[slot] = min(its_step, turns.get(slot, its_step))
                if since is not None:
                    shared[slot] = min(int(since), shared.get(slot, int(since)))
        fleet.write_slots(turns, shared)

    def _schedule_of(self, group: Group) -> Schedule | None:
        return load_schedule(group.schedule, self.fleet.store.tick) if group.schedule else None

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
    apply_waiting(fleet, copier=holder)

    def groups() -> Iterator[Group]:
        for group in read_groups(fleet):
            if group.last_success is not None and not group.schedule:
                times.add(group.last_success)
            yield group

    copy.fill(groups(), sets_home_times=False)
    for keys in keys_with_records(fleet):
        copy.copy_snapshots(keys)

    # `refresh_now` does not wait for the copy, so its requests come last.
    brought: set[str] = set()
    while not copy.swap_in(inherited=min(times, default=None), requests=len(brought)):
        fresh = sorted(fleet.members("requested") - brought)
        for start in range(0, len(fresh), 200):
            copy.copy_snapshots(fresh[start : start + 200])
        brought.update(fresh)
