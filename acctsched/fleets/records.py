"""The record of an account that differs from its slot, and how a call changes it."""

import json
from typing import NamedTuple

DIED = "Its worker process died during the call (a crash, a kill, a freeze or no memory)."
UNREADABLE = "Its stored record was corrupt, so its history starts again."
# Up to so many parked accounts are routine, whatever share of their fleet they are.
FEW_PARKED = 10


class Record(NamedTuple):
    last_success: int | None = None
    failures: int = 0
    error: str | None = None
    failed_at: int | None = None
    # It has killed a process, so it runs with no other account until it succeeds.
    alone: bool = False
    # Its handler raised RetryAfter.
    not_before: int = 0

    def dump(self) -> str:
        return json.dumps(self)

    @classmethod
    def load(cls, text: str) -> "Record":
        try:
            fields = json.loads(text)
        except ValueError:
            fields = None
        fits = isinstance(fields, list) and 0 < len(fields) <= len(_TYPES)
        if fits and all(map(isinstance, fields, _TYPES)):
            return cls(*fields)
        return cls(error=UNREADABLE)

    def after_failure(self, error: str, now: int, *, fatal: bool) -> "Record":
        return Record(self.last_success, self.failures + 1, error, now, self.alone or fatal)


_TYPES = (int | None, int, str | None, int | None, bool, int)


def retry_step(failures: int, retries: int, step: int, regular_turn: int | None) -> int | None:
    """When to try again: after 1, 2, 4... steps. None leaves it to the regular turn."""
    if failures > retries:
        return None
    retry = step + (1 << min(failures - 1, 20))
    return retry if regular_turn is None or retry < regular_turn else None


def safe_since(last_success: int | None, now: int, fleet_created: int) -> int | None:
    """A time stamped while the clock was ahead is no use as `since`. The fleet's birth is safe."""
    return last_success if last_success is None or last_success <= now else min(fleet_created, now)
