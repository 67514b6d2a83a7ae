"""Counts, durations and instants in words, for the command line and the page."""

from datetime import datetime, timedelta


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(duration: timedelta) -> str:
    """A measured duration in its two largest units, such as `3m 20s`."""
    minutes, seconds = divmod(round(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    while parts and not parts[0][0]:
        del parts[0]
    return " ".join(f"{number}{unit}" for number, unit in parts[:2] if number) or "0s"


def distance(instant: datetime, now: datetime) -> str:
    return f"in {span(instant - now)}" if instant > now else f"{span(now - instant)} ago"


def moment(instant: datetime | None, now: datetime) -> str:
    if instant is None:
        return "never"
    return f"{instant:%Y-%m-%d %H:%M:%S} UTC ({distance(instant, now)})"
