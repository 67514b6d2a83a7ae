"""Goes through collections a stretch at a time, from any position, for a listing.

A listing may be made of several walks. `part` is a walk's number among them.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

from acctsched.core.chunks import in_chunks
from acctsched.core.listing import Position, Stretch
from acctsched.storage.connection import Connection

AT_ONCE = 1000
# A collection of up to this many can be read whole and sorted, for each page.
FEW = 5000
_END = "end"

# This is given members, and returns a name for each one that may be wanted, or else None.
Sieve = Callable[[list[str]], Iterable[str | None]]


def walk_sorted_set(
    store: Connection,
    redis_key: str,
    part: int,
    start: Position,
    sieve: Sieve,
    scores: tuple[str, str] = ("-inf", "+inf"),
) -> Iterator[Stretch]:
    """Walk a sorted set from the lowest to the highest of `scores`. "(" leaves the highest out."""
    if start.part > part:
        return
    at = start if start.part == part else Position(part, scores[0], "")
    while found := store.run(
        "storage/read_entries",
        set=redis_key,
        score=at.score,
        member=at.member,
        up_to=scores[1],
        count=AT_ONCE,
    ):
        members, at = found[::2], Position(part, str(found[-1]), found[-2])
        rows = zip(sieve(members), found[1::2], members, strict=True)
        yield Stretch([(name, Position(part, str(s), m)) for name, s, m in rows if name], at)
        if len(members) < AT_ONCE:
            return


def scan_sorted_set(
    store: Connection, redis_key: str, part: int, start: Position, sieve: Sieve
) -> Iterator[Stretch]:
    """Go in the order of Redis's own scan, which a change of a member's score does not alter.

    A position's score has the cursors before and after its stretch.
    """
    if start.part > part:
        return
    at = start if start.part == part else Position(part, "0 ", "")
    while at.score != _END:
        cursor = at.score.partition(" ")[0]
        following, found = store.client.zscan(redis_key, int(cursor), count=AT_ONCE)
        cursors = f"{cursor} {following}"
        # If the stretch now ends elsewhere, some members come twice rather than never.
        after = at.member if at.score == cursors else ""
        members = sorted(str(member) for member, _ in found if str(member) > after)
        rows = zip(sieve(members) if members else (), members, strict=True)
        at = Position(part, f"{following} " if following else _END, "")
        yield Stretch([(name, Position(part, cursors, m)) for name, m in rows if name], at)


def walk_names(names: Iterable[str], part: int, start: Position, sieve: Sieve) -> Iterator[Stretch]:
    """Walk names in the order, and with the positions, of a sorted set with scores of zero."""
    if start.part > part:
        return
    ordered = sorted(names)
    first = bisect_right(ordered, start.member) if start.part == part else 0
    for members in in_chunks(ordered[first:], AT_ONCE):
        rows = zip(sieve(members), members, strict=True)
        yield Stretch(
            [(name, Position(part, "0", member)) for name, member in rows if name],
            Position(part, "0", members[-1]),
        )
