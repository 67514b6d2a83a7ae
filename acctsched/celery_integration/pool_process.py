"""What a prefork process knows of its own tasks, and how it leaves the pool."""

import gc
import os
import signal
import threading
import time
from types import FrameType
from typing import Any

from celery import signals

from acctsched.celery_integration import internals, worker_files
from acctsched.celery_integration.names import REFRESH_TASK, TICK_TASK
from acctsched.runtime.heartbeat import Heartbeat
from acctsched.runtime.host import CallsInFlight

# This signal has no effect by default, so a handler for it takes nothing from the app.
_EXIT_IF_IDLE = signal.SIGWINCH
# A task that is still running this long after its hard time limit is killed, with any calls.
_UNWIND_SECONDS = 1.0


class PoolProcess:
    def __init__(self) -> None:
        self._heartbeat = Heartbeat()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.is_retiring = False
        self._task: str | None = None
        self._tasks_done = 0
        self._crash_log: int | None = None
        self._calls: CallsInFlight | None = None
        self._has_told_of_calls = self._has_told_of_listeners = False
        self._told_to_exit_at: float | None = None

    @property
    def is_running_app_task(self) -> bool:
        return self._task not in (None, TICK_TASK, REFRESH_TASK)

    def begin(self) -> None:
        """Call this in the main thread of each new pool process."""
        gc.unfreeze()  # The app's tasks must be able to free what pool.py has frozen in the worker.
        signals.task_prerun.connect(self._on_task_start, weak=False)
        signals.task_postrun.connect(self._on_task_end, weak=False)
        signal.signal(_EXIT_IF_IDLE, self._exit_if_waiting)

    def stop_taking_tasks(self) -> None:
        self.is_retiring = True
        worker_files.retiring(os.getpid()).set()

    def exit_if_idle(self) -> None:
        if self._task is None and (main := threading.main_thread().ident):
            signal.pthread_kill(main, _EXIT_IF_IDLE)

    def crash_log(self) -> int:
        self._crash_log = self._crash_log or worker_files.open_crash_log()
        return self._crash_log

    def announce_calls(self, calls: CallsInFlight) -> None:
        """From now on, tell the worker whenever killing this process would cut calls short."""
        if self._calls is None:
            self._calls = calls
            self._heartbeat.add(self._tell_of_calls)

    def retire_if_calls_remain(self) -> None:
        """Take no more tasks if this process is about to exit but must wait for its calls first."""
        if self._calls and self._calls.has_live_calls():
            self.stop_taking_tasks()

    def _on_task_start(self, task: Any, **_: Any) -> None:
        # The runs of a batch start and end inside its task.
        if self._task is None and not task.request.is_eager:
            self._task = task.name

    def _on_task_end(self, task: Any, **_: Any) -> None:
        if self._task == task.name and not task.request.is_eager:
            self._task = None
            self._tasks_done += 1
            if self._tasks_done == internals.most_tasks_of_process():
                self.retire_if_calls_remain()

    def _exit_if_waiting(self, _: int, frame: FrameType | None) -> None:
        if self.is_retiring and internals.is_waiting_for_task(frame):
            internals.exit_to_be_replaced()

    def _tell_of_calls(self) -> bool:
        has_calls = bool(self._calls and self._calls.has_live_calls())
        if self.is_running_app_task and internals.was_told_to_exit():
            self._told_to_exit_at = self._told_to_exit_at or time.monotonic()
            has_calls &= time.monotonic() < self._told_to_exit_at + _UNWIND_SECONDS
        # The flag is set again on each heartbeat, as the worker goes by its age.
        if has_calls or self._has_told_of_calls:
            worker_files.calls_in_flight(os.getpid()).set_to(has_calls)
        self._has_told_of_calls = has_calls
        only_listeners = bool(has_calls and self._calls and not self._calls.has_live_refreshes())
        if only_listeners != self._has_told_of_listeners:
            worker_files.only_listeners_in_flight(os.getpid()).set_to(only_listeners)
        self._has_told_of_listeners = only_listeners
        return True


this_process = PoolProcess()
