"""Adds, removes and resets accounts. Pages are merged here, and swapped in if none changed."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from acctsched.fleets.ids import AccountId
from acctsched.fleets.members import pages
from acctsched.fleets.members.pages import Block, PageIndexEntry
from acctsched.fleets.members.schedule_numbers import ScheduleNumbers
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE
from acctsched.fleets.stored import StoredFleet
from acctsched.storage.connection import by_name

# One swap takes about this many pages, which keeps it within a few milliseconds.
_MOST_PAGES = 128
_MOST_FENCES = 300
_MOST_TOKENS = 20_000
# Redis looks up each token that is removed or synced. This many cost it as much as a page.
_LOOKUPS_PER_PAGE = 30
# The directory of schedules makes each token dearer, and most so one that joins it.
_PER_PAGE_WITH_DIRECTORY, _PER_PAGE_INTO_DIRECTORY = 12, 4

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
        self.covered = 0
        self.old: list[PageIndexEntry] = []
        self.new: list[tuple[str, int, str]] = []
        self.changed: list[str] = []
        # This counts, for each join state, how many more accounts have it after the edit.
        self.join_states: dict[str, int] = defaultdict(int)

    @property
    def growth(self) -> int:
        return sum([size for _, size, _ in self.new]) - sum([indexed.size for indexed in self.old])

    def locate(
        self, tokens: list[str], index: list[str], *, ends_slot: bool, most: int, joining: bool
    ) -> None:
        """Assign tokens to about `most` of these consecutive pages, as far as the pages reach.

        With `joining`, the page after each comes too, so that a page that ends up small can be
        merged into it.
        """
        if not index:
            self.touched, self.covered = [(None, tokens)], len(tokens)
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
        self.touched, self.covered = list(shares.values()), start

    def add(self, texts: Texts, join_state: str) -> None:
        for indexed, tokens in self.touched:
            entries = self._entries(indexed, texts)
            if fresh := pages.insert(entries, tokens, join_state):
                self.changed += fresh
                self.old += [indexed] if indexed else []
                self.new += pages.write_pages(entries)
        self.join_states[join_state] = len(self.changed)

    def remove(self, texts: Texts) -> None:
        carried: list[str] = []
        for position, (indexed, tokens) in enumerate(self.touched, 1):
            entries = self._entries(indexed, texts)
            # A page that has gone is listed too, so that the swap finds the conflict.
            if not (indexed and (self._take_out(entries, tokens) or carried or not entries)):
                continue
            self.old.append(indexed)
            carried += entries
            # The next touched page is surely the neighbour only if this page had tokens to remove.
            has_neighbour = tokens and position < len(self.touched)
            if not (has_neighbour and (self.touched[position][1] or _is_small(carried))):
                self.new += pages.write_pages(carried)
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
            if indexed and (len(self.changed) > before or not entries):
                self.old.append(indexed)
                self.new += pages.write_pages(entries)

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
    blocks: Iterator[Block],
    waiting: dict[int, list[str]],
    edit: Edit,
    numbers: ScheduleNumbers,
    elsewhere: Callable[[int, list[str]], None] = lambda *_: None,
) -> Iterator[tuple[int, int]]:
    """Apply blocks in key order. For each swap, yield how many ids it covered and changed.

    `waiting` holds what has been taken from `blocks` and not yet applied. `elsewhere` is given a
    slot and those of its tokens that may be members on another schedule.
    """
    is_adding = edit.kind == "add"
    if not fleet.is_saved:
        yield from ((len(tokens), len(tokens) if is_adding else 0) for _, tokens in blocks)
        return
    budget = _MOST_PAGES
    while _refill(waiting, blocks):
        shares = _shares(fleet, waiting, budget, edit)
        if "syncer" in fleet.fields and not (edit.sync or edit.dry_run or edit.kind == "reset"):
            _note_touched(fleet, shares)
        edits = plan_edits(fleet, shares, budget, edit)
        reply = _swap(fleet, edits, edit, numbers)
        if refused := set(reply.get("touched") or reply.get("elsewhere") or ()):
            for each in edits if "elsewhere" in reply else ():
                elsewhere(each.slot, [token for token in each.changed if token in refused])
            _drop(waiting, refused)
            continue
        if not reply["swapped"]:
            # A smaller swap is quicker, so a stream of single edits cannot starve a bulk one.
            budget = max(1, budget // 2)
            continue
        budget = min(_MOST_PAGES, budget + 4)
        for each in edits:
            if fleet.has_schedules and not is_adding:
                missing = {*waiting[each.slot][: each.covered]}.difference(each.changed)
                elsewhere(each.slot, list(missing))
            del waiting[each.slot][: each.covered]
            if not waiting[each.slot]:
                del waiting[each.slot]
        yield sum(each.covered for each in edits), sum(len(each.changed) for each in edits)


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
        "slots": [_slot_change(fleet, edit) for edit in edits],
        "old_entries": [indexed.member for edit in edits for indexed in edit.old],
        "old_pages": [indexed.page_id for edit in edits for indexed in edit.old],
        "new": [
            (edit.prefix + last, size, edit.sweep) for edit in edits for last, size, _ in edit.new
        ],
        "schedules": numbers.for_scripts(edit.slot for edit in edits if edit.growth > 0),
    }
    return swap, [text for edit in edits for _, _, text in edit.new]


def _slot_change(fleet: StoredFleet, edit: SlotEdit) -> dict[str, Any]:
    change = {
        "slot": edit.slot,
        "sweep": edit.sweep,
        "is_empty": not edit.old,
        "growth": edit.growth,
        "new": edit.join_states[pages.NEW],
        "first_sweep": edit.join_states[pages.FIRST_SWEEP],
        "span": edit.changed[:1] + edit.changed[-1:],
    }
    if fleet.has_schedules:
        change["tokens"] = edit.changed
    if edit.slot >= SLOTS_PER_SCHEDULE and edit.growth > 0:
        change["homes"] = fleet.home_slots(edit.changed)
    return change


def member_ids(fleet: StoredFleet) -> Iterator[AccountId]:
    """Every account, in order of slot."""
    for _, text in fleet.pages():
        yield from pages.to_ids(pages.read_entries(text, 0), fleet.id_type)


def _note_touched(fleet: StoredFleet, shares: list[Block]) -> None:
    tokens = [token for _, share in shares for token in share]
    for start in range(0, len(tokens), 4000):
        fleet.run("fleets/note_touched", tokens=tokens[start : start + 4000])


def _drop(waiting: dict[int, list[str]], tokens: set[str]) -> None:
    for slot in list(waiting):
        waiting[slot] = [token for token in waiting[slot] if token not in tokens]
        if not waiting[slot]:
            del waiting[slot]


def _refill(waiting: dict[int, list[str]], blocks: Iterator[Block]) -> bool:
    count = sum(map(len, waiting.values()))
    while count < _MOST_TOKENS and len(waiting) < _MOST_PAGES and (block := next(blocks, None)):
        waiting.setdefault(block[0], []).extend(block[1])
        count += len(block[1])
    return bool(waiting)


def _shares(
    fleet: StoredFleet, waiting: dict[int, list[str]], budget: int, edit: Edit
) -> list[Block]:
    """Pick the tokens for one swap, from the first few slots that are waiting."""
    shares = []
    for slot, tokens in waiting.items():
        per_page = pages.PAGE_BYTES // (max(map(len, tokens[:20])) + 2)
        if edit.kind == "add" and slot >= SLOTS_PER_SCHEDULE:
            per_page = _PER_PAGE_INTO_DIRECTORY
        elif fleet.number("scheduled"):
            per_page = min(per_page, _PER_PAGE_WITH_DIRECTORY)
        elif edit.kind != "add" or edit.sync:
            per_page = min(per_page, _LOOKUPS_PER_PAGE)
        shares.append((slot, tokens[: budget * per_page]))
        budget -= 1 + len(shares[-1][1]) // per_page
        if budget <= 0:
            break
    return shares


def _locate(
    fleet: StoredFleet, shares: list[Block], budget: int, *, removing: bool
) -> list[SlotEdit]:
    spans = [
        (slot, tokens[0], min(2 * len(tokens), _MOST_FENCES // len(shares)) + 1)
        for slot, tokens in shares
    ]
    edits = []
    found = fleet.run("fleets/read_page_index", spans=spans, has_schedules=fleet.has_schedules)
    for (slot, tokens), (_, _, asked), (sweep, index) in zip(shares, spans, found, strict=True):
        edit = SlotEdit(slot, sweep)
        ends_slot = len(index) < asked
        edit.locate(tokens, index, ends_slot=ends_slot, most=max(1, budget), joining=removing)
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
