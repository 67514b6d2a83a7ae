"""An account's own record: its last success and its failures."""

import functools
import json
from typing import NamedTuple

DIED = "Its worker process died during the call (a crash, a kill, a freeze or no memory)."
UNREADABLE = "Its stored record was corrupt, so its history starts again."


class Record(NamedTuple):
    """An account's history, stored as a JSON array. lua/lib/records.lua reads it by position."""

    last_success: int | None = None
    failures: int = 0
    error: str | None = None
    failed_at: int | None = None
    # The account has killed a process, so it runs with no other until it succeeds.
    alone: bool = False
    # The account is put off until this instant, by a RetryAfter or a move.
    not_before: int = 0
    # The milliseconds that its last success asked for with `next_in`, if any.
    interval: int = 0

    def dump(self) -> str:
        """Return the record as it is stored."""
        return _dump(self)

    @classmethod
    def load(cls, text: str) -> "Record":
        """Read a stored record. A corrupt one gives an empty record with the error UNREADABLE."""
        try:
            fields = json.loads(text)
        except ValueError:
            fields = None
        fits = isinstance(fields, list) and 0 < len(fields) <= len(_TYPES)
        if fits and all(map(isinstance, fields, _TYPES)):
            return cls(*fields)
        return cls(error=UNREADABLE)

    def after_failure(self, error: str, now: int, *, fatal: bool) -> "Record":
        """Return the record with one more failure. A `fatal` one killed or blocked a process."""
        alone = self.alone or fatal
        return Record(self.last_success, self.failures + 1, error, now, alone, 0, self.interval)


_TYPES = (int | None, int, str | None, int | None, bool, int, int)


# The accounts of a batch that fail in the same words mostly have the same record.
@functools.lru_cache(maxsize=256)
def _dump(record: Record) -> str:
    # Storage format 1 has no interval.
    return json.dumps(record if record.interval else record[:-1])


def safe_since(last_success: int | None, now: int, fleet_created: int) -> int | None:
    """Replace a success that a wrong clock put in the future with the fleet's creation time."""
    return last_success if last_success is None or last_success <= now else min(fleet_created, now)
