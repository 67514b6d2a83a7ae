"""Adds and removes accounts. Pages are merged here, and Redis swaps them in if none changed."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from acctsched.fleets.ids import AccountId
from acctsched.fleets.members import pages
from acctsched.fleets.members.pages import Block, PageIndexEntry
from acctsched.fleets.stored import StoredFleet
from acctsched.storage.connection import by_name

# One swap takes about this many pages, which keeps it within a few milliseconds.
_MOST_PAGES = 128
_MOST_FENCES = 300
_MOST_TOKENS = 20_000
# Redis looks up each token that is removed or synced. This many cost it as much as a page.
_LOOKUPS_PER_PAGE = 30

# This maps a page's id to its text, or to None if the page has gone since the index was read.
Texts = Mapping[str, str | None]


class SlotEdit:
    """One slot's part of a swap: `locate`, read the `touched` pages, then `add` or `remove`."""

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
    *,
    removing: bool,
    dry_run: bool = False,
    join_state: str = pages.NEW,
    sync: str | None = None,
) -> Iterator[tuple[int, int]]:
    """Apply blocks in key order. For each swap, yield how many ids it covered and changed.

    `waiting` holds what has been taken from `blocks` and not yet applied. `sync` is the holder
    of the sync that this edit is part of.
    """
    if not fleet.is_saved:
        yield from ((len(tokens), 0 if removing else len(tokens)) for _, tokens in blocks)
        return
    budget = _MOST_PAGES
    while _refill(waiting, blocks):
        shares = _shares(waiting, budget, looked_up=removing or bool(sync))
        if "syncer" in fleet.fields and not (sync or dry_run):
            _note_touched(fleet, shares)
        edits = plan_edits(fleet, shares, budget, removing=removing, join_state=join_state)
        swapped = dry_run or _swap(fleet, edits, removing, sync)
        if isinstance(swapped, list):
            _drop(waiting, set(swapped))
            continue
        if not swapped:
            # A smaller swap is quicker, so a stream of single edits cannot starve a bulk one.
            budget = max(1, budget // 2)
            continue
        budget = min(_MOST_PAGES, budget + 4)
        for edit in edits:
            del waiting[edit.slot][: edit.covered]
            if not waiting[edit.slot]:
                del waiting[edit.slot]
        yield sum(edit.covered for edit in edits), sum(len(edit.changed) for edit in edits)


def plan_edits(
    fleet: StoredFleet, shares: list[Block], budget: int, *, removing: bool, join_state: str
) -> list[SlotEdit]:
    """Merge the first tokens of each share, as many as about `budget` pages hold, in memory."""
    edits = _locate(fleet, shares, budget, removing)
    texts = _read_pages(fleet, edits)
    for edit in edits:
        if removing:
            edit.remove(texts)
        else:
            edit.add(texts, join_state)
    return edits


def swap_of(edits: list[SlotEdit]) -> tuple[dict[str, Any], list[str]]:
    """Return the edits as lua/lib/swaps.lua takes them, and the text of each new page."""
    edits = [edit for edit in edits if edit.old or edit.new]
    swap = {
        "slots": [
            {
                "slot": edit.slot,
                "sweep": edit.sweep,
                "is_empty": not edit.old,
                "growth": edit.growth,
                "new": edit.join_states[pages.NEW],
                "first_sweep": edit.join_states[pages.FIRST_SWEEP],
            }
            for edit in edits
        ],
        "old_entries": [indexed.member for edit in edits for indexed in edit.old],
        "old_pages": [indexed.page_id for edit in edits for indexed in edit.old],
        "new": [
            (edit.prefix + last, size, edit.sweep) for edit in edits for last, size, _ in edit.new
        ],
    }
    return swap, [text for edit in edits for _, _, text in edit.new]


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


def _shares(waiting: dict[int, list[str]], budget: int, *, looked_up: bool) -> list[Block]:
    """Pick the tokens for one swap, from the first few slots that are waiting."""
    shares = []
    for slot, tokens in waiting.items():
        per_page = pages.PAGE_BYTES // (max(map(len, tokens[:20])) + 2)
        if looked_up:
            per_page = min(per_page, _LOOKUPS_PER_PAGE)
        shares.append((slot, tokens[: budget * per_page]))
        budget -= 1 + len(shares[-1][1]) // per_page
        if budget <= 0:
            break
    return shares


def _locate(fleet: StoredFleet, shares: list[Block], budget: int, removing: bool) -> list[SlotEdit]:
    spans = [
        (slot, tokens[0], min(2 * len(tokens), _MOST_FENCES // len(shares)) + 1)
        for slot, tokens in shares
    ]
    edits = []
    found = fleet.run("fleets/read_page_index", spans=spans)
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
    with fleet.store.translate_errors():
        texts: Any = page_ids and fleet.store.client.hmget(fleet.redis_key("pages"), page_ids)
    return dict(zip(page_ids, texts, strict=True))


def _swap(fleet: StoredFleet, edits: list[SlotEdit], removing: bool, sync: str | None) -> Any:
    """Return whether it was swapped in, or the tokens that a sync must leave alone."""
    swap, texts = swap_of(edits)
    if not swap["slots"]:
        return True
    tokens = [token for edit in edits for token in edit.changed] if sync else []
    keys = [edit.prefix + token for edit in edits for token in edit.changed] if removing else []
    reply = fleet.run(
        "fleets/swap_pages",
        pages.SEPARATOR.join(tokens),
        pages.SEPARATOR.join(keys),
        *texts,
        swap=swap,
        sync=sync,
        noted="syncer" in fleet.fields,
    )
    found = by_name(reply)
    return found.get("touched") or bool(found["swapped"])
