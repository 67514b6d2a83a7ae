"""The holder's side of a lease: renewing it, and knowing when it may have run out."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from acctsched.errors import IncompatibleStore, ScriptFailed, StoreUnavailable
from acctsched.runtime.heartbeat import on_each_heartbeat
from acctsched.runtime.log import log
from acctsched.storage.connection import FleetChanged

Reply = TypeVar("Reply")

_HOST_NAME = socket.gethostname()


class Lease:
    """Keeps a deadline on this process's own clock that is never later than the store's."""

    def __init__(self, length: int, asked_at: float) -> None:
        self._seconds = length / 1000
        self._extended_at = asked_at
        self.lost = False

    @property
    def deadline(self) -> float:
        """When the lease runs out unless it is renewed, by the monotonic clock."""
        return self._extended_at + self._seconds

    @property
    def is_over(self) -> bool:
        """Whether the lease is lost or may have run out."""
        return self.lost or time.monotonic() > self.deadline

    def renew_if_due(self, renew: Callable[[], object]) -> None:
        """Renew it once a tenth of its length has passed."""
        if time.monotonic() - self._extended_at >= self._seconds / 10:
            self.use(renew)

    def use(self, script: Callable[[], Reply], *, extends: bool = True) -> Reply | None:
        """Run a script under the lease, and try again through an outage until the deadline.

        An empty reply means that the lease is lost.
        """
        while not self.lost:
            asked_at = time.monotonic()
            try:
                reply = script()
            except FleetChanged:
                break
            except (IncompatibleStore, ScriptFailed) as error:
                log(logging.ERROR, "%s", str(error))
                break
            except StoreUnavailable:
                if time.monotonic() > self.deadline:
                    break
                time.sleep(0.1)
                continue
            self._extended_at = asked_at if extends and reply else self._extended_at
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

    on_each_heartbeat(keep)
    try:
        yield
    finally:
        done.set()


def process_name() -> str:
    """Name this process as operators see it beside its leases."""
    return f"{_HOST_NAME}:{os.getpid()}"
