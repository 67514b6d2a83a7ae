"""What the engine needs from its surroundings: a store, declared code, and a way to send."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from acctsched.engine.account import Account
from acctsched.rules.definition import FleetDefinition
from acctsched.rules.secrets import describe_error
from acctsched.store.connection import Connection
from acctsched.store.wakeups import Wakeups

logger = logging.getLogger("acctsched")

Handler = Callable[[Account], object]


class FleetCode(NamedTuple):
    definition: FleetDefinition
    handler: Handler


class Host(Protocol):
    """Celery, or a simulation of it."""

    def send_wakeups(self, wakeups: Wakeups) -> None: ...

    def send_alarm(self, at: int, wait: int) -> None:
        """Run an extra tick for the instant `at`, in `wait` milliseconds."""

    def is_stopping(self) -> bool: ...

    def is_worker(self) -> bool:
        """Whether this process runs handlers."""

    def replaces_process(self) -> bool:
        """Whether this process may be ended to stop a call, as another will take its place."""


@dataclass(frozen=True)
class Runtime:
    store: Connection
    host: Host
    fleets: Mapping[str, FleetCode]

    @property
    def turn_seconds(self) -> float:
        """How long a task keeps its process before ticks and other fleets get theirs."""
        return min(self.store.tick / 6000, 10)

    def wake(self, wakeups: Wakeups) -> None:
        """The work stays due in Redis, so a failed send only costs time."""
        try:
            if wakeups.slots:
                self.host.send_wakeups(wakeups)
        except Exception as error:
            logger.warning(
                "Could not wake a worker for fleet %r; the next tick tries again. %s",
                wakeups.fleet,
                describe_error(error),
            )
