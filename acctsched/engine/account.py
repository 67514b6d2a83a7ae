"""What a handler receives."""

from datetime import datetime
from typing import Any


class Account:
    """One account, for one call of its fleet's handler."""

    __slots__ = ("failures", "id", "last_success")

    def __init__(self, id: Any, last_success: datetime | None = None, failures: int = 0) -> None:
        #: An int or a str, as the fleet declares.
        self.id = id
        #: None until its first success; then never later than the start of its latest one.
        self.last_success = last_success
        #: Failures since its last success.
        self.failures = failures

    def __repr__(self) -> str:
        return f"Account({self.id!r}, last_success={self.last_success}, failures={self.failures})"
