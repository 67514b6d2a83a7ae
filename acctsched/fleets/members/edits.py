"""Adds, removes and resets accounts. Pages are merged here, and swapped in if none changed."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from acctsched.core.chunks import in_chunks
from acctsched.fleets.ids import AccountId
from acctsched.fleets.members import pages
from acctsched.fleets.members.backlog import Backlog
from acctsched.fleets.members.pages import Block, PageIndexEntry
from acctsched.fleets.members.schedule_numbers import ScheduleNumbers
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE
from acctsched.fleets.stored import StoredFleet
from acctsched.storage.connection import by_name

# One swap takes about this many pages, which keeps it within a few milliseconds.
_MOST_PAGES = 128
_MOST_INDEX_ENTRIES = 300
_MOST_TOKENS = 20_000
# Redis looks up each token that is removed or synced. This many cost it as much as a page.
_LOOKUPS_PER_PAGE = 30
# The directory of schedules makes each token dearer, and most so one that joins it.
_PER_PAGE_WITH_DIRECTORY, _PER_PAGE_INTO_DIRECTORY = 12, 4
_DECODED_AT_ONCE = 1000

# This maps a page's id to its text, or to None if the page has gone since the index was read.
Texts = Mapping[str, str | None]


@dataclass(frozen=True)
class Edit:
    """What to do with some tokens."""

    kind: Literal["add", "remove", "reset"]
    #: The join state of those that are added.
    join_state: str = pages.NEW
    dry_run: bool = False
    #: The holder of the sync that this edit is part of.
    sync: str | None = None


class SlotEdit:
    """One slot's part of a swap: `locate`, read the `touched` pages, then change them."""

    def __init__(self, slot: int, sweep: int) -> None:
        self.slot, self.sweep = slot, sweep
        self.prefix = pages.slot_prefix(slot)
        # The pages to read, in order, each with the tokens that belong in it.
        self.touched: list[tuple[PageIndexEntry | None, list[str]]] = []
        # The ids of those of them that come straight before the next one.
        self._before_neighbour: set[str] = set()
        #: The tokens that those pages reach, and so that this edit deals with.
        self.covered: list[str] = []
        self.growth = 0
        self.old: list[PageIndexEntry] = []
        self.new: list[tuple[str, int, str]] = []
        self.changed: list[str] = []
        # This counts, for each join state, how many more accounts have it after the edit.
        self.join_states: dict[str, int] = defaultdict(int)

    def locate(
        self, tokens: list[str], index: list[str], *, ends_slot: bool, most: int, joining: bool
    ) -> None:
        """Assign tokens to about `most` of these consecutive pages, as far as the pages reach.

        With `joining`, the page after each comes too, so that a page that ends up small can be
        merged into it.
        """
        if len(index) <= 1 and ends_slot:
            only = PageIndexEntry.load(index[0]) if index else None
            self.touched, self.covered = [(only, tokens)], tokens
            return
        final, start = len(index) - 1, 0
        shares: dict[int, tuple[PageIndexEntry, list[str]]] = {}
        while start < len(tokens) and len(shares) < most:
            at = bisect_left(index, self.prefix + tokens[start], 0, final)
            if at == final and not ends_slot:
                break
            indexed = shares[at][0] if at in shares else PageIndexEntry.load(index[at])
            end = len(tokens) if at == final else bisect_right(tokens, indexed.last_token, start)
            shares[at], start = (indexed, tokens[start:end]), end
            if joining and at < final:
                shares[at + 1] = PageIndexEntry.load(index[at + 1]), []
        self.touched, self.covered = list(shares.values()), tokens[:start]
        self._before_neighbour = {shares[at][0].page_id for at in shares if at + 1 in shares}

    def add(self, texts: Texts, join_state: str) -> None:
        # Neighbours that both grow are cut anew together, or each full page would become two.
        carried: list[str] = []
        for indexed, tokens in self.touched:
            entries = self._entries(indexed, texts)
            if fresh := pages.insert(entries, tokens, join_state):
                self.changed += fresh
                self._discard(indexed)
                carried.append(pages.SEPARATOR.join(entries))
            if not (fresh and indexed and indexed.page_id in self._before_neighbour):
                self._write(carried)
                carried = []
        self.join_states[join_state] = len(self.changed)

    def remove(self, texts: Texts) -> None:
        carried: list[str] = []
        for position, (indexed, tokens) in enumerate(self.touched, 1):
            entries = self._entries(indexed, texts)
            # A page that has gone is listed too, so that the swap finds the conflict.
            if not (indexed and (self._take_out(entries, tokens) or carried or not entries)):
                continue
            self._discard(indexed)
            carried += entries
            has_neighbour = tokens and indexed.page_id in self._before_neighbour
            if not (has_neighbour and (self.touched[position][1] or _is_small(carried))):
                self._write(carried)
                carried = []

    def reset(self, texts: Texts) -> None:
        for indexed, tokens in self.touched:
            entries, before = self._entries(indexed, texts), len(self.changed)
            for token in tokens:
                if (at := pages.find(entries, token)) is not None:
                    self.join_states[entries[at][-1]] -= 1
                    self.join_states[pages.NEW] += 1
                    self.changed.append(token)
                    entries[at] = token + pages.NEW
            if len(self.changed) > before or not entries:
                self._discard(indexed)
                self._write(entries)

    def _discard(self, indexed: PageIndexEntry | None) -> None:
        if indexed:
            self.old.append(indexed)
            self.growth -= indexed.size

    def _write(self, entries: list[str]) -> None:
        for page in pages.write_pages(entries):
            self.new.append(page)
            self.growth += page[1]

    def _entries(self, indexed: PageIndexEntry | None, texts: Texts) -> list[str]:
        if not indexed:
            return []
        return pages.read_entries(texts[indexed.page_id] or "", self.sweep - indexed.sweep)

    def _take_out(self, entries: list[str], tokens: list[str]) -> bool:
        before = len(entries)
        for token in tokens:
            if (at := pages.find(entries, token)) is not None:
                self.join_states[entries.pop(at)[-1]] -= 1
                self.changed.append(token)
        return len(entries) < before


