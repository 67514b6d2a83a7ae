"""What one refresh task did, for its result and the log."""

from dataclasses import dataclass, field
from typing import Any

from acctsched.fleets.ids import AccountId

_MOST_NAMED = 10


@dataclass
class RefreshSummary:
    """The counts of one refresh task, over all its batches."""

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
    #: Whether it has claimed any account. This is not in the result.
    has_claimed: bool = False

    def count(self, ok: int, failed: int, *, put_off: int) -> None:
        """Add the accounts of one report."""
        self.ok += ok
        self.failed += failed
        self.put_off += put_off

    def name_as_failed(self, account_id: AccountId) -> bool:
        """List a failed account, and return True, unless ten are. An outage must flood no log."""
        if has_room := len(self.failed_ids) < _MOST_NAMED:
            self.failed_ids.append(account_id)
        return has_room

    def result(self) -> dict[str, Any]:
        """Return the task's result, as Celery stores and shows it."""
        optional = ("put_off", "parked", "running", "copied")
        shown = {name: value for name, value in vars(self).items() if name != "has_claimed"}
        return {name: value for name, value in shown.items() if value or name not in optional}
