"""Works out the pages that result from adding or removing tokens in one slot. No I/O."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field

from acctsched.store import pages
from acctsched.store.pages import Fence


@dataclass
class SlotEdit:
    slot: int
    sweep: int
    tokens: list[str]
    removing: bool
    # Of the accounts that it adds.
    mark: str
    # The pages to read, in order, each with the tokens that belong in it.
    touched: list[tuple[Fence | None, list[str]]] = field(default_factory=list)
    covered: int = 0
    old: list[str] = field(default_factory=list)
    new: list[tuple[str, int, str]] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    # Of the accounts that changed, by mark: how many more there are.
    marks: Counter[str] = field(default_factory=Counter)

    def locate(self, fences: list[Fence], *, ends_slot: bool, most_pages: int) -> None:
        """Share as many tokens as these consecutive fences allow among their pages."""
        if not fences:
            self.touched, self.covered = [(None, self.tokens)], len(self.tokens)
            return
        last_tokens = [fence.last_token for fence in fences]
        final = len(fences) - 1
        shares: dict[int, list[str]] = {}
        pages_with_tokens = 0
        while self.covered < len(self.tokens) and pages_with_tokens < most_pages:
            at = min(bisect_left(last_tokens, self.tokens[self.covered]), final)
            if at == final and not ends_slot:
                break
            end = len(self.tokens) if at == final else bisect_right(self.tokens, last_tokens[at])
            shares[at], self.covered = self.tokens[self.covered : end], end
            pages_with_tokens += 1
            if self.removing and at < final:
                shares[at + 1] = []  # a page that ends up small joins the next
        self.touched = [(fences[at], tokens) for at, tokens in shares.items()]

    def merge(self, texts: dict[str, str | None]) -> None:
        carried: list[str] = []
        for position, (fence, tokens) in enumerate(self.touched, 1):
            text = texts[fence.page_id] if fence else ""
            entries = pages.read_entries(text, self.sweep - fence.sweep) if fence and text else []
            changed = self._remove(entries, tokens) if self.removing else self._add(entries, tokens)
            # A page that has gone is listed too, so that the swap finds the conflict.
            if not (changed or carried or text is None):
                continue
            self.changed += changed
            self.old += [fence.member] if fence else []
            carried += entries
            # Only after a page with tokens to remove is its neighbour sure to come next.
            has_neighbour = self.removing and tokens and position < len(self.touched)
            if not (has_neighbour and (self.touched[position][1] or _is_small(carried))):
                self.new += pages.write_pages(carried)
                carried = []

    def _add(self, entries: list[str], tokens: list[str]) -> list[str]:
        fresh = pages.absent(entries, tokens)
        entries += [token + self.mark for token in fresh]
        entries.sort()
        self.marks[self.mark] += len(fresh)
        return fresh

    def _remove(self, entries: list[str], tokens: list[str]) -> list[str]:
        missing = set(pages.absent(entries, tokens))
        found = [token for token in tokens if token not in missing]
        if len(found) < 20:
            for token in found:
                self.marks[entries.pop(bisect_left(entries, token))[-1]] -= 1
        else:
            leaving = set(found)
            before = "".join(entries)
            entries[:] = [entry for entry in entries if entry[:-1] not in leaving]
            after = "".join(entries)
            for mark in (pages.WAITING, pages.FIRST):
                self.marks[mark] -= before.count(mark) - after.count(mark)
        return found


def _is_small(entries: list[str]) -> bool:
    return sum(map(len, entries)) + len(entries) < pages.SMALL_PAGE_BYTES
