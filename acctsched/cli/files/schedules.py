"""Turning one cell of a schedule column into a schedule."""

import functools
import re
from collections.abc import Callable

from acctsched.cli.files.cells import listed, quoted
from acctsched.cli.files.columns import no_id_column, same_name
from acctsched.cli.files.options import Source
from acctsched.core.durations import format_ms
from acctsched.errors import AcctschedError, InvalidInput
from acctsched.fleets.schedules import MOST_SCHEDULES, Cron, GivenSchedule, Schedule

# A pair is an id and the text of its schedule. Unlike a Cron, text can be kept in a temporary file.
Pair = tuple[int | str, str]
Entry = int | str | Pair

# Databases write these for an empty cell.
NULLS = ("", "NULL", "null", "\\N")
CRON = re.compile(r"@\w+|[0-9*]\S*( \S+){4,}|.*\*.*")
# PostgreSQL writes an interval as "1 day 06:00:00". A sheet's duration comes with a comma.
INTERVAL = re.compile(
    r"(?:(\d{1,12}) days?(?:,? |$))?(?:(\d{1,12}):([0-5]\d):([0-5]\d(?:\.\d+)?))?"
)
MONTHS = re.compile(r"\d+ (mon|year)s?\b")
SETTING = re.compile(r" (tz|spread)=")
SPELLING = "Write a schedule as 15m, or as 0 8 * * * tz=Asia/Tokyo spread=2h."
NO_TABLE = "--schedule-column needs a header that names the columns, or JSON objects."


@functools.lru_cache(maxsize=MOST_SCHEDULES)
def schedule_in(cell: str) -> GivenSchedule:
    """Read a duration, or a cron expression followed by any of `tz=ZONE` and `spread=DURATION`."""
    if (text := " ".join(cell.split())) in NULLS:
        return None
    if MONTHS.match(text):
        raise InvalidInput("Months and years differ in length, so give days or a cron.")
    expression, *rest = SETTING.split(text)
    settings = dict(zip(rest[::2], rest[1::2], strict=True))
    if 2 * len(settings) < len(rest):
        raise InvalidInput("It gives tz or spread twice.")
    if CRON.fullmatch(expression):
        return Cron(expression, **settings)
    if settings:
        raise InvalidInput("Only a cron expression takes tz and spread.")
    return _period_in(text)


def _period_in(text: str) -> str:
    """Rewrite a database's interval as a duration. Other text is checked later, as a duration."""
    if not (interval := INTERVAL.fullmatch(text)):
        return text
    days, hours, minutes, seconds = (float(part or 0) for part in interval.groups())
    return format_ms(round(1000 * (((days * 24 + hours) * 60 + minutes) * 60 + seconds)))


def pair_maker(source: Source) -> Callable[[int | str, str], Pair]:
    """A function from an id and its cell to their pair. It refuses a bad schedule."""
    checked: set[str] = set()

    def pair(account_id: int | str, cell: str) -> Pair:
        if cell not in checked:
            _check(cell, source.tick, account_id)
            # The limit keeps memory bounded for a file that the fleet will refuse anyway.
            if len(checked) < MOST_SCHEDULES:
                checked.add(cell)
        return account_id, cell

    return pair


def schedule_column(names: list[str], source: Source) -> int:
    wanted = source.reading.schedule_column or ""
    if not names:
        raise AcctschedError(NO_TABLE)
    found = [name for name in names if same_name(name, wanted)]
    if not found:
        raise no_id_column(names, wanted)
    if len(found) > 1:
        raise AcctschedError(f"the schedules could be in any of {listed(found)}. Rename one.")
    source.schedule_column = found[0]
    return names.index(found[0])


def _check(cell: str, tick: int, account_id: int | str) -> None:
    try:
        if (given := schedule_in(cell)) is not None:
            Schedule.of(given, tick, "this account")
    except InvalidInput as error:
        raise AcctschedError(
            f"account {account_id!r} has the schedule {quoted(cell)}. {error} {SPELLING}"
        ) from None
