"""Figures and states as the page words them."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from acctsched.core.secrets import mask_secrets

NOTHING = "\N{EN DASH}"
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
_WAITS = {
    "pause": "The fleet is paused.",
    "copy": "Work waits while the fleet is copied to its new period or placement.",
    "retry_after": "Work waits because the provider asked to retry later.",
    "breaker": "The breaker is holding calls back, because most were failing.",
    "quota": "Work waits for its quota.",
    "worker": "Work waits for a worker.",
    "backlog": "Workers are busy with a backlog.",
}


def count(number: int) -> str:
    return f"{number:,}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(figure: float | None) -> str:
    return NOTHING if figure is None else f"{figure:g}%"


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second:.2g}/s"


def length(duration: timedelta | None) -> str:
    """A duration in its two largest units."""
    if duration is None:
        return NOTHING
    seconds = abs(duration.total_seconds())
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    rest, parts = int(seconds), list[str]()
    for unit, size in _UNITS:
        whole, rest = divmod(rest, size)
        if whole or parts:
            parts.append(f"{whole}{unit}" if whole else "")
    return " ".join(parts[:2]).strip() or "0s"


def relative(moment: datetime, now: datetime) -> str:
    if abs(moment - now) < timedelta(seconds=1):
        return "now"
    return f"in {length(moment - now)}" if moment > now else f"{length(now - moment)} ago"


def utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def tone(fresh: float | None) -> str:
    if fresh is None:
        return "idle"
    return "good" if fresh >= 0.99 else "warn" if fresh >= 0.95 else "bad"


FILTERS: dict[str, Callable[..., str]] = {
    "number": count,
    "counted": counted,
    "duration": length,
    "masked": mask_secrets,
    "percent": percent,
    "relative": relative,
    "tone": tone,
    "utc": utc,
    "wait": lambda reason: _WAITS[reason],
}
