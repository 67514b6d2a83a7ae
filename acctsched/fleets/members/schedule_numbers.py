"""Turns ids and their schedules into slots, by the number that each schedule has in a fleet."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from acctsched.errors import InvalidInput
from acctsched.fleets.schedules import MOST_SCHEDULES, SLOTS_PER_SCHEDULE, BadSchedule, Schedule
from acctsched.fleets.slots import hash_all
from acctsched.fleets.stored import StoredFleet


class ScheduleNumbers:
    """A schedule that the fleet lacks gets a free number, but nothing is stored here.

    The script that first uses it stores it. That refuses if the numbers no longer fit.
    """

    def __init__(self, fleet: StoredFleet) -> None:
        self._fleet = fleet
        # This has the first slot and the count of slots of each schedule, as it was given.
        self._spans: dict[Any, tuple[int, int]] = {None: (0, fleet.slots)}
        self._numbers: dict[Schedule, int] = {}
        self._schedules: dict[int, Schedule] = {}
        self._free: Iterator[int] | None = None
        self._room = MOST_SCHEDULES

    def place(self, ids: list[Any], schedules: Sequence[Any]) -> list[int]:
        """Return the slot of each of these checked ids. Raise BadSchedule for a bad schedule."""
        try:
            spans = list(map(self._spans.__getitem__, schedules))
        except (KeyError, TypeError):
            self._learn(ids, schedules)
            spans = list(map(self._spans.__getitem__, schedules))
        hashes = hash_all(ids, self._fleet.placement)
        return [first + each % count for each, (first, count) in zip(hashes, spans, strict=True)]

    def schedule_of(self, slot: int) -> Schedule | None:
        return self._schedules.get(slot // SLOTS_PER_SCHEDULE)

    def for_scripts(self, slots: Iterable[int]) -> list[dict[str, Any]]:
        """Return what a script must store before it puts accounts in these slots."""
        fleet, numbers = self._fleet, {slot // SLOTS_PER_SCHEDULE for slot in slots}
        schedules = {number: self._schedules[number] for number in numbers - {0}}
        if 0 in numbers and fleet.schedule.cron:
            schedules[0] = fleet.schedule
        has_cron = any(schedule.cron for schedule in schedules.values())
        step = fleet.store.now() // fleet.store.tick if has_cron else 0
        return [schedule.for_scripts(number, step) for number, schedule in schedules.items()]

    def fit(self, fleet: StoredFleet) -> bool:
        """Whether they would still be accepted, now that the fleet has been read again."""
        texts = [schedule.text for schedule in self._schedules.values()]
        stored = fleet.read_fields("schedule_numbers", texts)
        taken = fleet.read_fields("schedules", list(self._schedules))
        return all(
            int(its_number) == number if its_number else not is_taken
            for number, its_number, is_taken in zip(self._schedules, stored, taken, strict=True)
        )

    def _learn(self, ids: list[Any], schedules: Sequence[Any]) -> None:
        checked: dict[Any, Schedule] = {}
        for account_id, given in zip(ids, schedules, strict=True):
            try:
                is_new = given not in self._spans and given not in checked
            except TypeError:  # It cannot be hashed, and so the check below refuses it.
                is_new = True
            if is_new:
                schedule = _checked(given, self._fleet.store.tick, account_id)
                checked[given] = schedule
        unknown = [each for each in dict.fromkeys(checked.values()) if each not in self._numbers]
        stored = self._fleet.read_fields("schedule_numbers", [each.text for each in unknown])
        for schedule, stored_number in zip(unknown, stored, strict=True):
            number = int(stored_number) if stored_number else self._new_number()
            self._numbers[schedule], self._schedules[number] = number, schedule
        for given, schedule in checked.items():
            self._spans[given] = self._numbers[schedule] * SLOTS_PER_SCHEDULE, schedule.slots

    def _new_number(self) -> int:
        if self._free is None:
            count = self._fleet.count_fields("schedule_numbers")
            self._free, self._room = self._free_numbers(count + 1), MOST_SCHEDULES - count
        self._room -= 1
        if self._room < 0:
            raise BadSchedule(
                f"Fleet {self._fleet.name!r} would have over {MOST_SCHEDULES:,} distinct schedules."
                " Round them, or use `next_in`. Nothing was changed."
            )
        return next(self._free)

    def _free_numbers(self, first: int) -> Iterator[int]:
        for start in itertools.count(first, 50):
            numbers = list(range(start, start + 50))
            taken = self._fleet.read_fields("schedules", numbers)
            yield from (number for number, its in zip(numbers, taken, strict=True) if not its)


def _checked(given: Any, tick: int, account_id: Any) -> Schedule:
    try:
        return Schedule.of(given, tick, f"account {account_id!r}")
    except InvalidInput as error:
        raise BadSchedule(f"{error} Nothing was changed.") from None
