"""Adds, removes and lists accounts. The client merges pages; Redis swaps them if unchanged."""

from collections.abc import Iterator
from typing import Any

from acctsched.fleets.ids import AccountId
from acctsched.fleets.members import pages
from acctsched.fleets.members.pages import Block
from acctsched.fleets.members.slot_edits import SlotEdit, Texts
from acctsched.fleets.stored import StoredFleet

# One swap takes about this many pages, which keeps it within a few milliseconds.
_MOST_PAGES = 128
_MOST_FENCES = 300
_MOST_TOKENS = 20_000
# Redis looks up each token that is removed or synced. This many cost it as much as a page.
_LOOKUPS_PER_PAGE = 30


def edit_members(
    fleet: StoredFleet,
    blocks: Iterator[Block],
    waiting: dict[int, list[str]],
    *,
    removing: bool,
    dry_run: bool = False,
    mark: str = pages.WAITING,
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
        edits = plan_edits(fleet, shares, budget, removing=removing, mark=mark)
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
    fleet: StoredFleet, shares: list[Block], budget: int, *, removing: bool, mark: str
) -> list[SlotEdit]:
    """Merge the first tokens of each share, as many as about `budget` pages hold, in memory."""
    edits = _locate(fleet, shares, budget, removing)
    texts = _read_pages(fleet, edits)
    for edit in edits:
        if removing:
            edit.remove(texts)
        else:
            edit.add(texts, mark)
    return edits


def swap_of(edits: list[SlotEdit]) -> tuple[dict[str, Any], list[str]]:
    """The edits as lua/lib/swaps.lua takes them, and the text of each new page."""
    edits = [edit for edit in edits if edit.old or edit.new]
    swap = {
        "slots": [
            {
                "slot": edit.slot,
                "sweep": edit.sweep,
                "is_empty": not edit.old,
                "growth": edit.growth,
                "waiting": edit.marks[pages.WAITING],
                "firsts": edit.marks[pages.FIRST],
            }
            for edit in edits
        ],
        "old_fences": [fence.member for edit in edits for fence in edit.old],
        "old_pages": [fence.page_id for edit in edits for fence in edit.old],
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
    """The tokens for one swap, from the first few slots in line."""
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
    for (slot, tokens), (_, _, asked), (sweep, fences) in zip(shares, spans, found, strict=True):
        edit = SlotEdit(slot, sweep)
        ends_slot = len(fences) < asked
        edit.locate(tokens, fences, ends_slot=ends_slot, most=max(1, budget), joining=removing)
        budget -= len(edit.touched)
        edits.append(edit)
    return edits


def _read_pages(fleet: StoredFleet, edits: list[SlotEdit]) -> Texts:
    """With no script, since Lua would hash every byte."""
    page_ids = [fence.page_id for edit in edits for fence, _ in edit.touched if fence]
    with fleet.store.clear_errors():
        texts: Any = page_ids and fleet.store.client.hmget(fleet.redis_key("pages"), page_ids)
    return dict(zip(page_ids, texts, strict=True))


def _swap(fleet: StoredFleet, edits: list[SlotEdit], removing: bool, sync: str | None) -> Any:
    """True, False on a conflict, or the tokens that a sync must leave alone."""
    swap, texts = swap_of(edits)
    if not swap["slots"]:
        return True
    tokens = [token for edit in edits for token in edit.changed] if sync else []
    keys = [edit.prefix + token for edit in edits for token in edit.changed] if removing else []
    return fleet.run(
        "fleets/swap_pages",
        pages.SEPARATOR.join(tokens),
        pages.SEPARATOR.join(keys),
        *texts,
        swap=swap,
        sync=sync,
        noted="syncer" in fleet.fields,
    )
