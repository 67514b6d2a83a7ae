"""The template filters, which format figures and states for the page."""

from collections.abc import Callable
from datetime import datetime, timedelta

from acctsched.core.secrets import mask_secrets
from acctsched.diagnosis.notes import FLEET_WAITS, other_schedules_note, refresh_all_note
from acctsched.diagnosis.quotas import place_in_words, quotas_named, turn_in_words, waitlist_note
from acctsched.diagnosis.wording import counted, distance, mid_sentence, span, utc

NOTHING = "\N{EN DASH}"


def percent(figure: float | None) -> str:
    """A figure from 0 to 100 as a percentage, or a dash for None."""
    return NOTHING if figure is None else f"{figure:g}%"


def rate(per_second: float) -> str:
    """A rate as a whole number, or to two significant digits below 10 a second."""
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second:.2g}/s"


def length(duration: timedelta | None) -> str:
    """Like `span`, but rounded down, and in milliseconds when it is under a second."""
    if duration is None:
        return NOTHING
    seconds = abs(duration.total_seconds())
    return f"{seconds * 1000:.0f}ms" if 0 < seconds < 1 else span(timedelta(seconds=int(seconds)))


def relative(instant: datetime, now: datetime) -> str:
    """Like `distance`, but "now" for an instant that is less than a second away."""
    return "now" if abs(instant - now) < timedelta(seconds=1) else distance(instant, now, length)


def tone(fresh: float | None) -> str:
    """The CSS class that colours a fleet with this share of fresh accounts."""
    if fresh is None:
        return "idle"
    return "good" if fresh >= 0.99 else "warn" if fresh >= 0.95 else "bad"


FILTERS: dict[str, Callable[..., str | None]] = {
    "number": "{:,}".format,
    "counted": counted,
    "duration": length,
    "masked": mask_secrets,
    "mid_sentence": mid_sentence,
    "other_schedules": other_schedules_note,
    "percent": percent,
    "place": place_in_words,
    "quotas": quotas_named,
    "refresh_all": refresh_all_note,
    "relative": relative,
    "tone": tone,
    "turn": turn_in_words,
    "utc": utc,
    "wait": lambda reason: FLEET_WAITS[reason],
    "waitlist": waitlist_note,
}
