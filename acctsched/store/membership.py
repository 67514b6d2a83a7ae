"""Adds, removes and lists accounts. The client merges pages; Redis swaps them if unchanged."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from acctsched.rules.ids import AccountId
from acctsched.store import pages
from acctsched.store.edits import SlotEdit
from acctsched.store.fleets import StoredFleet
from acctsched.store.intake import SlotTokens
from acctsched.store.pages import Fence

# One swap takes at most this many pages, which keeps it within a few milliseconds.
_MOST_PAGES = 64
_MOST_FENCES = 200
_REMOVALS_PER_PAGE = 60


@dataclass
class _Pending:
    slot: int
    tokens: list[str]
    done: int = 0


def edit_members(
    fleet: StoredFleet, load: Iterator[SlotTokens], *, removing: bool, dry_run: bool
) -> Iterator[int]:
    """Apply a load one swap at a time, yielding how many accounts each one changed."""
    if not fleet.is_saved:
        yield 0 if removing else sum(len(tokens) for _, tokens in load)
        return
    queue: deque[_Pending] = deque()
    budget = _MOST_PAGES
    while shares := _next_shares(queue, load, budget, removing):
        edits = _prepare(fleet, shares, budget, removing)
        if not dry_run and not _swap(fleet, edits):
            # A smaller swap is quicker, so a stream of single edits cannot starve a bulk one.
            budget = max(1, budget // 2)
            continue
        budget = min(_MOST_PAGES, budget + 4)
        for pending, edit in zip(queue, edits, strict=False):
            pending.done += edit.covered
        queue = deque(each for each in queue if each.done < len(each.tokens))
        yield sum(len(edit.changed) for edit in edits)


def member_ids(fleet: StoredFleet) -> Iterator[AccountId]:
    """Every account, in order of slot. One that is a member throughout comes exactly once."""
    after = ""
    while True:
        members, texts = fleet.run("read_pages", after=after)
        if not members:
            return
        for fence, text in zip(map(Fence.load, members), texts, strict=True):
            entries = pages.read_entries(text, 0)
            if after[: pages.PREFIX_LENGTH] == fence.last_key[: pages.PREFIX_LENGTH]:
                del entries[: pages.position_after(entries, after[pages.PREFIX_LENGTH :])]
            yield from pages.to_ids(entries, fleet.id_type)
            after = fence.last_key


def _next_shares(
    queue: deque[_Pending], load: Iterator[SlotTokens], budget: int, removing: bool
) -> list[SlotTokens]:
    """The tokens for one swap, from the first few slots in line."""
    shares: list[SlotTokens] = []
    while budget > 0:
        if len(shares) == len(queue):
            if (following := next(load, None)) is None:
                break
            queue.append(_Pending(*following))
        pending = queue[len(shares)]
        sample = pending.tokens[pending.done : pending.done + 20]
        per_page = pages.PAGE_BYTES // (max(map(len, sample)) + 2)
        if removing:
            per_page = min(per_page, _REMOVALS_PER_PAGE)
        tokens = pending.tokens[pending.done : pending.done + budget * per_page]
        shares.append((pending.slot, tokens))
        budget -= 1 + len(tokens) // per_page
    return shares


def _prepare(
    fleet: StoredFleet, shares: list[SlotTokens], budget: int, removing: bool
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
    found = fleet.run("read_fences", spans=spans)
    for (slot, tokens), (*_, asked), (sweep, members) in zip(shares, spans, found, strict=True):
        edit = SlotEdit(slot, sweep, tokens, removing)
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


def _swap(fleet: StoredFleet, edits: list[SlotEdit]) -> bool:
    described, texts, removed = [], [], []
    for edit in edits:
        if not (edit.old or edit.new):
            continue
        prefix = pages.slot_prefix(edit.slot)
        new = [(prefix + last_token, size) for last_token, size, _ in edit.new]
        described.append({"slot": edit.slot, "sweep": edit.sweep, "old": edit.old, "new": new})
        texts += [text for *_, text in edit.new]
        if edit.removing and edit.changed:
            removed.append(prefix + (pages.SEPARATOR + prefix).join(edit.changed))
    return not described or bool(
        fleet.run("swap_pages", *texts, pages.SEPARATOR.join(removed), edits=described)
    )
