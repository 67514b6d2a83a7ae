"""Celery's crontab as a cron expression. Its day fields must then be joined with `both_days`."""

from itertools import groupby
from typing import Any

_MINUTES, _HOURS, _DAYS = range(60), range(24), range(1, 32)
_MONTHS, _WEEKDAYS = range(1, 13), range(7)


def expression_of(crontab: Any) -> str:
    # From the expanded sets, because Celery reads ranges that wrap, names and lists its own way.
    return " ".join(
        [
            _time_field(crontab.minute, _MINUTES, crontab._orig_minute),
            _time_field(crontab.hour, _HOURS, crontab._orig_hour),
            _date_field(crontab.day_of_month, _DAYS),
            _date_field(crontab.month_of_year, _MONTHS),
            _date_field(crontab.day_of_week, _WEEKDAYS),
        ]
    )


def _time_field(values: set[int], every: range, written: object) -> str:
    """A leading `*` decides what happens when the clocks change, so it stays as it was."""
    if not str(written).startswith("*"):
        return _listed(values)
    step = next(n for n in range(1, len(every) + 1) if values.issuperset(every[::n]))
    star, rest = "*" if step == 1 else f"*/{step}", values.difference(every[::step])
    return f"{star},{_listed(rest)}" if rest else star


def _date_field(values: set[int], every: range) -> str:
    return "*" if values.issuperset(every) else _listed(values)


def _listed(values: set[int]) -> str:
    parts = []
    for _, numbered in groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0]):
        run = [str(value) for _, value in numbered]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(parts)
