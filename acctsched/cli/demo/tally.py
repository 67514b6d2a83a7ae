"""What the recorded calls add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from acctsched import slot_of
from acctsched.cli.demo.record import Call


class Tally:
    """Counts calls over `steps`, which are whole seconds."""

    def __init__(self, account_ids: Iterable[int], slots: int, steps: range) -> None:
        self.slots = slots
        self.steps = steps
        self.members: defaultdict[int, set[int]] = defaultdict(set)
        for account_id in account_ids:
            self.members[slot_of(account_id, slots)].add(account_id)
        self.calls = 0
        self.refreshes_in_slot: Counter[int] = Counter()
        self.refreshes_in_step: Counter[int] = Counter()
        self.last_call: dict[int, float] = {}
        self.raised: set[int] = set()
        self.gaps: list[float] = []

    def count(self, calls: Iterable[Call]) -> None:
        for account_id, at, ok in calls:
            self.calls += 1
            if ok:
                self.refreshes_in_slot[slot_of(account_id, self.slots)] += 1
                self.refreshes_in_step[int(at)] += 1
                if account_id in self.last_call:
                    self.gaps.append(at - self.last_call[account_id])
            else:
                self.raised.add(account_id)
            self.last_call[account_id] = at

    def end_before(self, step: int) -> None:
        self.steps = range(self.steps.start, min(step, self.steps.stop))

    def due(self) -> set[int]:
        """The accounts whose turn came."""
        return {
            each for step in self.steps[-self.slots :] for each in self.members[step % self.slots]
        }

    def missed(self) -> set[int]:
        """The accounts that have not been called since their latest turn."""
        return {
            account_id
            for step in self.steps[-self.slots :]
            for account_id in self.members[step % self.slots]
            if self.last_call.get(account_id, 0) < step
        }

    def called_since(self, slot: int, step: int) -> int:
        return sum(self.last_call.get(each, 0) >= step for each in self.members[slot])
