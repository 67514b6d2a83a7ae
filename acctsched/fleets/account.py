"""What a handler receives, and what it may raise."""

import asyncio
from collections.abc import Generator
from concurrent.futures import Future
from datetime import datetime
from typing import Any, Literal, Protocol

from acctsched.core.checks import check_choice
from acctsched.core.durations import Duration, instant_ms, seconds_or_duration_ms

_LONGEST_DELAY = 30 * 86_400_000


class RetryAfter(Exception):
    """Raise this to put off the account, or with `scope="quota"` all calls. It is no failure.

    `delay` is seconds, a duration or a datetime.
    """

    def __init__(
        self, delay: Duration | float | datetime, scope: Literal["account", "quota"] = "account"
    ) -> None:
        super().__init__(delay, scope)
        check_choice(scope, "scope", "account", "quota")
        self.scope = scope
        self._is_instant = isinstance(delay, datetime)
        if isinstance(delay, datetime):
            self._ms = instant_ms(delay, "The delay")
        else:
            self._ms = seconds_or_duration_ms(delay, "The delay")

    def wait_ms(self, now: int) -> int:
        """Return the wait from `now` on the scheduler's clock, which this host's may not be."""
        return max(1, min(self._ms - now if self._is_instant else self._ms, _LONGEST_DELAY))


class Park(Exception):
    """Leave this account out of every refresh until `unpark`."""

    def __init__(self, reason: str = "Parked by its handler.") -> None:
        super().__init__(reason)


class AccountOwner(Protocol):
    """The batch that an account came from."""

    def checkpoint(self, account: "Account", cursor: Any) -> Future[None] | None:
        """Save a cursor. Return a future if the save goes on in the background."""

    def fail(self, account: "Account", cause: BaseException | str) -> None: ...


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

    __slots__ = ("_owner", "cursor", "failures", "id", "last_success")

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
