"""Adds, removes and lists accounts. The client merges pages; Redis swaps them if unchanged."""

from collections.abc import Iterator, Mapping
from typing import Any

from acctsched.rules.ids import AccountId
from acctsched.store import pages
from acctsched.store.edits import SlotEdit
from acctsched.store.fleets import StoredFleet
from acctsched.store.intake import Block
from acctsched.store.pages import Fence
from acctsched.store.transfer import History

# One swap takes at most this many pages, which keeps it within a few milliseconds.
_MOST_PAGES = 64
_MOST_FENCES = 200
_MOST_TOKENS = 20_000
_REMOVALS_PER_PAGE = 60


def edit_members(
    fleet: StoredFleet,
    blocks: Iterator[Block],
    waiting: dict[int, list[str]],
    *,
    removing: bool,
    dry_run: bool = False,
    mark: str = pages.WAITING,
    histories: Mapping[str, History] | None = None,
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
        shares = _shares(waiting, budget, removing)
        if "syncer" in fleet.fields and not (sync or dry_run):
            _note_touched(fleet, shares)
        edits = _prepare(fleet, shares, budget, removing, mark)
        swapped = dry_run or _swap(fleet, edits, histories or {}, sync)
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


def _shares(waiting: dict[int, list[str]], budget: int, removing: bool) -> list[Block]:
    """The tokens for one swap, from the first few slots in line."""
    shares = []
    for slot, tokens in waiting.items():
        per_page = pages.PAGE_BYTES // (max(map(len, tokens[:20])) + 2)
        if removing:
            per_page = min(per_page, _REMOVALS_PER_PAGE)
        shares.append((slot, tokens[: budget * per_page]))
        budget -= 1 + len(shares[-1][1]) // per_page
        if budget <= 0:
            break
    return shares


def _prepare(
    fleet: StoredFleet, shares: list[Block], budget: int, removing: bool, mark: str
) -> list[SlotEdit]:
    spans = [
        (
            slot,
            pages.slot_prefix(slot) + tokens[0],
            min(2 * len(tokens), _MOST_FENCES // len(shares)) + 1,
        )
        for slot, tokens in shares
    ]
    edits = []
    found = fleet.run("fleets/read_fences", spans=spans)
    for (slot, tokens), (*_, asked), (sweep, members) in zip(shares, spans, found, strict=True):
        edit = SlotEdit(slot, sweep, tokens, removing, mark)
        fences = [Fence.load(member) for member in members]
        edit.locate(fences, ends_slot=len(fences) < asked, most_pages=max(1, budget))
        budget -= len(edit.touched)
        edits.append(edit)

    page_ids = [fence.page_id for edit in edits for fence, _ in edit.touched if fence]
    with fleet.store.clear_errors():
        texts = fleet.store.client.hmget(fleet.redis_key("pages"), page_ids) if page_ids else []
    by_id = dict(zip(page_ids, texts, strict=True))
    for edit in edits:
        edit.merge(by_id)  # type: ignore[arg-type]  # the client decodes replies
    return edits


def _swap(
    fleet: StoredFleet, edits: list[SlotEdit], histories: Mapping[str, History], sync: str | None
) -> Any:
    """True, False on a conflict, or the tokens that a sync must leave alone."""
    described, texts, removed, brought = [], [], [], {}
    for edit in edits:
        if not (edit.old or edit.new):
            continue
        prefix = pages.slot_prefix(edit.slot)
        new = [(prefix + last_token, size) for last_token, size, _ in edit.new]
        described.append(
            {
                "slot": edit.slot,
                "sweep": edit.sweep,
                "old": edit.old,
                "new": new,
                "waiting": edit.marks[pages.WAITING],
                "firsts": edit.marks[pages.FIRST],
            }
        )
        texts += [text for *_, text in edit.new]
        for token in edit.changed if histories else ():
            brought[prefix + token] = histories[prefix + token].dump()
        if edit.removing and edit.changed:
            removed.append(prefix + (pages.SEPARATOR + prefix).join(edit.changed))
    changed = (token for edit in edits for token in edit.changed)
    return not described or fleet.run(
        "fleets/swap_pages",
        pages.SEPARATOR.join(changed if sync else ()),
        *texts,
        pages.SEPARATOR.join(removed),
        edits=described,
        histories=brought,
        sync=sync,
        noted="syncer" in fleet.fields,
    )
