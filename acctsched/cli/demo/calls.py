"""The handler's own log of its calls, by which the demo checks acctsched independently."""

import contextlib
import os
import statistics
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from acctsched import slot_of
from acctsched.cli.demo.outage import ProviderDown
from acctsched.cli.output import print_facts, say
from acctsched.diagnosis.wording import counted

RECORD_VARIABLE = "SAMPLE_CALL_RECORD"


class Call(NamedTuple):
    account_id: int
    at: float
    ok: bool
    provider_down: bool = False


@contextlib.contextmanager
def recorded(account_id: int) -> Iterator[None]:
    started, ok, down = time.time(), False, False
    try:
        yield
        ok = True
    except ProviderDown:
        down = True
        raise
    finally:
        if path := os.environ.get(RECORD_VARIABLE):
            with open(path, "a") as record:
                record.write(f"{account_id} {started} {ok:d} {down:d}\n")


class CallLog:
    """Follows the file that the worker processes append to."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self.path = path
        self._offset = 0

    def new_calls(self) -> list[Call]:
        with self.path.open("rb") as record:
            record.seek(self._offset)
            lines = [line for line in record if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        return [
            Call(int(id_), float(at), ok == b"1", down == b"1")
            for id_, at, ok, down in map(bytes.split, lines)
        ]


class CallStats:
    """Counts calls over `steps`, which are whole seconds."""

    def __init__(
        self, account_ids: Iterable[int], slots: int, steps: range, outage_from: int | None = None
    ) -> None:
        self.slots = slots
        self.steps = steps
        # Evenness and period are measured only up to this step, as the outage would skew them.
        self.steady_until = outage_from or steps.stop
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
                if account_id in self.last_call and at < self.steady_until:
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
        return set(self._latest_turns())

    def missed(self) -> set[int]:
        """The accounts that have not been called since their latest turn."""
        turns = self._latest_turns().items()
        return {each for each, step in turns if self.last_call.get(each, 0) < step}

    def _latest_turns(self) -> dict[int, int]:
        last_period = self.steps[-self.slots :]
        return {each: step for step in last_period for each in self.members[step % self.slots]}

    def called_since(self, slot: int, step: int) -> int:
        return sum(self.last_call.get(each, 0) >= step for each in self.members[slot])


def print_summary(stats: CallStats, flagged: dict[int | str, str | None], rate: int) -> None:
    due = len(stats.due())
    called = due - len(stats.missed())
    load = [stats.refreshes_in_step[step] for step in stats.steps if step < stats.steady_until]
    when = ", before the outage" if stats.turned_away else ""
    facts = {
        "Coverage": f"{called:,} of the {due:,} accounts whose turn came ({called / due:.1%})",
        "Evenness": f"{min(load):,} to {max(load):,} refreshes a step, "
        f"median {statistics.median_low(load):,}{when}",
    }
    if stats.gaps:
        facts["Period"] = (
            f"{min(stats.gaps):.1f}s to {max(stats.gaps):.1f}s between an account's refreshes, "
            f"median {statistics.median(stats.gaps):.1f}s{when}"
        )
    facts["Quota"] = (
        f"at most {stats.most_in_any_second():,} calls in any second, of {rate:,} allowed"
    )
    facts["Flagged"] = (
        f"{len(stats.raised & flagged.keys())} of the {counted(len(stats.raised), 'account')} "
        f"that raised, and {counted(len(flagged.keys() - stats.raised), 'other')}"
    )
    say()
    say(
        f"From the handler's own record of {counted(stats.calls, 'call')} "
        f"in {counted(len(stats.steps), 'step')}:"
    )
    print_facts(facts)
    for account_id in sorted(flagged.keys() - stats.awaiting_retry):
        say(f"{account_id:>14}  {flagged[account_id]}")
