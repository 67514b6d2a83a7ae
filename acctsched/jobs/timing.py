"""When a job is due, and what becomes of the turns that it has missed."""

from typing import NamedTuple

from acctsched.core.durations import format_ms, to_datetime
from acctsched.errors import InvalidInput
from acctsched.jobs.cron import Cron, next_match, parse_cron

# Missed cron turns are counted one by one, so the count stops here.
_MOST_COUNTED = 10_000


class Timing(NamedTuple):
    """Once `at` an instant, `every` so often (from `at`, if given), or by `cron`."""

    at: int | None = None
    every: int | None = None
    cron: Cron | None = None
    # Every turn is this many milliseconds later. It is the job's fixed share of its jitter.
    offset: int = 0
    until: int | None = None
    max_runs: int | None = None
    # An interval given in steps counts from the start of the current step, not from this instant.
    on_step: bool = False
    # The first turn of this interval is now.
    at_once: bool = False

    @classmethod
    def cron_of(cls, expression: str, tz: str, both_days: bool = False) -> "Timing":
        return cls(cron=parse_cron(expression, tz, both_days))

    @classmethod
    def interval_of(cls, every: int, first: int | None = None) -> "Timing":
        if every < 1000:
            raise InvalidInput(f"An interval must be 1s or more, not {format_ms(every)}.")
        return cls(first, every)

    def first_due(self, now: int) -> int | None:
        if self.cron:
            return self.after(now, now)
        return self._unless_over(
            (now + (self.every or 0) if self.at is None else self.at) + self.offset
        )

    def after(self, instant: int, due: int) -> int | None:
        """The first turn after `instant`, on the grid that `due` is on."""
        if self.every:
            return self._unless_over(instant + self.every - (instant - due) % self.every)
        match = next_match(self.cron, instant - self.offset) if self.cron else None
        return None if match is None else self._unless_over(match + self.offset)

    def count_turns(self, due: int, now: int) -> int:
        """How many turns there are from `due`, which is one, up to `now`."""
        end = now if self.until is None else min(now, self.until)
        if self.every:
            return max(0, end - due) // self.every + 1
        count, turn = 1, self.after(due, due)
        while turn is not None and turn <= end and count < _MOST_COUNTED:
            count, turn = count + 1, self.after(turn, due)
        return count

    def upcoming(self, now: int, count: int, due: int | None = None) -> list[int]:
        turns: list[int] = []
        turn = self.first_due(now) if due is None else due
        while turn is not None and len(turns) < count:
            turns.append(turn)
            turn = self.after(max(turn, now), turn)
        return turns

    def in_words(self) -> str:
        if self.cron:
            words = [self.cron.in_words()]
        elif self.every:
            words = [f"Every {format_ms(self.every)}"]
        else:
            words = ["Once" if self.at is None else f"Once at {_moment(self.at)}"]
        words += [f"{format_ms(self.offset)} later by jitter"] if self.offset else []
        words += [f"until {_moment(self.until)}"] if self.until is not None else []
        words += [f"at most {self.max_runs} times"] if self.max_runs else []
        return ", ".join(words)

    def _unless_over(self, turn: int) -> int | None:
        return turn if self.until is None or turn <= self.until else None


class Turns(NamedTuple):
    runs: int
    skipped: int
    next_due: int | None


def take_turns(
    timing: Timing, *, due: int, now: int, tick: int, missed: str, most: int, runs_so_far: int
) -> Turns:
    """Settle every turn up to `now`. `most` caps the runs, and is 0 if the job cannot run now."""
    if not (timing.every or timing.cron):
        return Turns(1, 0, None)
    turns = timing.count_turns(due, now)
    runs = min(turns if missed == "all" else 1, most)
    if missed == "skip":
        # A turn counts as missed once a whole step has gone by.
        recent = timing.after(now - tick, due)
        runs = min(runs, int(recent is not None and recent <= now))
    if timing.max_runs and runs_so_far + runs >= timing.max_runs:
        return Turns(max(0, timing.max_runs - runs_so_far), turns - runs, None)
    return Turns(runs, turns - runs, timing.after(now, due))


def _moment(instant: int) -> str:
    return f"{to_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"
