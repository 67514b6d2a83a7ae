"""A lease as its holder sees it."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from acctsched.errors import IncompatibleStore, ScriptFailed, StoreUnavailable
from acctsched.runtime.heartbeat import on_each_pulse
from acctsched.runtime.outbox import log_without_waiting
from acctsched.storage.connection import FleetChanged

Reply = TypeVar("Reply")


class Lease:
    """Keeps a deadline on this process's own clock that is never later than the store's."""

    def __init__(self, length: int, asked_at: float) -> None:
        self._seconds = length / 1000
        self._extended_at = asked_at
        self.lost = False

    @property
    def deadline(self) -> float:
        return self._extended_at + self._seconds

    def renew_if_due(self, renew: Callable[[], object]) -> None:
        if time.monotonic() - self._extended_at >= self._seconds / 10:
            self.use(renew)

    def use(self, script: Callable[[], Reply], *, extends: bool = True) -> Reply | None:
        """Run a script that extends or ends the lease, trying again while the lease lasts."""
        while not self.lost:
            asked_at = time.monotonic()
            try:
                reply = script()
            except FleetChanged:
                break
            except (IncompatibleStore, ScriptFailed) as error:
                log_without_waiting(logging.ERROR, "%s", str(error))
                break
            except StoreUnavailable:
                if time.monotonic() > self.deadline:
                    break
                time.sleep(0.1)
                continue
            self._extended_at = asked_at if extends else self._extended_at
            self.lost = not reply
            return reply
        self.lost = True
        return None


@contextlib.contextmanager
def kept_lease(length: int, renew: Callable[[], object]) -> Iterator[None]:
    """Renew a lease that was just taken, for as long as the block runs."""
    lease, done = Lease(length, time.monotonic()), threading.Event()

    def keep() -> bool:
        if not done.is_set():
            lease.renew_if_due(renew)
        return not done.is_set()

    on_each_pulse(keep)
    try:
        yield
    finally:
        done.set()
