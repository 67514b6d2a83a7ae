"""Who is calling `take`: a fleet's call, a job's run or other code. They wait in different ways."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from acctsched.limits.quota import AnyQuota, Quota


class Standing(NamedTuple):
    """What lua/take.lua knows of the caller of one take."""

    #: A "new" caller goes behind all who wait, and a "returning" run ahead of them. One that is
    #: "underway" has used these buckets or had its wait for them, so it waits only among waiters.
    kind: Literal["new", "returning", "underway"] = "new"
    #: The start of the Redis keys of a fleet, which has a waitlist for those that are put off.
    namespace: str | None = None
    #: How many of a fleet's calls in this process may wait for keys, if other accounts could run.
    spare_places: int | None = None
    #: A job's run gets a reservation under this name when it is put off.
    run_id: str | None = None


_OUTSIDER = Standing()


@dataclass(eq=False, slots=True)
class Taker:
    """One call or run, through all of its takes."""

    #: Its standing for a bucket that it has not used.
    standing: Standing = _OUTSIDER
    #: The waitlists that it need not join, as it comes from one. Those from a quota's own still
    #: join a key's, but not the reverse, or an account could go back and forth for ever.
    passes: Literal["none", "quotas", "all"] = "none"
    #: The ids that its batch has among each bucket's waiters, if it comes from the waitlist.
    waiters: dict[str, list[str]] = field(default_factory=dict)
    #: The buckets that its fleet has taken from for it.
    fleet_buckets: Collection[str] = ()
    #: A take runs on the call's own place in those, unless another of its takes does. Only the
    #: thread of requests.py uses this.
    lent: set[str] = field(default_factory=set)
    #: The buckets in which it has been granted a take.
    used: set[str] = field(default_factory=set)
    #: The buckets in which its takes have a place now.
    places: list[str] = field(default_factory=list)

    def standing_for(self, quotas: Iterable[AnyQuota]) -> Standing:
        if (self.used or self.passes != "none") and all(map(self._is_underway_in, quotas)):
            return Standing("underway", self.standing.namespace, None, self.standing.run_id)
        return self.standing

    def is_out_of_order(self, quotas: Iterable[AnyQuota]) -> bool:
        """Whether it wants a place in a bucket that sorts before one in which it has a place.

        In a deadlock that is true of some callers, and never of all.
        """
        last = max(self.places, default="")
        return any(each.quota.in_flight and each.bucket < last for each in quotas)

    def has_had_turn_in(self, bucket: str) -> bool:
        """Whether, on being put off for this bucket, it is to go behind those that wait for it."""
        return bucket in self.used or (self.passes == "all" and bool(self.used))

    def _is_underway_in(self, each: AnyQuota) -> bool:
        passes = self.passes == "all" or (self.passes == "quotas" and isinstance(each, Quota))
        return passes or each.bucket in self.used


#: Handlers are called too often to set a value for each call, so this has a way to find it.
find_taker: ContextVar[Callable[[], Taker | None] | None] = ContextVar(
    "acctsched_taker", default=None
)


@contextlib.contextmanager
def finding_taker(find: Callable[[], Taker | None]) -> Iterator[None]:
    outer = find_taker.set(find)
    try:
        yield
    finally:
        find_taker.reset(outer)
