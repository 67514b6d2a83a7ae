"""When a job is due, and what becomes of the turns that it has missed."""

from collections import deque
from datetime import timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from acctsched.core.checks import zone_named
from acctsched.core.cron import CronRule, next_match, parse_cron
from acctsched.core.durations import format_ms, instant_ms, to_datetime
from acctsched.errors import InvalidInput

# Missed cron turns are counted one by one, so the count stops here.
_MOST_COUNTED = 10_000
_HOUR, _DAY = 3_600_000, 86_400_000


class Subscription(NamedTuple):
    """The events that a listener gets. lua/lib/listeners.lua reads these fields by position."""

    kind: str
    #: The name of a fleet or job, or "" for any.
    subject: str
    after: int
    max_backlog: int

    def in_words(self) -> str:
        of = f" of {self.subject}" if self.subject else ""
        return f"On {self.kind}{of}" + (f", after {format_ms(self.after)}" if self.after else "")


class Timing(NamedTuple):
    """Once `at` an instant, `every` so often, by `cron`, or `on` events.

    A series starts at `at`, if given.
    """

    at: int | None = None
    every: int | None = None
    cron: CronRule | None = None
    # Every turn is this many milliseconds later. It is the job's fixed share of its jitter.
    offset: int = 0
    until: int | None = None
    max_runs: int | None = None
    # An interval given in steps counts from the start of the current step, not from this instant.
    on_step: bool = False
    # The first turn of this interval is now.
    at_once: bool = False
    # An interval of whole days keeps its hour in this zone.
    tz: str | None = None
    on: Subscription | None = None

    @classmethod
    def cron_of(
        cls, expression: str, tz: str, both_days: bool = False, first: int | None = None
    ) -> "Timing":
        return cls(first, cron=parse_cron(expression, tz, both_days))

    @classmethod
    def interval_of(cls, every: int, first: int | None = None, tz: str | None = None) -> "Timing":
        if every < 1000:
            raise InvalidInput(f"An interval must be 1s or more, not {format_ms(every)}.")
        # A zone makes no difference to an interval that divides an hour.
        if tz is None or zone_named(tz).key == "UTC" or _HOUR % every == 0:
            return cls(first, every)
        if every % _DAY:
            raise InvalidInput(
                f"With tz, an interval must be whole days, not {format_ms(every)}."
                " Leave tz out, or use a cron expression."
            )
        return cls(first, every, tz=tz)

    @property
    def repeats(self) -> bool:
        return bool(self.every or self.cron)

    def first_due(self, now: int) -> int | None:
        if self.on:
            return None
        if self.cron:
            return self.after(now, now)
        return self._unless_over(
            (now + (self.every or 0) if self.at is None else self.at) + self.offset
        )

    def after(self, instant: int, due: int) -> int | None:
        """The first turn after `instant`, on the grid that `due` is on."""
        if self.every and self.tz:
            start = due - self.offset if self.at is None else self.at
            turn = _next_local_turn(start, self.every, self.tz, instant - self.offset)
            return self._unless_over(turn + self.offset)
        if self.every:
            return self._unless_over(instant + self.every - (instant - due) % self.every)
        since = (
            instant - self.offset if self.at is None else max(instant - self.offset, self.at - 1)
        )
        match = next_match(self.cron, since) if self.cron else None
        return None if match is None else self._unless_over(match + self.offset)

    def turns_between(self, due: int, now: int, most: int) -> tuple[int, list[int]]:
        """Count the turns from `due`, which is one, up to `now`, and list the `most` latest."""
        end = max(due, now if self.until is None else min(now, self.until))
        if self.every and not self.tz:
            turns = range(due, end + 1, self.every)
            return len(turns), list(turns[max(0, len(turns) - most) :])
        count, latest = 0, deque[int](maxlen=most)
        turn: int | None = due
        while turn is not None and turn <= end:
            latest.append(turn)
            count += 1
            # At the limit of the count, the walk jumps to near the end, to find the latest turns.
            since = max(turn, end - (turn - due)) if count == _MOST_COUNTED else turn
            turn = self.after(since, due)
        return min(count, _MOST_COUNTED), list(latest)

    def upcoming(self, now: int, count: int, due: int | None = None) -> list[int]:
        turns: list[int] = []
        turn = self.first_due(now) if due is None else due
        while turn is not None and len(turns) < count:
            turns.append(turn)
            turn = self.after(max(turn, now), turn)
        return turns

    def in_words(self) -> str:
        if self.on:
            return self.on.in_words()
        if self.cron:
            words = [self.cron.in_words()]
            words += [f"from {_moment(self.at)}"] if self.at is not None else []
        elif self.every:
            words = [f"Every {format_ms(self.every)}" + (f" ({self.tz})" if self.tz else "")]
        else:
            words = ["Once" if self.at is None else f"Once at {_moment(self.at)}"]
        words += [f"{format_ms(self.offset)} later by jitter"] if self.offset else []
        words += [f"until {_moment(self.until)}"] if self.until is not None else []
        words += [f"at most {self.max_runs} times"] if self.max_runs else []
        return ", ".join(words)

    def _unless_over(self, turn: int) -> int | None:
        return turn if self.until is None or turn <= self.until else None


class Turns(NamedTuple):
    #: The turns to run, oldest first.
    to_run: list[int]
    skipped: int
    next_due: int | None


def take_turns(
    timing: Timing, *, due: int, now: int, grace: int | None, most: int, runs_so_far: int
) -> Turns:
    """Settle every turn up to `now`: run the `most` latest, but none that is `grace` late."""
    if not timing.repeats:
        return Turns([due if timing.at is None else timing.at + timing.offset], 0, None)
    count, to_run = timing.turns_between(due, now, most)
    if grace is not None:
        to_run = [turn for turn in to_run if now - turn < grace]
    skipped = count - len(to_run)
    if timing.max_runs and runs_so_far + len(to_run) >= timing.max_runs:
        return Turns(to_run[: max(0, timing.max_runs - runs_so_far)], skipped, None)
    return Turns(to_run, skipped, timing.after(now, due))


def _next_local_turn(start: int, every: int, tz: str, after: int) -> int:
    """Return the first turn after `after` of an interval that keeps its local time of day.

    A time that a clock change skips comes that much later, and one that it repeats comes once.
    """
    local_start = to_datetime(start).astimezone(ZoneInfo(tz))
    count = (after - start) // every - 1
    # Arithmetic on a datetime with a zone keeps its local time.
    while (
        turn := instant_ms(local_start + count * timedelta(milliseconds=every), "A turn")
    ) <= after:
        count += 1
    return turn


def _moment(instant: int) -> str:
    return f"{to_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"
