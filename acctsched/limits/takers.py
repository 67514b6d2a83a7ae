"""Who is calling `take`: a fleet's call, a job's run or other code. They wait in different ways."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Standing(NamedTuple):
    """What lua/take.lua knows of a caller."""

    #: A "new" caller has been granted nothing, so putting it off loses no work. A "returning" run
    #: has had its wait. A call or run is "underway" after a grant, or if it is from the waitlist.
    kind: Literal["new", "returning", "underway"]
    #: The start of the Redis keys of a fleet, which has a waitlist for those that are put off.
    namespace: str | None = None
    #: How many of a fleet's places may wait for keys, if other accounts could use them.
    spare_places: int | None = None
    #: A job's run gets a reservation under this name when it is put off.
    run_id: str | None = None


_OTHER = Standing("new")


@dataclass(eq=False, slots=True)
class Taker:
    """One call or run, through all of its takes."""

    standing: Standing = _OTHER
    #: The ids that its batch has among each bucket's waiters, if it comes from the waitlist.
    waiters: dict[str, list[str]] = field(default_factory=dict)
    #: The buckets that its fleet has taken from for it.
    fleet_buckets: Collection[str] = ()
    #: A take runs on the call's own place in those, unless another of its takes does. Only the
    #: thread of requests.py uses this.
    lent: set[str] = field(default_factory=set)
    has_taken: bool = False

    def note_grant(self) -> None:
        self.has_taken = True
        if self.standing.kind != "underway":
            self.standing = Standing(
                "underway", self.standing.namespace, None, self.standing.run_id
            )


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
