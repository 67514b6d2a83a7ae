"""How ids are written in Redis. lua/lib/pages.lua reads the same format.

A *token* is an id as text that sorts well and holds no reserved character. A *key* is a slot's
prefix and a token, and an account's *home key* is the one that it has on the fleet's own schedule.
A *page* is a sorted list of entries, each SEPARATOR + token + join state. The *page index* is a
sorted set that finds a page by its last key.

A join state is as of the sweep number in the page's index entry. Each later sweep moves it one
nearer to SWEPT by arithmetic alone, so a sweep never has to write a page.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

from acctsched.fleets.ids import IdType
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE

SEPARATOR = "\x01"
SWEPT = "\x02"  # an earlier sweep has called it
FIRST_SWEEP = "\x03"  # the latest sweep is its first
NEW = "\x04"  # joined after the latest sweep opened
_ESCAPE = "\x05"

# The slots of accounts' own schedules have a longer prefix, which sorts after the fleet's own.
_LONG_PREFIX = "g"
# With its header, a full page just fits one of the allocator's size classes.
PAGE_BYTES = 4080
SMALL_PAGE_BYTES = PAGE_BYTES // 3

_ESCAPES = {chr(code): f"{_ESCAPE}{code}" for code in range(6)}
_ESCAPED = re.compile("\x05([0-5])")
# A letter for the length makes integers sort by value. Others sort as text, which is order enough.
_LENGTH_LETTERS = ["", *"abcdefghijklmnopqrstuvwxyz", *[""] * 256]
_ONLY_NUMBERS = str.maketrans("", "", "".join(_LENGTH_LETTERS) + SWEPT + FIRST_SWEEP + NEW)

# A block is a slot and some of its tokens, in order.
Block = tuple[int, list[str]]


class PageIndexEntry(NamedTuple):
    last_key: str
    page_id: str
    size: int
    sweep: int
    member: str

    @classmethod
    def load(cls, member: str) -> "PageIndexEntry":
        last_key, page_id, size, sweep = member.split(SEPARATOR)
        return cls(last_key, page_id, int(size), int(sweep), member)

    @property
    def last_token(self) -> str:
        return token_of_key(self.last_key)


def implied_last_success(entry: str, shared: int | None) -> int | None:
    """Return it for a regular account that the open sweep has not reached yet."""
    return shared if entry[-1] == SWEPT else None


def slot_prefix(slot: int) -> str:
    return f"{slot:07x}" if slot < SLOTS_PER_SCHEDULE else f"{_LONG_PREFIX}{slot:011x}"


def slot_of_key(key: str) -> int:
    return int(key[1:12] if key[0] == _LONG_PREFIX else key[:7], 16)


def token_of_key(key: str) -> str:
    return key[12:] if key[0] == _LONG_PREFIX else key[7:]


def to_tokens(ids: list[Any], id_type: IdType) -> list[str]:
    if id_type is int:
        return [_LENGTH_LETTERS[len(digits)] + digits for digits in map(str, ids)]
    text = "".join(ids)
    if not any(reserved in text for reserved in _ESCAPES):
        return ids
    table = str.maketrans(_ESCAPES)
    return [each.translate(table) for each in ids]


def to_ids(entries: list[str], id_type: IdType) -> list[Any]:
    """Read tokens or entries back. One that is corrupt comes back as text, whatever the type."""
    if id_type is int:
        try:
            numbers = json.loads(f"[{','.join(entries).translate(_ONLY_NUMBERS)}]")
        except ValueError:
            numbers = []
        if len(numbers) == len(entries):
            return list(numbers)
        if len(entries) > 1:
            return [to_ids([entry], int)[0] for entry in entries]
    text = SEPARATOR.join(entries)
    tokens = without_join_states(text).split(SEPARATOR) if entries else []
    if _ESCAPE not in text:
        return tokens
    return [_ESCAPED.sub(lambda found: chr(int(found[1])), token) for token in tokens]


def without_join_states(text: str) -> str:
    return text.replace(SWEPT, "").replace(FIRST_SWEEP, "").replace(NEW, "")


def read_entries(page: str, sweeps_since: int) -> list[str]:
    """Return a page's entries, with their join states as of `sweeps_since` sweeps later."""
    if sweeps_since:
        page = page.replace(FIRST_SWEEP, SWEPT).replace(
            NEW, SWEPT if sweeps_since > 1 else FIRST_SWEEP
        )
    return page.split(SEPARATOR)[1:]


def position_after(entries: list[str], token: str) -> int:
    """Where the entries that sort after `token` begin."""
    return bisect_left(entries, token + _ESCAPE)


def text_after(page: str, token: str) -> str:
    entries = read_entries(page, 0)
    return "".join(SEPARATOR + entry for entry in entries[position_after(entries, token) :])


def find(entries: list[str], token: str) -> int | None:
    at = bisect_left(entries, token)
    return at if at < len(entries) and entries[at][:-1] == token else None


def insert(entries: list[str], tokens: list[str], join_state: str) -> list[str]:
    """Give each of these sorted tokens an entry. Returns those that had none."""
    within = bisect_left(tokens, entries[-1]) if entries else 0
    fresh, at = [], 0
    for token in tokens[:within]:
        at = bisect_left(entries, token, at)
        if entries[at][:-1] != token:
            entries.insert(at, token + join_state)
            fresh.append(token)
    if beyond := tokens[within:]:
        # They are appended as one item, which is faster, and `write_pages` only joins the items.
        entries.append((join_state + SEPARATOR).join(beyond) + join_state)
    return fresh + beyond


def write_pages(entries: list[str]) -> Iterator[tuple[str, int, str]]:
    """Cut entries into even pages. Yields each one's last token, size and text."""
    text = SEPARATOR + SEPARATOR.join(entries) if entries else ""
    start = 0
    while start < len(text):
        left = len(text) - start
        even_share = left // -(-left // PAGE_BYTES)
        end = len(text) if left <= PAGE_BYTES else text.rfind(SEPARATOR, start, start + even_share)
        page = text[start:end]
        yield page[page.rfind(SEPARATOR) + 1 : -1], page.count(SEPARATOR), page
        start = end
