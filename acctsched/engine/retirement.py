"""Replaces a pool process that a timeout has left with a stuck call or in an unknown state."""

import logging
import os
import time
from collections.abc import Callable

from acctsched.engine.outbox import log_outbox, log_without_waiting
from acctsched.engine.pulse import Pulse
from acctsched.engine.runtime import Runtime
from acctsched.engine.workshop import Workshop

# How long an orderly exit may take. Its hooks may need a lock that a stuck call holds.
_EXIT_SECONDS = 10

# This is not the heartbeat's thread, which may be waiting for Redis.
_pulse = Pulse()


def retire_process(
    runtime: Runtime, reason: str, task_is_stuck: Callable[[], bool] = lambda: False
) -> None:
    """Take no new work, let the other calls finish, and exit. Celery starts another process."""
    host, workshop = runtime.host, Workshop.of(runtime)
    if not host.stop_taking_tasks():
        return
    log_without_waiting(logging.WARNING, "%s Its process %d will be replaced.", reason, os.getpid())
    needed_at = time.monotonic()

    def exit_when_done() -> bool:
        nonlocal needed_at
        host.exit_if_idle()
        is_stuck = task_is_stuck()
        if workshop.has_live_calls() or (host.is_running_app_task() and not is_stuck):
            needed_at = time.monotonic()
        elif is_stuck or workshop.loop_is_blocked or time.monotonic() > needed_at + _EXIT_SECONDS:
            log_outbox.flush(0.2)
            os._exit(1)
        return True

    _pulse.add(exit_when_done)
