"""What code declares about a fleet, checked."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from acctsched.core.checks import check_choice, check_count, check_name
from acctsched.core.durations import Duration, duration_ms
from acctsched.errors import InvalidInput
from acctsched.fleets.ids import IdType
from acctsched.fleets.refresh.batch_sizes import MAX_AT_ONCE
from acctsched.fleets.schedules import Cron, Schedule
from acctsched.fleets.slots import Placement
from acctsched.limits.quota import AnyQuota

Handler = Callable[[Any], object]


@dataclass(frozen=True, kw_only=True)
class FleetDefinition:
    """The options of `scheduler.fleet`."""

    name: str
    every: Duration | Cron
    ids: IdType
    placement: Placement
    timeout: Duration
    retries: int
    catch_up: int
    queue: str | None
    concurrency: int | None
    bulk: int | None
    quotas: Sequence[AnyQuota]
    breaker: bool
    first_run: Literal["slot", "now"] = "slot"
    backoff: Duration | None = None
    paced: bool = False
    is_async: bool = False

    def __post_init__(self) -> None:
        check_name(self.name, "fleet")
        if self.ids not in (int, str):
            raise InvalidInput(f"ids must be int or str, not {self.ids!r}.")
        check_choice(self.placement, "placement", "modulo", "hash")
        if not self.timeout_ms:
            raise InvalidInput('timeout must be above zero, such as "60s".')
        check_count(self.retries, "retries")
        check_count(self.catch_up, "catch_up")
        check_choice(self.first_run, "first_run", "slot", "now")
        if self.backoff is not None and not self.backoff_ms:
            raise InvalidInput('backoff must be above zero, such as "1d".')
        if self.queue is not None:
            check_name(self.queue, "queue")
        if self.concurrency is not None:
            check_count(self.concurrency, "concurrency", least=1, most=10_000)
        if self.bulk is not None:
            check_count(self.bulk, "bulk", least=1, most=1000)

    @property
    def calls_at_once(self) -> int:
        """The concurrency in each process, with its default filled in."""
        return self.concurrency or (10 if self.is_async else 1)

    @property
    def group(self) -> int:
        """How many accounts go together when work is run again after a death."""
        return min(MAX_AT_ONCE, self.calls_at_once * (self.bulk or 1))

    @property
    def fatal_deaths(self) -> int:
        """How many process deaths it takes to narrow a batch down to the account to blame."""
        return 2 if self.group == 1 else 3

    @functools.cached_property
    def timeout_ms(self) -> int:
        """The timeout of one call."""
        return duration_ms(self.timeout, "timeout")

    @functools.cached_property
    def backoff_ms(self) -> int:
        """The longest wait of an account that keeps failing, or 0 if it leaves out no turn."""
        return 0 if self.backoff is None else duration_ms(self.backoff, "backoff")

    def schedule(self, tick: int) -> Schedule:
        """Return the fleet's own schedule. Raise InvalidInput if it does not fit this tick."""
        return Schedule.of(self.every, tick, f"fleet {self.name!r}")


class FleetCode(NamedTuple):
    """A fleet as this process has it from the code."""

    definition: FleetDefinition
    handler: Handler
