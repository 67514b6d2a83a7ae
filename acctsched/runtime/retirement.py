"""Replaces a pool process that a timeout has left with a stuck call or in an unknown state."""

import logging
import os
import time
from collections.abc import Callable

from acctsched.fleets.refresh.resources import Workshop
from acctsched.runtime.heartbeat import Pulse
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import log_outbox, log_without_waiting

# How long an orderly exit may take. Its hooks may need a lock that a stuck call holds.
_EXIT_SECONDS = 10


class _Retirement:
    def __init__(self) -> None:
        # This is not the heartbeat's thread, which may be waiting for Redis.
        self._pulse = Pulse()
        self._task_is_stuck: Callable[[], bool] = lambda: False
        self._has_begun = False
        self._needed_at = 0.0

    def begin(
        self, runtime: Runtime, reason: str, task_is_stuck: Callable[[], bool] | None = None
    ) -> None:
        """Take no new work, let the other calls finish, and exit. Celery starts another process.

        Give `task_is_stuck` if the call is in the task's own thread, and so keeps it from ending.
        """
        self._task_is_stuck = task_is_stuck or self._task_is_stuck
        if self._has_begun:
            return
        self._has_begun, self._needed_at = True, time.monotonic()
        runtime.host.stop_taking_tasks()
        message = "%s Its process %d will be replaced."
        log_without_waiting(logging.WARNING, message, reason, os.getpid())
        workshop = Workshop.of(runtime)
        self._pulse.add(lambda: self._exit_when_done(runtime, workshop))

    def _exit_when_done(self, runtime: Runtime, workshop: Workshop) -> bool:
        runtime.host.exit_if_idle()
        is_stuck, now = self._task_is_stuck(), time.monotonic()
        if workshop.has_live_calls() or (runtime.host.is_running_app_task() and not is_stuck):
            self._needed_at = now
        elif is_stuck or workshop.loop_is_blocked or now > self._needed_at + _EXIT_SECONDS:
            log_outbox.flush(0.2)
            os._exit(1)
        return True


retire_process = _Retirement().begin