def _is_small(entries: list[str]) -> bool:
    return sum(map(len, entries)) + len(entries) < pages.SMALL_PAGE_BYTES


def edit_members(
    fleet: StoredFleet,
    backlog: Backlog,
    edit: Edit,
    numbers: ScheduleNumbers,
    elsewhere: Callable[[int, list[str]], None] = lambda *_: None,
) -> Iterator[tuple[int, int]]:
    """Apply the backlog. For each swap, yield how many ids it covered and changed.

    `elsewhere` is given a slot and those of its tokens that may be members on another schedule.
    """
    is_adding = edit.kind == "add"
    if not fleet.is_saved:
        yield from ((len(tokens), len(tokens) if is_adding else 0) for _, tokens in backlog.rest())
        return
    budget, may_be_elsewhere = _MOST_PAGES, fleet.has_schedules and not is_adding
    while waiting := backlog.peek(tokens=_MOST_TOKENS, slots=_MOST_PAGES):
        shares = _shares(fleet, waiting, budget, edit)
        if "syncer" in fleet.fields and not (edit.sync or edit.dry_run or edit.kind == "reset"):
            _note_touched(fleet, shares)
        edits = plan_edits(fleet, shares, budget, edit)
        reply = _swap(fleet, edits, edit, numbers)
        if refused := set(reply.get("touched") or reply.get("elsewhere") or ()):
            for each in edits if "elsewhere" in reply else ():
                elsewhere(each.slot, [token for token in each.changed if token in refused])
            backlog.drop(refused)
            continue
        if not reply["swapped"]:
            # A smaller swap is quicker, so a stream of single edits cannot starve a bulk one.
            budget = max(1, budget // 2)
            continue
        budget = min(_MOST_PAGES, budget + 4)
        for each in edits:
            if may_be_elsewhere:
                elsewhere(each.slot, list({*each.covered}.difference(each.changed)))
            backlog.drop_first(each.slot, len(each.covered))
        yield sum(len(each.covered) for each in edits), sum(len(each.changed) for each in edits)


def plan_edits(fleet: StoredFleet, shares: list[Block], budget: int, edit: Edit) -> list[SlotEdit]:
    """Merge the first tokens of each share, as many as about `budget` pages hold, in memory."""
    edits = _locate(fleet, shares, budget, removing=edit.kind == "remove")
    texts = _read_pages(fleet, edits)
    for each in edits:
        if edit.kind == "add":
            each.add(texts, edit.join_state)
        elif edit.kind == "remove":
            each.remove(texts)
        else:
            each.reset(texts)
    return edits


def swap_of(
    fleet: StoredFleet, edits: list[SlotEdit], numbers: ScheduleNumbers
) -> tuple[dict[str, Any], list[str]]:
    """Return the edits as lua/lib/swaps.lua takes them, and the text of each new page."""
    edits = [edit for edit in edits if edit.old or edit.new]
    swap = {
        "slots": _slot_changes(fleet, edits),
        "old_entries": [indexed.member for edit in edits for indexed in edit.old],
        "old_pages": [indexed.page_id for edit in edits for indexed in edit.old],
        "new": [
            (edit.prefix + last, size, edit.sweep) for edit in edits for last, size, _ in edit.new
        ],
        "schedules": numbers.for_scripts(edit.slot for edit in edits if edit.growth > 0),
    }
    return swap, [text for edit in edits for _, _, text in edit.new]


def _slot_changes(fleet: StoredFleet, edits: list[SlotEdit]) -> list[dict[str, Any]]:
    has_schedules, changes = fleet.has_schedules, []
    for edit in edits:
        change: dict[str, Any] = {
            "slot": edit.slot,
            "sweep": edit.sweep,
            "is_empty": not edit.old,
            "growth": edit.growth,
            "new": edit.join_states[pages.NEW],
            "first_sweep": edit.join_states[pages.FIRST_SWEEP],
            "span": edit.changed[:1] + edit.changed[-1:],
        }
        if has_schedules:
            change["tokens"] = edit.changed
        if edit.slot >= SLOTS_PER_SCHEDULE and edit.growth > 0:
            change["homes"] = fleet.home_slots(edit.changed)
        changes.append(change)
    return changes


def member_ids(fleet: StoredFleet) -> Iterator[AccountId]:
    """Every account, in order of slot."""
    entries = chain.from_iterable(pages.read_entries(text, 0) for _, text in fleet.pages())
    for some in in_chunks(entries, _DECODED_AT_ONCE):
        yield from pages.to_ids(some, fleet.id_type)


def _note_touched(fleet: StoredFleet, shares: list[Block]) -> None:
    tokens = [token for _, share in shares for token in share]
    for start in range(0, len(tokens), 4000):
        fleet.run("fleets/note_touched", tokens=tokens[start : start + 4000])


def _shares(fleet: StoredFleet, waiting: list[Block], budget: int, edit: Edit) -> list[Block]:
    """Pick the tokens for one swap, from the first few slots that are waiting."""
    if fleet.number("scheduled"):
        most_per_page = _PER_PAGE_WITH_DIRECTORY
    elif edit.kind != "add" or edit.sync:
        most_per_page = _LOOKUPS_PER_PAGE
    else:
        most_per_page = pages.PAGE_BYTES
    shares = []
    for slot, tokens in waiting:
        if edit.kind == "add" and slot >= SLOTS_PER_SCHEDULE:
            per_page = _PER_PAGE_INTO_DIRECTORY
        else:
            per_page = min(most_per_page, pages.PAGE_BYTES // (max(map(len, tokens[:20])) + 2))
        shares.append((slot, tokens[: budget * per_page]))
        budget -= 1 + len(shares[-1][1]) // per_page
        if budget <= 0:
            break
    return shares


def _locate(
    fleet: StoredFleet, shares: list[Block], budget: int, *, removing: bool
) -> list[SlotEdit]:
    most_entries = _MOST_INDEX_ENTRIES // len(shares)
    found = by_name(
        fleet.run(
            "fleets/read_page_index",
            slots=[slot for slot, _ in shares],
            firsts=[tokens[0] for _, tokens in shares],
            counts=[min(2 * len(tokens), most_entries) + 1 for _, tokens in shares],
            has_schedules=fleet.has_schedules,
        )
    )
    index, cut_short, edits = found["entries"], set(found["cut_short"]), []
    for (slot, tokens), sweep in zip(shares, found["sweeps"], strict=True):
        edit = SlotEdit(slot, sweep)
        of_slot = index[
            bisect_left(index, edit.prefix) : bisect_left(index, pages.slot_prefix(slot + 1))
        ]
        ends_slot = slot not in cut_short
        edit.locate(tokens, of_slot, ends_slot=ends_slot, most=max(1, budget), joining=removing)
        budget -= len(edit.touched)
        edits.append(edit)
    return edits


def _read_pages(fleet: StoredFleet, edits: list[SlotEdit]) -> Texts:
    """Read them without a script, since Lua would hash every byte of every page."""
    page_ids = [indexed.page_id for edit in edits for indexed, _ in edit.touched if indexed]
    return dict(zip(page_ids, fleet.read_fields("pages", page_ids), strict=True))


def _swap(
    fleet: StoredFleet, edits: list[SlotEdit], edit: Edit, numbers: ScheduleNumbers
) -> dict[str, Any]:
    """Return the reply of lua/swap_pages.lua."""
    if edit.dry_run or not any(each.old or each.new for each in edits):
        return {"swapped": True}
    swap, texts = swap_of(fleet, edits, numbers)
    tokens = [token for each in edits for token in each.changed] if edit.sync else []
    losing = [] if edit.kind == "add" else edits
    reply = fleet.run(
        "fleets/swap_pages",
        pages.SEPARATOR.join(tokens),
        pages.SEPARATOR.join([each.prefix + token for each in losing for token in each.changed]),
        *texts,
        swap=swap | {"is_reset": edit.kind == "reset"},
        sync=edit.sync,
        noted="syncer" in fleet.fields,
        has_schedules=fleet.has_schedules,
    )
    return by_name(reply)
