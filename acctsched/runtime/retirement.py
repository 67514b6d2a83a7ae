"""Replaces a pool process that a timeout has left with a stuck call or in an unknown state."""

import logging
import os
import time
from collections.abc import Callable

from acctsched.runtime.heartbeat import Heartbeat
from acctsched.runtime.host import Runtime
from acctsched.runtime.log import log
from acctsched.runtime.outbox import log_outbox, message_outbox

# An orderly exit gets this long. Its hooks may wait for a lock that a stuck call has taken.
_EXIT_SECONDS = 10


class _Retirement:
    def __init__(self) -> None:
        # Retirement has its own thread, because the shared heartbeat may be waiting for Redis.
        self._heartbeat = Heartbeat()
        self._task_is_stuck: Callable[[], bool] = lambda: False
        self._has_begun = False
        self._needed_at = 0.0

    def begin(
        self,
        runtime: Runtime,
        reason: str,
        task_is_stuck: Callable[[], bool] | None = None,
        **log_fields: object,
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
        log(logging.WARNING, message, reason, os.getpid(), **log_fields)
        self._heartbeat.add(lambda: self._exit_when_done(runtime))

    def _exit_when_done(self, runtime: Runtime) -> bool:
        runtime.host.exit_if_idle()
        is_stuck, now = self._task_is_stuck(), time.monotonic()
        resources = runtime.resources
        has_calls = resources and resources.has_live_calls()
        is_loop_blocked = resources and resources.loop_is_blocked
        if has_calls or (runtime.host.is_running_app_task() and not is_stuck):
            self._needed_at = now
        elif is_stuck or is_loop_blocked or now > self._needed_at + _EXIT_SECONDS:
            message_outbox.flush(0.2)
            log_outbox.flush(0.2)
            os._exit(1)
        return True


retire_process = _Retirement().begin
