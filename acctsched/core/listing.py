"""A page of a long list, read in a bounded time, with a token for the page after it."""

import base64
import json
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from acctsched.core.checks import check_count
from acctsched.core.chunks import in_chunks
from acctsched.errors import InvalidInput

MOST_ITEMS = 1000
SECONDS = 0.05
# A page may always take this many requests, so that a slow network cuts no short list.
_LEAST_REQUESTS = 8
_LOADED_AT_ONCE = 60

Item = TypeVar("Item")


@dataclass(frozen=True)
class Listing(Generic[Item]):
    """One page of a list."""

    items: list[Item]
    #: Give this as `after`, with the same filters, for the next page. It is None at the end.
    next: str | None
    #: How many items all the pages have, or None if that would take long to count.
    total: int | None
    #: Whether the search ran out of time before the page was full. `next` goes on with it.
    is_cut_short: bool = False


class Position(NamedTuple):
    """A place in a list whose parts are each in order of score, and then of member."""

    part: int = 0
    score: str = ""
    member: str = ""


START = Position()


class Stretch(NamedTuple):
    """What one request has found: the names that may be wanted, and how far it has looked."""

    candidates: list[tuple[str, Position]]
    end: Position


class Query:
    """One request for a page. Its `after` token fits only the same `scope` and `text`."""

    def __init__(self, scope: Iterable[object], text: str, after: str | None, limit: int) -> None:
        check_count(limit, "limit", least=1, most=MOST_ITEMS)
        if not isinstance(text, str):
            raise InvalidInput(f"text must be a string, not {text!r:.80}.")
        self._deadline, self._limit = time.monotonic() + SECONDS, limit
        self._scope = zlib.crc32(json.dumps([*scope, text]).encode())
        #: This is what to look for in casefolded text.
        self.needle = text.strip().casefold()
        self.is_first = after is None
        self.start = START if after is None else self._position_in(after)

    def page(
        self,
        stretches: Iterable[Stretch],
        load: Callable[[list[str]], Mapping[str, Item]],
        *,
        exact: str | None = None,
        total: int | None = None,
    ) -> Listing[Item]:
        """Fill a page from `stretches`, with the item named `exact` first.

        `load` is given names, and returns the items of those that belong in the list.
        """
        items = list(load([exact]).values()) if exact and self.is_first else []
        reached, requests = self.start, 0

        def has_time() -> bool:
            return requests < _LEAST_REQUESTS or time.monotonic() < self._deadline

        def ending_here(*, is_cut_short: bool) -> Listing[Item]:
            is_cut_short = is_cut_short and len(items) < self._limit
            return Listing(items, self._token_of(reached), total, is_cut_short)

        for candidates, end in stretches:
            requests += 1
            for some in in_chunks(candidates, _LOADED_AT_ONCE):
                loaded = load([name for name, _ in some if name != exact])
                requests += 1
                for name, position in some:
                    if name in loaded:
                        if len(items) == self._limit:
                            return ending_here(is_cut_short=False)
                        items.append(loaded[name])
                    reached = position
                if not has_time():
                    return ending_here(is_cut_short=True)
            reached = end
            if not has_time():
                return ending_here(is_cut_short=True)
        return Listing(items, None, len(items) if self.is_first else total)

    def _token_of(self, position: Position) -> str:
        data = json.dumps(position, separators=(",", ":")).encode()
        check = zlib.crc32(data, self._scope).to_bytes(4)
        return base64.urlsafe_b64encode(data + check).decode().rstrip("=")

    def _position_in(self, token: Any) -> Position:
        try:
            position = Position(*json.loads(base64.urlsafe_b64decode(token + "==")[:-4]))
            if tuple(map(type, position)) == (int, str, str) and self._token_of(position) == token:
                return position
        except (TypeError, ValueError, RecursionError):
            pass
        raise out_of_date()


def out_of_date() -> InvalidInput:
    return InvalidInput(
        "That place in the list is damaged, out of date, or from a list with other filters."
        " Start again from the first page."
    )
