"""The Host that runs on Celery."""

import contextlib
import os
import threading
from collections.abc import Callable

from acctsched.celery_integration import django, internals, worker_files
from acctsched.celery_integration.pool_process import this_process
from acctsched.celery_integration.sending import Publisher
from acctsched.runtime.heartbeat import this_thread
from acctsched.runtime.host import CallsInFlight, Runtime
from acctsched.runtime.outbox import message_outbox

# A task waits this long for its message to go out, so that a sound broker gets it without delay.
_SEND_SECONDS = 0.2


class CeleryHost(Publisher):
    """Adds what a worker process knows of itself to the Publisher, which sends the messages."""

    def send_in_background(self, send: Callable[[], object]) -> None:
        message_outbox.put(send, wait=0 if this_thread.is_heartbeat else _SEND_SECONDS)

    def run_messages(self, runtime: Runtime) -> None:
        """Do nothing, as workers run the messages."""

    def task_queues(self) -> dict[str, str]:
        queues = {name: getattr(task, "queue", None) for name, task in self._app.tasks.items()}
        return {name: getattr(queue, "name", queue) or "" for name, queue in queues.items()}

    def is_stopping(self) -> bool:
        return this_process.is_retiring or self.is_shutting_down()

    def is_shutting_down(self) -> bool:
        return worker_files.stopping().is_set()

    def prepare_context(self) -> None:
        django.share_connections()

    def needs_tidying(self) -> bool:
        return django.is_in_use()

    def tidy(self, *, after_failure: bool) -> None:
        # The next call will report a connection that is broken.
        with contextlib.suppress(Exception):
            django.tidy_connections(after_failure=after_failure)

    async def tidy_async(self, *, after_failure: bool) -> None:
        with contextlib.suppress(Exception):
            await django.tidy_async_connections(after_failure=after_failure)

    def protect_calls(self, calls: CallsInFlight) -> None:
        django.keep_pools_open(calls.has_live_calls)
        if self.replaces_process():
            this_process.announce_calls(calls)

    def is_running_app_task(self) -> bool:
        return this_process.is_running_app_task

    def is_worker(self) -> bool:
        return worker_files.is_worker()

    def replaces_process(self) -> bool:
        on_main_thread = threading.current_thread() is threading.main_thread()
        return on_main_thread and self.is_worker() and internals.is_pool_process()

    def may_extend_time_slice(self) -> bool:
        return worker_files.may_extend_time_slice(os.getpid()).is_set()

    def has_too_many_retiring(self, *, for_listeners: bool = False) -> bool:
        if for_listeners:
            return worker_files.too_many_retiring_for_listeners().is_set()
        return worker_files.too_many_retiring().is_set()

    def stop_taking_tasks(self) -> None:
        this_process.stop_taking_tasks()

    def exit_if_idle(self) -> None:
        this_process.exit_if_idle()

    def crash_log(self) -> int:
        return this_process.crash_log()
