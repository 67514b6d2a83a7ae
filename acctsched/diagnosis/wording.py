"""Counts, durations and instants in words, for the command line and the page."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

# These are the reasons that are stored if an operator gives none.
PARKED, PAUSED = "Parked by an operator.", "Paused by an operator."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def first_few(names: Sequence[str], most: int) -> str:
    """Such as `a, b and 3 more`."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def mid_sentence(words: str) -> str:
    """A schedule's words with a small first letter. Its days and zone keep their capitals."""
    return words[:1].lower() + words[1:]


def sentence(words: str) -> str:
    """End a user's own words with a full stop, so that they do not run into the next sentence."""
    words = words.strip()
    return words if words.endswith((".", "!", "?")) else f"{words or 'No reason was given'}."


def span(duration: timedelta) -> str:
    """A measured duration in its two largest units, such as `3m 20s`."""
    minutes, seconds = divmod(round(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    while parts and not parts[0][0]:
        del parts[0]
    return " ".join(f"{number}{unit}" for number, unit in parts[:2] if number) or "0s"


def distance(instant: datetime, now: datetime, spell: Callable[[timedelta], str] = span) -> str:
    return f"in {spell(instant - now)}" if instant > now else f"{spell(now - instant)} ago"


def utc(instant: datetime) -> str:
    return f"{instant.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def moment(instant: datetime | None, now: datetime) -> str:
    if instant is None:
        return "never"
    return f"{utc(instant)} ({distance(instant, now)})"
