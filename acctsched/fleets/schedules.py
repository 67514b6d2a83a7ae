"""When an account is due: once a period, or by a cron expression."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any, NamedTuple

from acctsched.core.cron import CronRule, last_match, mean_gap, next_match, parse_cron
from acctsched.core.durations import Duration, format_ms, parse_duration, whole_steps
from acctsched.errors import InvalidInput
from acctsched.fleets.slots import next_turn

# A slot is its schedule's number times this, plus its place. The fleet's own schedule has number 0.
# The factor is not a round decimal, as Redis 7.2.4 would give such a slot to commands as "1e+8".
SLOTS_PER_SCHEDULE = 2**27
_MOST_STEPS = 100_000_000
MOST_SCHEDULES = 50_000
# Scripts are given this many of a cron's turns to come, and every turn that its spread overlaps.
_TURNS_AHEAD = 4
_MOST_TURNS_IN_SPREAD = 1000


@dataclass(frozen=True)
class Cron:
    """A schedule by a cron expression in the zone `tz`. It is checked where it is used.

    With `spread`, a turn's accounts are placed over that long by the slot function.
    """

    expression: str
    tz: str = "UTC"
    spread: Duration | None = None


# None stands for the fleet's own schedule.
GivenSchedule = Duration | Cron | None


class BadSchedule(InvalidInput):
    """A bad schedule stops an edit before any of it is applied, which a bad id does not."""


class Turn(NamedTuple):
    """One time at which the accounts of a slot are due."""

    #: The step in which an account is due for it.
    step: int
    #: The instant that it stands for, which for a cron is before any spread.
    instant: int


class Schedule(NamedTuple):
    """A schedule that has been checked. Its `slots` are the steps of its period or its spread."""

    tick: int
    slots: int
    cron: CronRule | None = None

    @classmethod
    def of(cls, given: Any, tick: int, subject: str) -> "Schedule":
        """Check what a user gave. `subject` says whose it is, such as "fleet 'shops'"."""
        if isinstance(given, Schedule):
            return given
        if isinstance(given, str) and ("*" in given or given.startswith("@")):
            raise InvalidInput(f"The schedule of {subject} is a cron. Give Cron({given!r:.80}).")
        if not isinstance(given, Cron):
            return cls(tick, _steps(given, tick, f"The period of {subject}"))
        try:
            rule = parse_cron(given.expression, given.tz, both_days=False)
        except InvalidInput as error:
            raise InvalidInput(f"The schedule of {subject} is refused. {error}") from None
        what = f"The spread of {subject}"
        slots = 1 if given.spread is None else _steps(given.spread, tick, what)
        if slots > 1 and slots * tick > _MOST_TURNS_IN_SPREAD * mean_gap(rule):
            raise InvalidInput(f"{what} covers over {_MOST_TURNS_IN_SPREAD:,} turns. Shorten it.")
        return cls(tick, slots, rule)

    @property
    def text(self) -> str:
        """The schedule as it is stored. The text means the same at any tick."""
        if self.cron is None:
            return str(self.slots * self.tick)
        spread = self.slots * self.tick if self.slots > 1 else 0
        return f"{spread} {self.cron.tz} {self.cron.expression}"

    @property
    def period(self) -> float:
        """The steps from one turn to the next. For a cron, this is their mean."""
        return max(1, mean_gap(self.cron) / self.tick) if self.cron else self.slots

    def in_words(self) -> str:
        """Describe the schedule to users, as in "Every 15m"."""
        return _in_words(self)

    def turn_after(self, place: int, step: int) -> Turn | None:
        """Return the first turn after `step` of the accounts at `place`, if a cron has one."""
        if self.cron:
            return self._turn(next_match(self.cron, (step - place) * self.tick), place)
        turn = next_turn(place, step, self.slots)
        return Turn(turn, turn * self.tick)

    def turn_until(self, place: int, step: int) -> Turn | None:
        """Return the last turn, up to and including `step`, of the accounts at `place`."""
        if self.cron:
            return self._turn(last_match(self.cron, (step - place) * self.tick), place)
        return self.turn_after(place, step - self.slots)

    def for_scripts(self, number: int, step: int) -> dict[str, Any]:
        """Return it as lua/lib/schedules.lua stores it. Only a cron depends on `step`."""
        fields = {"number": number, "text": self.text, "period": self.period}
        if self.cron is None:
            return fields
        # By this past turn, scripts tell that an account whose last success is before it is stale.
        past = self.turn_until(0, step - self.slots - 1)
        turns, ahead = [past.step if past else step - self.slots - 1], 0
        while ahead < _TURNS_AHEAD and (turn := self.turn_after(0, turns[-1])):
            turns.append(turn.step)
            ahead += turn.step > step
        review = max(step + 1, turns[max(0, len(turns) - _TURNS_AHEAD + 1)])
        return fields | {"turns": turns, "review": review}

    def _turn(self, match: int | None, place: int) -> Turn | None:
        return None if match is None else Turn(-(-match // self.tick) + place, match)


def refuse_dict_of_schedules(ids: Any) -> None:
    """Refuse a dict of schedules, as reading only its keys would drop them."""
    if isinstance(ids, Mapping) and any(map(_is_schedule, islice(ids.values(), 100))):
        raise InvalidInput("This is a dict of schedules. Give its .items(), which are the pairs.")


def _is_schedule(value: Any) -> bool:
    try:
        return isinstance(value, Cron) or bool(parse_duration(value))
    except InvalidInput:
        return False


@functools.lru_cache(maxsize=4096)
def load_schedule(text: str, tick: int, subject: str = "a stored schedule") -> Schedule:
    """Raise InvalidInput if the text is corrupt, or does not fit this tick or this host's zones."""
    length, *cron = text.split(" ", 2)
    if not length.isdigit() or len(cron) == 1:
        raise InvalidInput(f"The text of {subject} is corrupt.")
    duration = timedelta(milliseconds=int(length))
    return Schedule.of(
        Cron(cron[1], cron[0], duration or None) if cron else duration, tick, subject
    )


@functools.lru_cache(maxsize=1024)
def _in_words(schedule: Schedule) -> str:
    length = format_ms(schedule.slots * schedule.tick)
    if schedule.cron is None:
        return f"Every {length}"
    return schedule.cron.in_words() + (f", spread over {length}" if schedule.slots > 1 else "")


def _steps(length: Duration, tick: int, what: str) -> int:
    if (steps := whole_steps(length, tick, what)) > _MOST_STEPS:
        raise InvalidInput(f"{what} is above {_MOST_STEPS:,} steps. Use a longer tick.")
    return steps
