"""Durations and instants. Below the public API both are whole milliseconds."""

import re
from datetime import UTC, datetime, timedelta
from typing import overload

from acctsched.errors import InvalidInput

Duration = timedelta | str

_MILLISECOND = timedelta(milliseconds=1)
_EPOCH = datetime.fromtimestamp(0, UTC)
_LONGEST = timedelta(days=36_500)
_UNITS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(ms|[smhdw]) ?")


def parse_duration(value: Duration, what: str = "A duration") -> timedelta:
    """Read a timedelta, or text such as "90s" or "1h30m"."""
    if isinstance(value, timedelta):
        length = value / _MILLISECOND
    elif isinstance(value, str) and value.strip() and not _PART.sub("", value.strip()):
        length = sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(value))
    else:
        form = (
            "a number with a unit" if isinstance(value, str) else "a timedelta or text with a unit"
        )
        raise InvalidInput(
            f'{what} must be {form}, such as "90s", "15m", "6h" or "1d", not {value!r}.'
        )
    if not 0 <= length <= _LONGEST / _MILLISECOND:
        raise InvalidInput(f"{what} must be between zero and 100 years, not {value!r}.")
    return round(length) * _MILLISECOND


def duration_ms(value: Duration, what: str = "A duration") -> int:
    return parse_duration(value, what) // _MILLISECOND


def seconds_or_duration_ms(value: Duration | float, what: str) -> int:
    """Like `duration_ms`, but a bare number is taken as seconds."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
        value = f"{value:f}s"
    elif isinstance(value, str) and value.strip().replace(".", "", 1).isdigit():
        value = f"{value.strip()}s"
    return duration_ms(value, what)  # type: ignore[arg-type]  # what is left is refused there


def format_duration(length: timedelta) -> str:
    return format_ms(length // _MILLISECOND)


def format_ms(length: int) -> str:
    parts = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, length = divmod(length, _UNITS[unit])
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def instant_ms(moment: datetime, what: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidInput(
            f"{what} must be an aware datetime, such as datetime(2027, 2, 1, tzinfo=UTC);"
            f" {moment!r} is naive or not a datetime."
        )
    # The instant is rounded up, so that nothing planned for it runs early.
    return -((_EPOCH - moment) // _MILLISECOND)


@overload
def to_datetime(instant: int) -> datetime: ...
@overload
def to_datetime(instant: int | None) -> datetime | None: ...
def to_datetime(instant: int | None) -> datetime | None:
    return None if instant is None else _EPOCH + instant * _MILLISECOND


def whole_steps(period: Duration, tick: int, what: str) -> int:
    length = duration_ms(period, what)
    steps, rest = divmod(length, tick)
    if rest or not steps:
        raise InvalidInput(
            f"{what} is {format_ms(length)}, which is not a whole number of {format_ms(tick)} steps"
            f' above zero. Use "{format_ms((steps + 1) * tick)}", or change acctsched_tick.'
        )
    return steps
