"""One thread for each process, which watches over whatever is in progress.

A watcher may wait for Redis and for nothing else, so it publishes and logs through an outbox.
"""

import logging
import os
import threading
import time
from collections.abc import Callable

from acctsched.core.secrets import safe_traceback
from acctsched.runtime.outbox import log_without_waiting

_PULSE_SECONDS = 0.1

# Returns whether it is to run again.
Watcher = Callable[[], bool]


class _ThisThread(threading.local):
    is_heartbeat = False


this_thread = _ThisThread()


class Pulse:
    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._watchers: list[Watcher] = []
        self._lock = threading.Lock()
        self._beating = False

    def add(self, watcher: Watcher) -> None:
        with self._lock:
            self._watchers.append(watcher)
            if not self._beating:
                threading.Thread(target=self._beat, name="acctsched-pulse", daemon=True).start()
                self._beating = True

    def _beat(self) -> None:
        this_thread.is_heartbeat = True
        while True:
            time.sleep(_PULSE_SECONDS)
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
        log_without_waiting(logging.ERROR, "A heartbeat failed.\n%s", safe_traceback(error))
        return True


on_each_pulse = Pulse().add
