"""Changes the schedules of members. Scripts edit the pages, as a change may have to wait."""

from collections.abc import Iterator
from typing import NamedTuple

from acctsched.core.chunks import in_chunks
from acctsched.fleets.members import pages
from acctsched.fleets.members.edits import Edit
from acctsched.fleets.members.schedule_numbers import ScheduleNumbers
from acctsched.fleets.stored import StoredFleet
from acctsched.storage.connection import by_name

# Each change may rewrite two pages, so this many keep a script within a few milliseconds.
AT_ONCE = 40


class Reply(NamedTuple):
    changed: int
    #: The tokens of those that are not members.
    absent: list[str]


def reschedule(
    fleet: StoredFleet,
    numbers: ScheduleNumbers,
    wanted: list[tuple[int, str]],
    edit: Edit,
) -> Reply:
    """Give up to AT_ONCE tokens the slot that is beside each."""
    if not fleet.is_saved:
        return Reply(0, [token for _, token in wanted])
    slots = [slot for slot, _ in wanted]
    reply = fleet.run(
        "fleets/reschedule",
        keys=fleet.home_keys([token for _, token in wanted]),
        slots=slots,
        schedules=numbers.for_scripts(slots),
        sync=edit.sync,
        dry_run=edit.dry_run,
    )
    return Reply(**by_name(reply))


def waiting_keys(fleet: StoredFleet) -> Iterator[str]:
    """Yield the keys of the accounts whose change of schedule waits for a lease to end."""
    return fleet.field_names("reschedules") if fleet.has_schedules else iter(())


def waiting_tokens(fleet: StoredFleet) -> set[str]:
    return set(map(pages.token_of_key, waiting_keys(fleet)))


def apply_waiting(fleet: StoredFleet, *, copier: str | None = None) -> None:
    keys = waiting_keys(fleet)
    for some in in_chunks(keys, 200):
        while fleet.run("fleets/apply_reschedules", keys=some, copier=copier):
            pass
