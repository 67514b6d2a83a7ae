"""Converts Celery's schedule objects to equal timings, or says why there is none."""

from datetime import UTC, datetime, timedelta, tzinfo
from itertools import groupby
from typing import Any

from celery.schedules import crontab, schedule, solar

from acctsched.cli.importing.redbeat import Rrule
from acctsched.core.durations import duration_ms, format_duration, instant_ms
from acctsched.errors import InvalidInput
from acctsched.jobs.timing import Timing

NO_SOLAR = "A solar schedule has no equal as cron or an interval."

_DAY = timedelta(days=1)
# Celery rounds a relative interval's end down to the largest of these units that fits in it.
_UNITS = {"days": _DAY, "hours": timedelta(hours=1), "minutes": timedelta(minutes=1)}
_MINUTES, _HOURS, _DAYS = range(60), range(24), range(1, 32)
_MONTHS, _WEEKDAYS = range(1, 13), range(7)


def timing_of(when: Any, *, zone: tzinfo, last_run: datetime | None, now: datetime) -> Timing:
    if isinstance(when, solar):
        raise InvalidInput(NO_SOLAR)
    if isinstance(when, Rrule) or type(when).__name__ == "rrule":
        raise InvalidInput("An rrule has no general equal as cron or an interval.")
    # Subclasses are refused, because they can override when they are due.
    if type(when) not in (crontab, schedule):
        raise InvalidInput(f"Its schedule is a custom class, {type(when).__name__}.")
    if when.nowfun is not None:
        raise InvalidInput("Its schedule has a clock of its own (nowfun).")
    zone = vars(when).get("tz", zone)
    if type(when) is crontab:
        return Timing.cron_of(expression_of(when), _name_of(zone), both_days=True)
    every = duration_ms(when.run_every, "The interval")
    if _is_rounded(when):
        return _relative(when.run_every, (last_run or now).astimezone(zone))
    first = None if last_run is None else instant_ms(last_run, "Its last run") + every
    return Timing.interval_of(every, first)


def is_on_boundary(when: Any, start: datetime | None, zone: tzinfo) -> bool:
    """Whether an interval may count from `start`. A relative one needs a whole unit of its zone."""
    if not _is_rounded(when):
        return True
    if start is None:
        return False
    local = start.astimezone(vars(when).get("tz", zone))
    _, unit = _unit_of(when.run_every)
    return not (local - _midnight_of(local)) % unit


def _is_rounded(when: Any) -> bool:
    return bool(when.relative and when.run_every >= _UNITS["minutes"])


def _unit_of(every: timedelta) -> tuple[str, timedelta]:
    return next((name, unit) for name, unit in _UNITS.items() if every >= unit)


def _midnight_of(local: datetime) -> datetime:
    return local.replace(hour=0, minute=0, second=0, microsecond=0)


def _relative(every: timedelta, start: datetime) -> Timing:
    units, unit = _unit_of(every)
    if every % unit:
        raise InvalidInput(
            f"Celery rounds a relative interval of {format_duration(every)} down to whole {units},"
            " so it does not run as written. Add it with the interval that you mean."
        )
    if every == _DAY:
        return Timing.cron_of("0 0 * * *", _name_of(start.tzinfo))
    midnight = _midnight_of(start)
    if unit == _DAY:
        return _whole_days(every, midnight + every)
    first = (start - (start - midnight) % unit).replace(fold=start.fold).astimezone(UTC) + every
    return Timing.interval_of(duration_ms(every), instant_ms(first, "Its next run"))


def _whole_days(every: timedelta, first: datetime) -> Timing:
    if first.astimezone(UTC).astimezone(first.tzinfo).hour:
        raise InvalidInput(
            "Daylight saving skips the midnight of its next run, and the job would keep the later"
            " hour for good. Import it after that run, or on another day."
        )
    has_daylight_saving = len({(first + n * _DAY).utcoffset() for n in range(366)}) > 1
    zone = _name_of(first.tzinfo) if has_daylight_saving else None
    return Timing.interval_of(duration_ms(every), instant_ms(first, "Its next run"), zone)


def _name_of(zone: tzinfo | None) -> str:
    # A zone's name is `key` in zoneinfo and `zone` in pytz.
    name = "UTC" if zone is UTC else getattr(zone, "key", None) or getattr(zone, "zone", None)
    if not name:
        raise InvalidInput("The app's time zone has no IANA name. Give one with --tz.")
    return str(name)


def expression_of(when: Any) -> str:
    """A Celery crontab as a cron expression, which means the same only with `both_days`."""
    # The expanded sets are used, as Celery reads names, lists and wrapping ranges unlike cron.
    return " ".join(
        [
            _time_field(when.minute, _MINUTES, when._orig_minute),
            _time_field(when.hour, _HOURS, when._orig_hour),
            _date_field(when.day_of_month, _DAYS),
            _date_field(when.month_of_year, _MONTHS),
            _date_field(when.day_of_week, _WEEKDAYS),
        ]
    )


def _time_field(values: set[int], every: range, written: object) -> str:
    """The minute or hour field. It keeps a leading `*`, which matters when the clocks change."""
    if not str(written).startswith("*"):
        return _listed(values)
    step = next(n for n in range(1, len(every) + 1) if values.issuperset(every[::n]))
    star, rest = "*" if step == 1 else f"*/{step}", values.difference(every[::step])
    return f"{star},{_listed(rest)}" if rest else star


def _date_field(values: set[int], every: range) -> str:
    return "*" if values.issuperset(every) else _listed(values)


def _listed(values: set[int]) -> str:
    """Write numbers as a cron list, with a range for three or more in a row."""
    parts = []
    for _, numbered in groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0]):
        run = [str(value) for _, value in numbered]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(parts)
