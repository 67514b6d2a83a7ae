"""Works out the pages that result from adding or removing tokens in one slot. No I/O."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping

from acctsched.fleets.members import pages
from acctsched.fleets.members.pages import Fence

# By page id. None for a page that has gone since its fence was read.
Texts = Mapping[str, str | None]


class SlotEdit:
    """Call `locate`, read the pages that it touched, then call `add` or `remove`."""

    def __init__(self, slot: int, sweep: int) -> None:
        self.slot, self.sweep = slot, sweep
        self.prefix = pages.slot_prefix(slot)
        # The pages to read, in order, each with the tokens that belong in it.
        self.touched: list[tuple[Fence | None, list[str]]] = []
        self.covered = 0
        self.old: list[Fence] = []
        self.new: list[tuple[str, int, str]] = []
        self.changed: list[str] = []
        # By mark, how many more accounts have it.
        self.marks: dict[str, int] = defaultdict(int)

    @property
    def growth(self) -> int:
        return sum([size for _, size, _ in self.new]) - sum([fence.size for fence in self.old])

    def locate(
        self, tokens: list[str], fences: list[str], *, ends_slot: bool, most: int, joining: bool
    ) -> None:
        """Share as many tokens as these consecutive fences allow among about `most` pages.

        With `joining`, each page's next comes too, since one that ends up small joins it.
        """
        if not fences:
            self.touched, self.covered = [(None, tokens)], len(tokens)
            return
        final, start = len(fences) - 1, 0
        shares: dict[int, tuple[Fence, list[str]]] = {}
        while start < len(tokens) and len(shares) < most:
            at = bisect_left(fences, self.prefix + tokens[start], 0, final)
            if at == final and not ends_slot:
                break
            fence = shares[at][0] if at in shares else Fence.load(fences[at])
            end = len(tokens) if at == final else bisect_right(tokens, fence.last_token, start)
            shares[at], start = (fence, tokens[start:end]), end
            if joining and at < final:
                shares[at + 1] = Fence.load(fences[at + 1]), []
        self.touched, self.covered = list(shares.values()), start

    def add(self, texts: Texts, mark: str) -> None:
        for fence, tokens in self.touched:
            entries = self._entries(fence, texts)
            if fresh := pages.insert(entries, tokens, mark):
                self.changed += fresh
                self.old += [fence] if fence else []
                self.new += pages.write_pages(entries)
        self.marks[mark] = len(self.changed)

    def remove(self, texts: Texts) -> None:
        carried: list[str] = []
        for position, (fence, tokens) in enumerate(self.touched, 1):
            entries = self._entries(fence, texts)
            # A page that has gone is listed too, so that the swap finds the conflict.
            if not (fence and (self._take_out(entries, tokens) or carried or not entries)):
                continue
            self.old.append(fence)
            carried += entries
            # Only after a page with tokens to remove is its neighbour sure to come next.
            has_neighbour = tokens and position < len(self.touched)
            if not (has_neighbour and (self.touched[position][1] or _is_small(carried))):
                self.new += pages.write_pages(carried)
                carried = []

    def _entries(self, fence: Fence | None, texts: Texts) -> list[str]:
        if not fence:
            return []
        return pages.read_entries(texts[fence.page_id] or "", self.sweep - fence.sweep)

    def _take_out(self, entries: list[str], tokens: list[str]) -> bool:
        before = len(entries)
        for token in tokens:
            if (at := pages.find(entries, token)) is not None:
                self.marks[entries.pop(at)[-1]] -= 1
                self.changed.append(token)
        return len(entries) < before


def _is_small(entries: list[str]) -> bool:
    return sum(map(len, entries)) + len(entries) < pages.SMALL_PAGE_BYTES
