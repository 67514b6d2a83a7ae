"""The exception that puts work off."""

import time
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from acctsched.core.durations import Duration, format_ms, instant_ms, seconds_or_duration_ms
from acctsched.errors import InvalidInput
from acctsched.limits.quota import AnyQuota, name_and_key

LONGEST_DELAY = 30 * 86_400_000


class Refusal(NamedTuple):
    """Why `take` has put its caller off."""

    bucket: str
    cost: float
    limit: Literal["rate", "cap", "in_flight", "hold"]


class RetryAfter(Exception):
    """Raise this to put off an account or a job's run. It is no failure.

    `delay` is seconds, a duration or a datetime. A `scope` of "quota" also holds all of the fleet's
    calls, and a Quota or its `per(key)` holds that.
    """

    #: This is set when `take` has raised it.
    refusal: Refusal | None = None
    #: Whether a take that it has passed through has stored the hold that its scope asks for.
    is_held = False

    def __init__(
        self,
        delay: Duration | float | datetime,
        scope: Literal["account", "quota"] | AnyQuota = "account",
    ) -> None:
        super().__init__(delay, scope)
        if not isinstance(scope, AnyQuota) and scope not in ("account", "quota"):
            raise InvalidInput(
                f"scope must be 'account' or 'quota', a Quota or its per(key), not {scope!r:.80}."
            )
        self.scope = scope
        self._is_instant = isinstance(delay, datetime)
        if isinstance(delay, datetime):
            self._ms = instant_ms(delay, "The delay")
        else:
            self._ms = seconds_or_duration_ms(delay, "The delay")

    def __str__(self) -> str:
        seconds = -(-self.delay // timedelta(seconds=1))
        advice = f"Try again in {format_ms(1000 * seconds)}."
        if not self.refusal:
            return advice
        name, key = name_and_key(self.refusal.bucket)
        subject = f"Quota {name!r}" if key is None else f"A key of quota {name!r}"
        limit = self.refusal.limit
        state = "is on hold" if limit == "hold" else f"is at its {limit} limit"
        return f"{subject} {state}. {advice}"

    @property
    def delay(self) -> timedelta:
        """How long to wait."""
        return timedelta(milliseconds=self.wait_ms(int(time.time() * 1000)))

    @property
    def quota_to_hold(self) -> AnyQuota | None:
        """The quota or key that its scope names, until that hold has been stored."""
        return None if self.is_held or isinstance(self.scope, str) else self.scope

    def wait_ms(self, now: int) -> int:
        """Return the wait from `now` on the scheduler's clock, which this host's may not be."""
        return max(1, min(self._ms - now if self._is_instant else self._ms, LONGEST_DELAY))


def ungrouped(error: BaseException) -> BaseException:
    """A task group wraps its errors. If all are RetryAfter, return the longest."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    inner = list(map(ungrouped, error.exceptions))
    requests = [each for each in inner if isinstance(each, RetryAfter)]
    return max(requests, key=lambda each: each.delay) if requests == inner else error
