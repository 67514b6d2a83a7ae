"""An alarm is an extra tick, sent with a countdown, for work that falls due between beat's."""

from typing import Any, NamedTuple

from acctsched.storage.connection import Connection, by_name


class Alarm(NamedTuple):
    """A tick for the instant `at`, which is `wait` milliseconds away."""

    at: int
    wait: int

    @classmethod
    def load(cls, reply: list[Any] | None) -> "Alarm | None":
        """Read the reply of `book_alarm` in lua/lib/alarms.lua."""
        return cls(**by_name(reply)) if reply else None


def book_alarm(store: Connection, *, at: int, exactly: bool = False) -> Alarm | None:
    """Return the alarm to send, or None if one is coming by then (with `exactly`, just then)."""
    return Alarm.load(store.run("runtime/set_alarm", at=at, exactly=exactly))
