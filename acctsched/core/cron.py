"""Cron expressions, by cronsim, which follows Debian's cron."""

import functools
import re
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from acctsched.core.checks import zone_named
from acctsched.errors import InvalidInput

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
# Each field's values, and the names of those.
_FIELDS = [
    (range(60), []),
    (range(24), []),
    (range(1, 32), []),
    (range(1, 13), _MONTHS.split()),
    (range(7), _WEEKDAYS.split()),
]
_DAYS_IN_MONTH = 365.25 / 12
_RANGE = re.compile(r"([0-9]{1,2}|[A-Za-z]{3})-([0-9]{1,2}|[A-Za-z]{3})(?:/([1-9][0-9]?))?")


class CronRule(NamedTuple):
    """A cron expression that has been checked, in cronsim's spelling, with its time zone."""

    expression: str
    tz: str
    # Celery's crontab needs both day fields to match; cron is content with either.
    both_days: bool = False

    def in_words(self) -> str:
        """Describe the rule to users."""
        words = _walk(self, 0).explain()
        if self.both_days and " and on " in words:
            words = words.replace(" and on ", " if it is ", 1)
        return f"{words} ({self.tz})"


def parse_cron(expression: str, tz: str, both_days: bool) -> CronRule:
    if not (isinstance(expression, str) and isinstance(tz, str)):
        raise InvalidInput(
            'A cron expression and its tz are text, such as "0 9 * * MON" and "UTC".'
        )
    return _parse(expression, tz, bool(both_days))


@functools.lru_cache(maxsize=1024)
def _parse(expression: str, tz: str, both_days: bool) -> CronRule:
    fields = _ALIASES.get(expression.strip().lower(), expression).split()
    if len(fields) != 5:
        raise InvalidInput(
            f"The cron expression {expression!r:.80} has {len(fields)} fields. Give five (minute,"
            f" hour, day of month, month, day of week), or one of {', '.join(_ALIASES)}."
        )
    zone_named(tz)
    spelled = (_for_cronsim(text, *field) for text, field in zip(fields, _FIELDS, strict=True))
    cron = CronRule(" ".join(spelled), tz, both_days)
    try:
        matches = next_match(cron, 0) is not None
    except (CronSimError, ValueError) as error:
        raise InvalidInput(f"The cron expression {expression!r:.80} is invalid: {error}.") from None
    if not matches:
        raise InvalidInput(f"The cron expression {expression!r:.80} never matches a date.")
    return cron


def _for_cronsim(text: str, values: range, names: list[str]) -> str:
    """Rewrite the spellings that only Celery takes: long names, and ranges that wrap around."""

    def shorten(word: re.Match[str]) -> str:
        return word[0][:3] if any(name.startswith(word[0].lower()) for name in names) else word[0]

    numbers = {name[:3]: value for name, value in zip(names, values, strict=False)}

    def unwrap(part: str) -> str:
        if not (found := _RANGE.fullmatch(part)):
            return part
        first, last = (
            int(end) if end.isdigit() else numbers.get(end.lower()) for end in found.group(1, 2)
        )
        if first is None or last is None or first not in values or not values[0] <= last < first:
            return part
        wrapped = [*range(first, values.stop), *range(values.start, last + 1)]
        return ",".join(map(str, wrapped[:: int(found[3] or 1)]))

    return ",".join(map(unwrap, re.sub("[A-Za-z]{4,}", shorten, text).split(",")))


def next_match(cron: CronRule, after: int) -> int | None:
    """Return the first match after the instant `after`, or None if there is none."""
    # Matches fall on whole minutes, so many jobs and instants share one answer.
    return _next_match(cron, after // 60_000 * 60)


@functools.lru_cache(maxsize=4096)
def _next_match(cron: CronRule, after_seconds: int) -> int | None:
    for moment in _walk(cron, after_seconds):
        # Inside the hour that repeats in autumn, cronsim can offer a time that has passed.
        if moment.timestamp() > after_seconds:
            return int(moment.timestamp()) * 1000
    return None


@functools.lru_cache(maxsize=4096)
def last_match(cron: CronRule, until: int) -> int | None:
    """Return the last match that is at or before `until`."""
    for moment in _walk(cron, until // 1000 + 1, reverse=True):
        # Around a clock change, only the walk forwards says which times match.
        match = next_match(cron, int(moment.timestamp()) * 1000 - 1)
        if match is not None and match <= until:
            while (following := next_match(cron, match)) is not None and following <= until:
                match = following
            return match
    return None


@functools.lru_cache(maxsize=4096)
def mean_gap(cron: CronRule) -> float:
    """Estimate the milliseconds from one match to the next, from the sizes of the fields."""
    fields = _walk(cron, 0)
    weekdays = {day % 7 for day in fields.weekdays if isinstance(day, int)}
    nth_weekdays = [day for day in fields.weekdays if not isinstance(day, int)]
    by_date = min(1, len(fields.days) / _DAYS_IN_MONTH)
    by_weekday = min(1, len(weekdays) / 7 + len(nth_weekdays) / _DAYS_IN_MONTH)
    both = by_date * by_weekday
    days = (both if fields.day_and else by_date + by_weekday - both) * len(fields.months) / 12
    return 86_400_000 / (days * len(fields.hours) * len(fields.minutes))


def _walk(cron: CronRule, from_seconds: int, *, reverse: bool = False) -> CronSim:
    start = datetime.fromtimestamp(from_seconds, ZoneInfo(cron.tz))
    walk = CronSim(cron.expression, start, reverse=reverse)
    walk.day_and = walk.day_and or cron.both_days
    return walk
