"""The heartbeat: a thread that renews leases and checks timeouts ten times a second.

A watcher that blocks would cost the process its leases. So a watcher may wait for Redis and for
nothing else, and publishes and logs through an outbox.
"""

import logging
import os
import threading
import time
from collections.abc import Callable

from acctsched.core.secrets import safe_traceback
from acctsched.runtime.log import log

_INTERVAL_SECONDS = 0.1

# A watcher returns whether it is to be called again.
Watcher = Callable[[], bool]


class _ThisThread(threading.local):
    is_heartbeat = False


this_thread = _ThisThread()


class Heartbeat:
    """Calls its watchers on one thread, which runs only while there are any."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._watchers: list[Watcher] = []
        self._lock = threading.Lock()
        self._beating = False

    def add(self, watcher: Watcher) -> None:
        """Call `watcher` on each beat, until it returns False."""
        with self._lock:
            self._watchers.append(watcher)
            if not self._beating:
                threading.Thread(target=self._beat, name="acctsched-heartbeat", daemon=True).start()
                self._beating = True

    def _beat(self) -> None:
        this_thread.is_heartbeat = True
        while True:
            time.sleep(_INTERVAL_SECONDS)
            with self._lock:
                watchers, self._watchers = self._watchers, []
                if not watchers:
                    self._beating = False
                    return
            staying = list(filter(_goes_on, watchers))
            with self._lock:
                self._watchers += staying


def _goes_on(watcher: Watcher) -> bool:
    try:
        return watcher()
    except Exception as error:
        log(logging.ERROR, "A heartbeat failed.\n%s", safe_traceback(error))
        return True


on_each_heartbeat = Heartbeat().add
