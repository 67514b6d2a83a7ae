"""What a handler receives, and what it may raise."""

import asyncio
import functools
from collections.abc import Generator
from concurrent.futures import Future
from datetime import datetime, timedelta
from typing import Any, Protocol

from acctsched.core.durations import Duration, duration_ms
from acctsched.errors import InvalidInput

_MILLISECOND, _YEAR = timedelta(milliseconds=1), timedelta(days=365)


class Park(Exception):
    """Leave this account out of every refresh until `unpark`."""

    def __init__(self, reason: str = "Parked by its handler.") -> None:
        super().__init__(reason)


class AccountOwner(Protocol):
    """The batch that an account came from."""

    def checkpoint(self, account: "Account", cursor: Any) -> Future[None] | None:
        """Save a cursor. Return a future if the save goes on in the background."""

    def fail(self, account: "Account", cause: BaseException | str) -> None:
        """Answer `account.fail`."""

    def plan_next(self, account: "Account", duration: Duration) -> None:
        """Answer `account.next_in`."""

    def interval_of(self, account: "Account") -> timedelta:
        """Answer `account.interval`."""

    def turn_of(self, account: "Account") -> datetime | None:
        """Answer `account.scheduled_for`."""

    def should_stop(self, account: "Account") -> bool:
        """Answer `account.should_stop`."""


def next_in_ms(duration: Duration) -> int:
    # Handlers call this for each account, mostly with a timedelta that is plainly in range.
    if type(duration) is timedelta and _MILLISECOND <= duration <= _YEAR:
        return duration // _MILLISECOND
    return _checked_ms(duration) if isinstance(duration, str) else _checked_ms.__wrapped__(duration)


@functools.lru_cache(maxsize=1024)
def _checked_ms(duration: Duration) -> int:
    if not (length := duration_ms(duration, "The duration for next_in")):
        raise InvalidInput('The duration for next_in must be above zero, such as "30m".')
    return length


class Checkpoint:
    """An async handler awaits this to know that its cursor is saved."""

    def __init__(self, saving: Future[None] | None) -> None:
        self._saving = saving

    def __await__(self) -> Generator[Any, None, None]:
        if self._saving:
            # The save goes ahead even if the call is cancelled.
            yield from asyncio.shield(asyncio.wrap_future(self._saving)).__await__()


class Account:
    """One account, for one call of its fleet's handler."""

    __slots__ = (
        "_interval",
        "_owner",
        "_scheduled_for",
        "_should_stop",
        "cursor",
        "failures",
        "id",
        "last_success",
    )

    def __init__(
        self,
        id: Any,
        last_success: datetime | None = None,
        failures: int = 0,
        cursor: Any = None,
        _owner: AccountOwner | None = None,
    ) -> None:
        #: An int or a str, as the fleet declares.
        self.id = id
        #: None until its first success; then never later than the start of its latest refresh.
        self.last_success = last_success
        #: Failures since its last success.
        self.failures = failures
        #: Any JSON up to 64 kB. What it holds when the call succeeds is saved.
        self.cursor = cursor
        self._owner = _owner

    def __repr__(self) -> str:
        return f"Account({self.id!r}, last_success={self.last_success}, failures={self.failures})"

    @property
    def interval(self) -> timedelta:
        """What its last success asked for with `next_in`, or else its schedule's period.

        On an account that a test has made, this can be set, and is otherwise 15 minutes.
        """
        if self._owner:
            return self._owner.interval_of(self)
        return getattr(self, "_interval", timedelta(minutes=15))

    @interval.setter
    def interval(self, value: timedelta) -> None:
        self._set_in_test("interval", value)

    @property
    def scheduled_for(self) -> datetime | None:
        """The turn that this call stands for, or None for a call out of turn. A test can set it."""
        return self._owner.turn_of(self) if self._owner else getattr(self, "_scheduled_for", None)

    @scheduled_for.setter
    def scheduled_for(self, value: datetime | None) -> None:
        self._set_in_test("scheduled_for", value)

    @property
    def should_stop(self) -> bool:
        """Whether a long call should return early, to go on later from its cursor.

        It is True once the call has timed out, the worker is shutting down, the fleet is paused,
        or the account is parked or removed. A test can set it.
        """
        if self._owner:
            return self._owner.should_stop(self)
        return getattr(self, "_should_stop", False)

    @should_stop.setter
    def should_stop(self, value: bool) -> None:
        self._set_in_test("should_stop", value, advice="Return or raise to end the call.")

    def next_in(self, duration: Duration) -> None:
        """If this call succeeds, the next one is due this long after its start. It applies once."""
        if self._owner:
            self._owner.plan_next(self, duration)
        else:
            self._interval = timedelta(milliseconds=next_in_ms(duration))

    def checkpoint(self, cursor: Any) -> Checkpoint:
        """Set the cursor and save it at once, so that it survives a failure of this call."""
        saving = self._owner.checkpoint(self, cursor) if self._owner else None
        self.cursor = cursor
        return Checkpoint(saving)

    def fail(self, cause: BaseException | str) -> None:
        """Fail one account of a bulk call, as if `cause` were raised for it alone."""
        if self._owner:
            self._owner.fail(self, cause)
        else:
            raise cause if isinstance(cause, BaseException) else RuntimeError(cause)

    def _set_in_test(self, name: str, value: object, advice: str = "Call account.next_in.") -> None:
        if self._owner:
            raise AttributeError(f"A handler cannot set account.{name}. {advice}")
        setattr(self, f"_{name}", value)
