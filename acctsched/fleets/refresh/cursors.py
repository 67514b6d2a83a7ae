"""A batch's cursors: those that are stored, those to report, and the checkpoints in between."""

import asyncio
import functools
import json
from concurrent.futures import Executor, Future, wait
from typing import Any

from acctsched.core.json_text import to_json
from acctsched.errors import AcctschedError
from acctsched.fleets.refresh import batch_sizes
from acctsched.fleets.refresh.claims import Claim, save_checkpoint
from acctsched.fleets.stored import StoredFleet
from acctsched.runtime.lease import Lease

_MOST_BYTES = 64_000


class Cursors:
    """Keeps the cursors of one claim's accounts as JSON, each by its position in the claim."""

    def __init__(
        self, fleet: StoredFleet, claim: Claim, lease: Lease, executor: Executor | None
    ) -> None:
        self._fleet, self._claim, self._lease, self._executor = fleet, claim, lease, executor
        self.stored = claim.cursors
        #: The cursors that a report stores if their calls have succeeded.
        self.changed: dict[int, str] = {}
        #: For each call that has made a checkpoint, the cursor that the call began with.
        self.checkpointed: dict[int, str] = {}
        #: The latest save of each account that has made a checkpoint on the event loop.
        self.saves: dict[int, Future[None]] = {}
        self._bytes = sum(map(len, self.stored.values()))

    @property
    def fill_a_report(self) -> bool:
        """Whether more would make the report's script slow."""
        return (
            len(self.changed) >= batch_sizes.MAX_CURSORS
            or (bool(self.changed) and self._bytes > 2 * batch_sizes.MAX_CURSOR_BYTES)
            # A checkpoint gives its account a record, which costs a report as much as a failure.
            or len(self.checkpointed) >= batch_sizes.MAX_FAILURES
        )

    @property
    def batch_limit(self) -> int:
        """The most accounts that a later batch should have, if their cursors are like these."""
        return batch_sizes.batch_limit(max(len(self.stored), len(self.changed)), self._bytes)

    def has_advanced(self, at: int) -> bool:
        """Whether the call has stored another cursor than the one it began with."""
        return at in self.checkpointed and self.stored.get(at, "null") != self.checkpointed[at]

    def drop(self, at: int) -> None:
        """Remove a stored cursor."""
        self.stored[at] = "null"
        self._store(at, "null")

    def load(self, at: int) -> Any:
        """Return a stored cursor. Raise ValueError if it is corrupt."""
        return json.loads(self.stored.get(at, "null"))

    def note(self, at: int, cursor: Any) -> None:
        """Keep a cursor for the report, if it has changed."""
        text = to_json(cursor, "A cursor", _MOST_BYTES)
        if text != self.stored.get(at, "null"):
            self.changed[at] = text
            self._bytes += len(text)

    def checkpoint(self, at: int, cursor: Any) -> Future[None] | None:
        """Save a cursor now. On the event loop, return a future instead of waiting for Redis."""
        text = to_json(cursor, "A cursor", _MOST_BYTES)
        self.checkpointed.setdefault(at, self.stored.get(at, "null"))
        save = functools.partial(self._save, at, text, self.saves.get(at))
        if self._executor and _is_on_event_loop():
            self.saves[at] = saving = self._executor.submit(save)
            return saving
        save()
        return None

    def _save(self, at: int, text: str, earlier: Future[None] | None) -> None:
        if earlier:
            wait([earlier])
        if not self._store(at, text):
            raise AcctschedError("This call has lost its lease, so its checkpoint was not saved.")
        self.stored[at] = text

    def _store(self, at: int, text: str) -> bool | None:
        save = functools.partial(save_checkpoint, self._fleet, self._claim, at, text)
        return self._lease.use(save, extends=False)


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
