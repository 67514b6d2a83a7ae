"""What the limiter must decide, worked out from a plain list of takes. Times are milliseconds."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

# Of a window's margin, at least this much is left for a request's way to its provider.
NETWORK = 9
# Times are rounded to the millisecond on their way through Redis.
ROUNDING = 2


class Bucket(NamedTuple):
    name: str
    key: str | None = None


@dataclass
class Taken:
    cost: float
    #: It was granted for the first instant, and made at the second.
    due: float
    made: float
    #: The rate in force at its grant, and how many overrides there had been.
    rate: int | None
    overrides: int
    is_given_back: bool = False


class PlainList:
    """`declared` has each quota's {limit: most}, and `windows` its {limit: length}."""

    def __init__(self, declared, windows):
        self._declared, self.windows = declared, windows
        self.takes, self.places = defaultdict(list), defaultdict(int)
        self.holds, self._overrides, self._changes = defaultdict(int), defaultdict(dict), 0

    def limits(self, bucket):
        of_quota = self._overrides[Bucket(bucket.name)]
        return self._declared[bucket.name] | of_quota | self._overrides[bucket]

    def override(self, bucket, limits):
        self._overrides[bucket] = self._overrides[bucket] | limits if limits else {}
        self._changes += 1

    def never_fits(self, bucket, cost):
        return any(cost > self.limits(bucket)[limit] for limit in self.windows[bucket.name])

    def has_place(self, bucket):
        return self.places[bucket] < self.limits(bucket).get("in_flight", float("inf"))

    def add(self, bucket, cost, due, made):
        """Note a take, which fails if it is over any limit."""
        limits, earlier = self.limits(bucket), self._made(bucket)
        assert made >= self._hold_ends(bucket), f"{bucket} is on hold"
        assert self.has_place(bucket), f"{bucket} has no place"
        if earlier and earlier[-1].rate and earlier[-1].overrides == self._changes:
            last = earlier[-1]
            gap = last.cost * self.windows[bucket.name]["rate"] / last.rate
            assert due >= last.due + gap - self._margin(bucket, "rate") / 2, f"{bucket} bursts"
        taken = Taken(cost, due, made, limits.get("rate"), self._changes)
        self.takes[bucket].append(taken)
        self.places[bucket] += 1
        for limit, window in self.windows[bucket.name].items():
            used = _fullest_window_with(taken, [*earlier, taken], window + NETWORK)
            assert used <= limits[limit], f"{bucket} is over its {limit}"
        return taken

    def has_clear_room(self, bucket, cost, now):
        """Whether the documented margin, spacing and coarseness of the log leave no doubt."""
        takes, limits = self.takes[bucket], self.limits(bucket)
        if not self.has_place(bucket) or now < self._hold_ends(bucket):
            return False
        if takes and "rate" in limits:
            window = self.windows[bucket.name]["rate"] + self._margin(bucket, "rate")
            if now < takes[-1].due + takes[-1].cost * window / takes[-1].rate + ROUNDING:
                return False
        return all(
            self._still_counted(bucket, limit, now) + cost <= limits[limit]
            for limit in self.windows[bucket.name]
        )

    def _still_counted(self, bucket, limit, now):
        window = self.windows[bucket.name][limit]
        since = now - window - self._margin(bucket, limit) - window / 200 - ROUNDING
        used, dated = 0, 0
        for each in self.takes[bucket]:
            # A log is in order, so a take counts for as long as a permit that was booked before it.
            dated = max(dated, each.due)
            used += each.cost * (dated > since and not each.is_given_back)
        return used

    def _made(self, bucket):
        return [each for each in self.takes[bucket] if not each.is_given_back]

    def _hold_ends(self, bucket):
        return max(self.holds[bucket], self.holds[Bucket(bucket.name)])

    def _margin(self, bucket, limit):
        margin = max(25, self.windows[bucket.name][limit] / 200)
        return min(margin, 1000) if limit == "cap" else margin


def _fullest_window_with(taken, takes, length):
    starts = (each.made for each in takes if taken.made - length < each.made <= taken.made)
    return max(
        sum(each.cost for each in takes if start <= each.made < start + length) for start in starts
    )
