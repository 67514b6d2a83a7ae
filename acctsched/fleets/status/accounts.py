"""What users read about single accounts and their errors, made from what is stored."""

import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from acctsched.core.durations import to_datetime
from acctsched.core.secrets import mask_stored
from acctsched.fleets.causes import cause_id, cause_of
from acctsched.fleets.ids import AccountId
from acctsched.fleets.records import safe_since
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import StoredAccount
from acctsched.limits.quota import name_and_key
from acctsched.limits.stored import Limit

AccountState = Literal["new", "ok", "failing", "parked"]


@dataclass(frozen=True)
class AccountStatus:
    """One account, as `fleet.describe` gives it."""

    id: AccountId
    state: AccountState
    #: Its schedule in words, and whether that is its own rather than the fleet's.
    schedule: str
    has_own_schedule: bool
    #: Its place among the `slots` of that schedule.
    slot: int
    slots: int
    last_success: datetime | None
    error: str | None
    #: The id of that error's cause, for `fleet.find_cause`.
    cause: str | None
    failures: int
    failed_at: datetime | None
    #: The first of its failures since its last success.
    failing_since: datetime | None
    stale: bool
    #: What its last success asked for with `next_in`.
    next_in: timedelta | None
    #: None while it is parked. While it is `waitlisted`, its turn there decides instead.
    next_due: datetime | None
    #: Why it is parked.
    parked: str | None
    #: Whether a worker has it under a lease at this moment.
    running: bool
    #: True from `refresh_now` until the call that it asked for has ended.
    requested: bool
    cursor: Any
    #: The end of its own RetryAfter, while that lasts.
    not_before: datetime | None
    #: What it waits for, if `take` has put it off. It is then called in its turn there.
    waitlisted: "Waitlisted | None"

    @classmethod
    def of(cls, fleet: StoredFleet, account: StoredAccount) -> "AccountStatus":
        """Make one from a stored account, with secrets masked."""
        record, is_parked = account.record, account.parked is not None
        unparked: AccountState = "new" if record.last_success is None else "ok"
        since = safe_since(record.last_success, account.read_at, fleet.number("created"))
        schedule, first_failure = fleet.schedule_from(account.schedule), record.failed_at
        if record.failures > 1 and account.failing_since:
            first_failure = int(account.failing_since)
        cause = account.cause if account.parked is None else cause_of(account.parked)
        return cls(
            id=fleet.ids_of([account.key])[0],
            state="parked" if is_parked else "failing" if record.error else unparked,
            schedule=schedule.in_words(),
            has_own_schedule=account.schedule is not None,
            slot=account.slot % SLOTS_PER_SCHEDULE,
            slots=schedule.slots,
            last_success=to_datetime(since),
            error=mask_stored(account.parked if is_parked else record.error),
            cause=None if cause is None else cause_id(cause),
            failures=record.failures,
            failed_at=to_datetime(record.failed_at),
            failing_since=to_datetime(first_failure),
            stale=account.is_stale,
            next_in=timedelta(milliseconds=record.interval) or None,
            next_due=None if is_parked else to_datetime(max(account.next_due, record.not_before)),
            parked=mask_stored(account.parked),
            running=account.running,
            requested=bool(account.requested),
            not_before=to_datetime(record.not_before)
            if record.not_before > account.read_at
            else None,
            cursor=_cursor(account.cursor),
            waitlisted=Waitlisted.of(account),
        )


@dataclass(frozen=True)
class Waitlisted:
    """An account's place among those of its fleet that wait for a quota, or for one key of it."""

    quota: str
    #: The key, with any secret in it masked.
    key: str | None
    #: How many accounts are to go before it.
    ahead: int
    #: The key as it was given, for `scheduler.quota`. It is not printed.
    exact_key: str | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, account: StoredAccount) -> "Waitlisted | None":
        """Return the account's place, or None if it is not on the waitlist."""
        if account.waits_for_bucket is None:
            return None
        quota, key = name_and_key(account.waits_for_bucket)
        return cls(quota, mask_stored(key), account.accounts_ahead, key)


@dataclass(frozen=True)
class Forecast:
    """When the quota of an account on a waitlist can serve it, if no other caller comes first."""

    #: The limit that decides it, or None if the quota could serve it now.
    limit: Limit | None
    #: None while that depends on calls in flight whose length is not known.
    at: datetime | None


@dataclass(frozen=True)
class Cause:
    """Accounts that are failing, or parked, for the same reason."""

    id: str
    #: The error as one of its accounts has it.
    error: str
    accounts: int
    #: A few of its accounts.
    ids: list[AccountId]
    traceback: str | None
    parked: bool
    #: Whether `accounts` comes from a sample.
    estimated: bool = False
    #: The file and function that raised its exception, in the user's own code if it passed any.
    where: str | None = None
    #: Its HTTP status code.
    status: int | None = None


def _cursor(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except ValueError:
        return None
