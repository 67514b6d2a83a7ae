"""The one clock that all processes share. Instants are whole milliseconds since the Unix epoch."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Clock:
    """Redis's own clock. A simulation puts a manual one in its place."""

    #: Whether time stands still while a process works, so that no change may take time to notice.
    stands_still = False

    def reading(self) -> dict[str, int] | None:
        """Return the `clock` of storage/lua/lib/store.lua, or None to let the script read it."""
        return None

    def later(self, instant: int, seconds: float) -> int:
        """Return the time once `seconds` have passed in this process since `instant`."""
        return instant + int(seconds * 1000)

    def estimate(self) -> int:
        """Return the time without asking Redis. This host's clock may be off."""
        return int(time.time() * 1000)

    def monotonic(self) -> float:
        """Return seconds for timing a wait in this process."""
        return time.monotonic()

    def wait(self, seconds: float, receive: Callable[[float], bool]) -> None:
        """Let `seconds` pass, unless `receive`, which blocks for up to as long, gets something."""
        receive(seconds)


class ClockReading(NamedTuple):
    """What lua/read_clock.lua returns."""

    now: int
    last_tick: int | None = None
    #: When a worker last found that Redis had lost its data.
    lost_at: int | None = None
