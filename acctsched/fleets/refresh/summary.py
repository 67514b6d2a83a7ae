"""What one refresh task did, for its result and the log."""

import functools
import logging
from dataclasses import dataclass, field
from typing import Any

from acctsched.core.secrets import masked_error, safe_traceback
from acctsched.fleets.ids import AccountId
from acctsched.runtime.outbox import log_outbox, log_without_waiting, logger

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

    def log_failure(self, account_id: AccountId, reason: str, error: BaseException | None) -> None:
        """Log and list only the first few, so that an outage floods neither Flower nor the log."""
        if len(self.failed_ids) < _MOST_NAMED:
            self.failed_ids.append(account_id)
            subject = f"Account {account_id!r} of fleet {self.fleet!r}"
            if error:
                log_failure(subject, reason, error)
            else:
                # The heartbeat or a signal handler may be the one that found this failure.
                log_outbox.put(functools.partial(log_failure, subject, reason, None))

    def log_park(self, account_id: AccountId, reason: str) -> None:
        self.parked += 1
        if self.parked <= _MOST_NAMED:
            message = "Account %r of fleet %r was parked by its handler: %s"
            log_without_waiting(logging.WARNING, message, account_id, self.fleet, reason)

    def result(self) -> dict[str, Any]:
        optional = ("put_off", "parked", "running", "copied")
        return {name: value for name, value in vars(self).items() if value or name not in optional}


def log_failure(subject: str, reason: str, error: BaseException | None) -> None:
    if not logger.isEnabledFor(logging.ERROR):
        return
    masked = masked_error(error) if error else None
    exc_info = (type(masked), masked, masked.__traceback__) if masked else None
    record = logger.makeRecord(
        logger.name, logging.ERROR, __file__, 0, "%s failed: %s", (subject, reason), exc_info
    )
    if masked:
        # Formatters print this in place of their own traceback, whose source lines are unmasked.
        record.exc_text = safe_traceback(masked)
    logger.handle(record)
