"""What the recorded calls add up to."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from acctsched import slot_of
from acctsched.cli.demo.record import Call


class Tally:
    """Counts calls over `steps`, which are whole seconds."""

    def __init__(
        self, account_ids: Iterable[int], slots: int, steps: range, outage_from: int | None = None
    ) -> None:
        self.slots = slots
        self.steps = steps
        # Evenness and period are measured only up to here.
        self.calm_until = outage_from or steps.stop
        self.members: defaultdict[int, set[int]] = defaultdict(set)
        for account_id in account_ids:
            self.members[slot_of(account_id, slots)].add(account_id)
        self.call_times: list[float] = []
        self.refreshes_in_slot: Counter[int] = Counter()
        self.refreshes_in_step: Counter[int] = Counter()
        self.last_call: dict[int, float] = {}
        self.raised: set[int] = set()
        self.gaps: list[float] = []
        self.turned_away: list[Call] = []
        self.awaiting_retry: set[int] = set()

    @property
    def calls(self) -> int:
        return len(self.call_times)

    def count(self, calls: Iterable[Call]) -> None:
        for call in calls:
            account_id, at, ok, provider_down = call
            self.call_times.append(at)
            if provider_down:
                self.turned_away.append(call)
                self.awaiting_retry.add(account_id)
                continue
            self.awaiting_retry.discard(account_id)
            if ok:
                self.refreshes_in_slot[slot_of(account_id, self.slots)] += 1
                self.refreshes_in_step[int(at)] += 1
                if account_id in self.last_call and at < self.calm_until:
                    self.gaps.append(at - self.last_call[account_id])
            else:
                self.raised.add(account_id)
            self.last_call[account_id] = at

    def most_in_any_second(self) -> int:
        times = sorted(self.call_times)
        return max((bisect_left(times, at + 1) - n for n, at in enumerate(times)), default=0)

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
