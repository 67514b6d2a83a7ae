"""The tick's own bookkeeping."""

from acctsched.store.connection import Connection, optional_int


def read_clock(store: Connection) -> tuple[int, int | None]:
    """Now, and when the last tick ran."""
    now, last_tick = store.run("read_clock")
    return now, optional_int(last_tick)


def begin_tick(store: Connection, *, alarm: int | None) -> tuple[int, list[str]]:
    now, fleets = store.run("begin_tick", alarm=alarm)
    return now, sorted(fleets)


def set_alarm(store: Connection, *, at: int) -> int | None:
    return optional_int(store.run("set_alarm", at=at))
