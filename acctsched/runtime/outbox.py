"""Acts on behalf of threads that must not wait for the broker, a log handler or Redis."""

import contextlib
import contextvars
import functools
import logging
import os
import queue
import threading
import time
from collections.abc import Callable

from acctsched.core.secrets import describe_error

logger = logging.getLogger("acctsched")

# Further actions are dropped. Redis still has the work that a dropped message was for.
_MOST_WAITING = 1000


class Outbox:
    """Runs actions in order, on a thread of its own."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def put(self, action: Callable[[], object], *, wait: float = 0) -> bool:
        """Queue an action, and wait up to `wait` seconds for it unless the outbox is blocked.

        Return False if it was dropped.
        """
        if self._actions.qsize() >= _MOST_WAITING:
            return False
        if self._unstarted.acquire(blocking=False):
            # Sentry would give the thread the tags of whichever call happened to start it.
            run = functools.partial(contextvars.Context().run, self._run)
            threading.Thread(target=run, name=self._name, daemon=True).start()
        now, done = time.monotonic(), threading.Event()
        busy_for = now - (self._busy_since or now)
        self._actions.put((action, done))
        if wait > busy_for:
            done.wait(wait - busy_for)
        return True

    def flush(self, seconds: float) -> None:
        """Wait up to `seconds` for the actions that are queued."""
        if self._unstarted.locked():
            self.put(lambda: None, wait=seconds)

    def _reset(self) -> None:
        self._actions: queue.SimpleQueue[tuple[Callable[[], object], threading.Event]]
        self._actions = queue.SimpleQueue()
        self._unstarted = threading.Lock()
        self._busy_since: float | None = None

    def _run(self) -> None:
        while True:
            action, done = self._actions.get()
            self._busy_since = time.monotonic()
            try:
                action()
            except Exception as error:
                with contextlib.suppress(Exception):  # The action may have been a broken log call.
                    logger.error("The thread %s failed: %s", self._name, describe_error(error))
            self._busy_since = None
            done.set()


# Each has its own, so that a frozen broker, a blocked log and a lost Redis hold up nothing else.
message_outbox = Outbox("acctsched-messages")
log_outbox = Outbox("acctsched-log")
hand_back_outbox = Outbox("acctsched-hand-backs")
