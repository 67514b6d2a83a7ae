"""One thread for each process, which watches over whatever calls are in progress."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from acctsched.engine.runtime import logger

_PULSE_SECONDS = 0.1


class _Pulse:
    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._actions: list[Callable[[], None]] = []
        self._lock = threading.Lock()
        self._beating = False

    @contextlib.contextmanager
    def running(self, action: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._actions.append(action)
            if not self._beating:
                threading.Thread(target=self._beat, name="acctsched-pulse", daemon=True).start()
                self._beating = True
        try:
            yield
        finally:
            with self._lock:
                self._actions.remove(action)

    def _beat(self) -> None:
        idle_pulses = 0
        while True:
            time.sleep(_PULSE_SECONDS)
            with self._lock:
                actions = list(self._actions)
                idle_pulses = 0 if actions else idle_pulses + 1
                if idle_pulses > 10:
                    self._beating = False
                    return
            for action in actions:
                try:
                    action()
                except Exception:
                    logger.exception("A heartbeat failed.")


# The action may run once more just after its block has ended.
on_each_pulse = _Pulse().running
