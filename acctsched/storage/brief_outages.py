"""Carries a task through a dropped connection. If it failed, its work would wait for a tick."""

import time
from collections.abc import Callable
from typing import TypeVar

from acctsched.errors import StoreUnavailable
from acctsched.storage.connection import Connection

# The wait is short, as it keeps a process from the app's own tasks.
_LONGEST_SECONDS, _PAUSE_SECONDS = 5.0, 0.1

Result = TypeVar("Result")


def retry_briefly(store: Connection, action: Callable[[bool], Result]) -> Result:
    """Run `action`, and again for up to a step while Redis is away. It is told if it is a repeat.

    Ticks would pile up in a long outage, ahead of the app's tasks. So a process waits only once.
    After each failed try it then makes no other for as long as that one took, up to 5 s.
    """
    if time.monotonic() < (store.next_try_at or 0):
        raise StoreUnavailable("Redis has just failed to answer, so this task did not ask it.")
    ends = time.monotonic() + min(store.tick / 1000, _LONGEST_SECONDS)
    is_repeat = store.next_try_at is not None
    while True:
        began = time.monotonic()
        try:
            result = action(is_repeat)
        except StoreUnavailable:
            if store.clock.stands_still:
                raise
            if (now := time.monotonic()) > ends or store.next_try_at:
                store.next_try_at = now + min(now - began, _LONGEST_SECONDS)
                raise
            time.sleep(_PAUSE_SECONDS)
            is_repeat = True
        else:
            store.next_try_at = None
            return result
