"""The tick's own bookkeeping."""

from typing import NamedTuple

from acctsched.storage.connection import Connection, optional_int


class Alarm(NamedTuple):
    """An extra tick for the instant `at`, to be sent with a countdown of `wait` milliseconds."""

    at: int
    wait: int


def to_alarm(reply: list[int] | None) -> Alarm | None:
    return Alarm(*reply) if reply else None


def read_clock(store: Connection) -> tuple[int, int | None, int | None]:
    """Now, when the last tick ran, and when Redis was last found to have lost its data."""
    now, last_tick, lost_at = store.run("storage/read_clock")
    return now, optional_int(last_tick), optional_int(lost_at)


def note_presence(store: Connection, *, first: bool) -> bool:
    """True if this finds that Redis has lost its data."""
    return bool(store.run("control/note_presence", first=first))


def forget_loss(store: Connection) -> None:
    with store.clear_errors():
        store.client.hdel(f"{store.root}meta", "lost_at")


def begin_tick(store: Connection, *, alarm: int | None) -> tuple[int, list[str]]:
    now, fleets = store.run("control/begin_tick", alarm=alarm)
    return now, sorted(fleets)


def set_alarm(store: Connection, *, at: int, exactly: bool = False) -> Alarm | None:
    return to_alarm(store.run("runtime/set_alarm", at=at, exactly=exactly))
