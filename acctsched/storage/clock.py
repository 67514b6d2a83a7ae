"""The one clock that all processes share. Instants are whole milliseconds since the Unix epoch."""

from typing import NamedTuple


class Clock:
    """Redis's own clock. A simulation puts a manual one in its place."""

    def reading(self) -> dict[str, int] | None:
        """Return the `clock` of storage/lua/lib/store.lua, or None to let the script read it."""
        return None

    def later(self, instant: int, seconds: float) -> int:
        """Return the time once `seconds` have passed in this process since `instant`."""
        return instant + int(seconds * 1000)


class ClockReading(NamedTuple):
    now: int
    last_tick: int | None = None
    #: When a worker last found that Redis had lost its data.
    lost_at: int | None = None
