"""Follows the worker's main loop, so that a probe can tell a hang from a wait."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from celery import bootsteps

from acctsched.celery_integration import internals
from acctsched.celery_integration.vitals import this_worker
from acctsched.runtime.heartbeat import Heartbeat

# The shared heartbeat may be waiting for Redis.
_heartbeat = Heartbeat()


class FollowMainLoop(bootsteps.Step):
    def __init__(self, parent: Any, **options: Any) -> None:
        super().__init__(parent, **options)
        internals.around_main_loop(parent, _consuming)
        internals.on_each_loop_pass(parent, _note_pass)
        internals.around_connecting(parent, _waiting_for_broker)
        internals.around_inline_tasks(parent, this_worker.in_task)


def _note_pass() -> None:
    this_worker.enter("consuming")
    this_worker.pulse()


@contextlib.contextmanager
def _consuming() -> Iterator[None]:
    try:
        yield
    except (SystemExit, KeyboardInterrupt):
        # A shutdown by remote control comes with no signal.
        this_worker.enter("stopping")
        raise
    finally:
        this_worker.enter("connecting")


@contextlib.contextmanager
def _waiting_for_broker() -> Iterator[None]:
    """This wait may rightly last for ever, so a thread keeps up the pulse meanwhile."""
    done = threading.Event()

    def pulse() -> bool:
        this_worker.pulse()
        return not done.is_set()

    _heartbeat.add(pulse)
    try:
        yield
    finally:
        done.set()
