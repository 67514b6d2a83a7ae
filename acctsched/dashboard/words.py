"""The template filters, which format figures and states for the page."""

import hashlib
import re
from collections.abc import Callable
from datetime import datetime, timedelta

from markupsafe import Markup, escape

from acctsched.core.secrets import mask_secrets
from acctsched.diagnosis.notes import other_schedules_note, refresh_all_note
from acctsched.diagnosis.quotas import place_in_words, quotas_named
from acctsched.diagnosis.wording import counted, distance, mid_sentence, span, utc

NOTHING = "\N{EN DASH}"
_COMMAND = re.compile(r"`(acctsched [^`]*)`")
_INSTANT = re.compile(r"(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC")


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


def prose(text: str) -> Markup:
    """Mark up the commands and instants in a sentence. The rest of it stays text."""
    marked = _COMMAND.sub(r"<code>\1</code>", str(escape(mask_secrets(text))))
    return Markup(_INSTANT.sub(r'<time datetime="\1T\2Z">\g<0></time>', marked))


def element_id(*parts: object) -> str:
    """An id by which an update knows a row again, whatever characters its name has."""
    return "row-" + hashlib.blake2s(ascii(parts).encode(), digest_size=8).hexdigest()


FILTERS: dict[str, Callable[..., object]] = {
    "number": "{:,}".format,
    "counted": counted,
    "duration": length,
    "element_id": element_id,
    "masked": mask_secrets,
    "mid_sentence": mid_sentence,
    "other_schedules": other_schedules_note,
    "place": place_in_words,
    "prose": prose,
    "quotas": quotas_named,
    "refresh_all": refresh_all_note,
    "relative": relative,
    "utc": utc,
}
