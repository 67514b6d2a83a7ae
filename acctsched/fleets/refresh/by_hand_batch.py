"""The batch of one account that `acctsched run` calls. It reports once, at its end, or never."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from acctsched.core.secrets import safe_text
from acctsched.fleets.account import Park
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.claims import Outcome, renew_batch
from acctsched.fleets.refresh.cursors import Cursors
from acctsched.limits.retry_after import RetryAfter


@dataclass(frozen=True)
class CallResult:
    """How the call ended."""

    outcome: Literal["ok", "failed", "put_off", "parked"]
    #: Why it is not "ok", with secrets masked.
    reason: str | None
    #: What a failed call raised, if anything.
    error: BaseException | None
    seconds: float
    #: The cursor that the next call is to get, if the outcome is saved.
    cursor: Any
    is_saved: bool


class ByHandBatch(Batch):
    """A batch of one account that keeps what its call raised, to show it to the user."""

    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        self._cause: BaseException | str | None = None
        self._error: BaseException | None = None
        self._task: asyncio.Task[Any] | None = None
        if self.is_async:
            self.wrappers = [*self.wrappers, self._following_task]

    @property
    def has_started(self) -> bool:
        """Whether the call has started, which a quota may have prevented."""
        return bool(self._started)

    def keep_lease(self) -> None:
        """Renew the lease. The heartbeat calls this in place of `watch`, which would report."""
        with self._reporting:
            if not self.is_settled:
                renew = functools.partial(renew_batch, self.fleet, self._claim.holder)
                self._lease.renew_if_due(renew)

    def cancel(self) -> None:
        """Cancel an async call. A plain one has had the interrupt itself."""
        if self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def finish(self) -> CallResult:
        """Store the outcome, and return it."""
        seconds, problem = sum(self.endings.call_times), self._problems.get(0)
        changed = None if problem else self.cursors.changed.get(0)
        cursor = json.loads(changed) if changed else self.cursors.load(0)
        ended = functools.partial(
            CallResult, error=None, seconds=seconds, cursor=cursor, is_saved=self._save()
        )
        if problem is None:
            return ended("ok", None)
        if isinstance(cause := self._cause, Park | RetryAfter):
            return ended("parked" if isinstance(cause, Park) else "put_off", safe_text(str(cause)))
        if isinstance(problem, Outcome):
            return ended("put_off", f"{self.timeout_reason} It had made a new checkpoint.")
        return ended("failed", problem.reason, error=self._error)

    def note_problem(
        self, at: int, cause: BaseException | str, *, fatal: bool = False, group: int = 1
    ) -> None:
        """Also keep the first cause, and the first exception."""
        if at not in self._problems:
            self._cause = cause
        # A timeout is noted first, and what it raises then shows where the call was.
        if self._error is None and isinstance(cause, BaseException):
            self._error = cause
        super().note_problem(at, cause, fatal=fatal, group=group)

    @contextlib.contextmanager
    def _following_task(self, *_: object) -> Iterator[None]:
        """Keep the call's asyncio task for `cancel`, and what a timeout has raised in it."""
        self._task = asyncio.current_task()
        try:
            yield
        except TimeoutError as error:
            self._error = error.__cause__ if self.timed_out else self._error
            raise

    def _report(self, stuck: set[int] | None = None) -> None:
        """An early report would lose what release_by_hand.lua needs, so only `_save` makes one."""

    def _save(self) -> bool:
        super()._report()
        return not self._lease.lost


class _UnsavedCursors(Cursors):
    def _store(self, at: int, text: str) -> bool:
        return True


class UnsavedBatch(ByHandBatch):
    """Stores no outcome, checkpoint or hold."""

    _cursors_type = _UnsavedCursors

    def _save(self) -> bool:
        return False

    def _put_off(self, at: int, request: RetryAfter, group: int) -> Outcome:
        return Outcome(self._claim.key(at), "put_off", self._claim.record(at))
