"""Who is calling `take`: a fleet's call, a job's run or other code. They wait in different ways."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Standing(NamedTuple):
    """What lua/take.lua knows of a caller."""

    #: An "account" has been granted nothing yet, so putting it off loses no work. A call is
    #: "underway" after that, or if it has had its wait already.
    kind: Literal["account", "underway", "job", "job_again", "other"]
    #: The start of the Redis keys of a fleet, which has a waitlist for those that are put off.
    namespace: str | None = None
    #: How many of a fleet's places may wait for keys, if other accounts could use them.
    spare_places: int | None = None


_OTHER = Standing("other")


@dataclass(eq=False, slots=True)
class Taker:
    """One call or run, through all of its takes."""

    standing: Standing = _OTHER
    #: If it was put off before, this is its place among the waiters.
    since: int | None = None
    #: The tickets that its batch has for each bucket, as it comes from the waitlist.
    tickets: dict[str, list[str]] = field(default_factory=dict)
    #: The buckets that its fleet has taken from for it.
    fleet_buckets: Collection[str] = ()
    #: A take runs on the call's own place in those, unless another of its takes does.
    lent: set[str] = field(default_factory=set)
    has_taken: bool = False

    def note_grant(self) -> None:
        self.has_taken = True
        if self.standing.kind == "account":
            self.standing = Standing("underway", self.standing.namespace)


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
