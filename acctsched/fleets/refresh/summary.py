"""What one refresh task did, for its result and the log."""

import logging
from dataclasses import dataclass, field
from typing import Any

from acctsched.fleets.ids import AccountId
from acctsched.runtime.log import log_now

_MOST_NAMED = 10


@dataclass
class RefreshSummary:
    fleet: str
    slot: int | None
    ok: int = 0
    failed: int = 0
    failed_ids: list[AccountId] = field(default_factory=list)
    # These four are in the result only when they are not zero.
    put_off: int = 0
    parked: int = 0
    running: int = 0
    copied: int = 0

    def count(self, ok: int, failed: int, *, put_off: int) -> None:
        self.ok += ok
        self.failed += failed
        self.put_off += put_off

    def name_as_failed(self, account_id: AccountId) -> bool:
        """Return whether it is among the first few, as an outage must flood no result or log."""
        if has_room := len(self.failed_ids) < _MOST_NAMED:
            self.failed_ids.append(account_id)
        return has_room

    def result(self) -> dict[str, Any]:
        optional = ("put_off", "parked", "running", "copied")
        return {name: value for name, value in vars(self).items() if value or name not in optional}


def log_failure(subject: str, reason: str, error: BaseException | None) -> None:
    log_now(logging.ERROR, "%s failed: %s", subject, reason, error=error)
