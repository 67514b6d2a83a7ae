"""The messages that a script has decided to send, to get due work a process."""

from collections.abc import Container
from typing import Any, NamedTuple

from acctsched.errors import AcctschedError
from acctsched.runtime.alarms import Alarm, to_alarm
from acctsched.storage.connection import Connection

# Stands for a slot where the work is accounts that are due by themselves.
INDIVIDUAL = -1
# And where it is the copy to a new layout.
COPY = -2


class Wakeups(NamedTuple):
    fleet: str
    queue: str | None
    timeout: int
    first_ticket: int
    slots: list[int | None]
    alarm: Alarm | None

    @classmethod
    def load(cls, fleet: str, reply: list[Any]) -> "Wakeups":
        queue, timeout, first_ticket, slots, alarm = reply
        hints = [None if slot < 0 else slot for slot in slots]
        return cls(fleet, queue or None, timeout, first_ticket, hints, to_alarm(alarm))


def tick_fleets(
    store: Connection, names: list[str], *, declared: Container[str]
) -> dict[str, Wakeups | AcctschedError]:
    """Leaves out the fleets that neither this process nor a live worker declares."""
    calls = [{"fleet": name, "declared": name in declared} for name in names]
    return {
        name: reply if isinstance(reply, AcctschedError) else Wakeups.load(name, reply)
        for name, reply in zip(names, store.run_each("fleets/tick", calls), strict=True)
        if reply
    }
