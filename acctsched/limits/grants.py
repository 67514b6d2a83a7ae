"""When a granted take may start, by this process's clock and by Redis's."""

from typing import NamedTuple

_LONGEST_SLACK_SECONDS = 0.5
_SLACK_HALF_LIFE_SECONDS = 10.0

# lua/take.lua takes a change of a grant as its buckets, its cost and two of Redis's times.
GrantRow = tuple[list[str], float, float, float]


class Grant(NamedTuple):
    """A take that has been granted."""

    buckets: list[str]
    cost: float
    #: Its block may start between these two times, by the clock's `monotonic`.
    starts: float
    expires: float
    #: The times that Redis has logged for it, in milliseconds: its booking, and its latest start.
    at: float
    latest: float
    #: The buckets in which it has a place.
    places: list[str]
    #: Whether it lasts so long that Redis should hear when its block really starts.
    reports_start: bool

    def latest_for(self, moment: float) -> float:
        """Return Redis's time for a monotonic `moment`. It is never too early."""
        # Redis's clock is read in whole milliseconds, so it may have been one further on.
        return self.latest + (moment - self.expires) * 1000 + 1

    def lasting_until(self, expires: float) -> "Grant":
        """Return the grant that replaces this one if Redis agrees to postpone it."""
        return self._replace(expires=expires, latest=self.latest_for(expires), reports_start=True)

    def undo_row(self) -> GrantRow:
        return self.buckets, self.cost, self.at, self.latest

    def redate_row(self, new_latest: float) -> GrantRow:
        return self.buckets, self.cost, self.latest, new_latest


class Slack:
    """How long a process asks its grants to last. That grows when one expires, and then fades."""

    def __init__(self) -> None:
        self._seconds, self._set_at = 0.0, 0.0

    def seconds(self, now: float) -> float:
        age = max(0, now - self._set_at)
        return float(self._seconds * 0.5 ** (age / _SLACK_HALF_LIFE_SECONDS))

    def widen(self, expired: Grant, now: float) -> float:
        """Allow twice the time that this grant would have needed, and return the new slack."""
        needed = now - expired.expires + (expired.latest - expired.at) / 1000
        seconds = min(max(self.seconds(now), 2 * needed), _LONGEST_SLACK_SECONDS)
        self._seconds, self._set_at = seconds, now
        return seconds
