"""Carries the engine's messages over Celery."""

import contextlib
import functools
import threading
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import Celery

from acctsched.celery_integration import django, worker_files
from acctsched.celery_integration import internals as celery_internals
from acctsched.celery_integration.names import REFRESH_TASK, TICK_TASK
from acctsched.celery_integration.pool_process import this_process
from acctsched.celery_integration.sending import Publisher, has_fixed_routes, own_queue
from acctsched.celery_integration.settings import Settings
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.jobs.definition import Policy
from acctsched.jobs.runs import Ticket
from acctsched.jobs.table import announced_queue
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.heartbeat import this_thread
from acctsched.runtime.host import Message, Runtime, may_fail_to_send
from acctsched.runtime.outbox import message_outbox
from acctsched.storage.connection import Connection

# What a refresh may take beyond one account's timeout: its turn, and a last report.
_MARGIN_SECONDS = 60
# A task waits this long for its message to go out, so that a sound broker gets it without delay.
_SEND_SECONDS = 0.2


class CeleryHost:
    def __init__(self, app: Celery, settings: Settings, store: Connection) -> None:
        self._app, self._settings = app, settings
        self._publisher = Publisher(app, functools.partial(announced_queue, store))

    def send_wakeups(self, fleets: list[Wakeups]) -> None:
        by_queue = defaultdict(list)
        for wakeups in fleets:
            by_queue[wakeups.queue or self._settings.queue].append(wakeups)
        # A batch for each queue, so that one which Celery refuses holds up no other.
        for queue, its_fleets in by_queue.items():
            with may_fail_to_send():
                self._send_refreshes(queue, its_fleets)

    def send_alarm(self, alarm: Alarm) -> None:
        # On quorum queues, Celery cuts a countdown to whole seconds and refuses one under a second.
        eta = datetime.now(UTC) + timedelta(milliseconds=alarm.wait)
        headers = {"eta": eta.isoformat()} if alarm.wait else None
        queue = self._settings.tick_queue
        self._send(TICK_TASK, queue, kwargs={"alarm": alarm.at}, headers=headers)

    def send_runs(self, messages: list[Message]) -> dict[Ticket, str]:
        return self._publisher.send(messages)

    def send_in_background(self, send: Callable[[], object]) -> None:
        message_outbox.put(send, wait=0 if this_thread.is_heartbeat else _SEND_SECONDS)

    def run_messages(self, runtime: Runtime) -> None:
        """Workers do."""

    def queue_of(self, policy: Policy) -> str:
        return self._publisher.queue_of(policy)

    def refresh_queue(self) -> str:
        return own_queue(self._app, REFRESH_TASK, self._settings.queue)

    def task_queues(self) -> dict[str, str]:
        queues = {name: getattr(task, "queue", None) for name, task in self._app.tasks.items()}
        return {name: getattr(queue, "name", queue) or "" for name, queue in queues.items()}

    def is_stopping(self) -> bool:
        return this_process.is_retiring or worker_files.stopping().is_set()

    def tidy(self, *, after_failure: bool) -> None:
        # The next call will report a connection that is broken.
        with contextlib.suppress(Exception):
            django.tidy_connections(after_failure=after_failure)

    async def tidy_async(self, *, after_failure: bool) -> None:
        with contextlib.suppress(Exception):
            await django.tidy_async_connections(after_failure=after_failure)

    def protect_calls(self, any_in_flight: Callable[[], bool]) -> None:
        django.keep_pools_open(any_in_flight)
        if self.replaces_process():
            this_process.announce_calls(any_in_flight)

    def is_running_app_task(self) -> bool:
        return this_process.is_running_app_task

    def is_worker(self) -> bool:
        return worker_files.is_worker()

    def replaces_process(self) -> bool:
        on_main_thread = threading.current_thread() is threading.main_thread()
        return on_main_thread and self.is_worker() and celery_internals.is_pool_process()

    def has_too_many_retiring(self) -> bool:
        return worker_files.too_many_retiring().is_set()

    def stop_taking_tasks(self) -> None:
        this_process.stop_taking_tasks()

    def exit_if_idle(self) -> None:
        this_process.exit_if_idle()

    def crash_log(self) -> int:
        return this_process.crash_log()

    def _send_refreshes(self, queue: str | None, fleets: list[Wakeups]) -> None:
        app: Any = self._app
        margin = self._settings.lease.total_seconds() + _MARGIN_SECONDS
        # Only the first needs to declare the queue.
        declare: list[Any] | None = None
        with app.producer_or_acquire() as producer, celery_internals.batched(producer):
            for wakeups in fleets:
                # Stated per message, so that the app's own time limits cannot cut a batch short.
                limit = wakeups.timeout / 1000 + margin
                for ticket, slot in enumerate(wakeups.slots, wakeups.first_ticket):
                    self._send(
                        REFRESH_TASK,
                        queue,
                        args=(wakeups.fleet, slot),
                        kwargs={"ticket": ticket},
                        soft_time_limit=limit,
                        time_limit=limit + _MARGIN_SECONDS,
                        producer=producer,
                        declare=declare,
                    )
                    declare = [] if has_fixed_routes(app) else None

    def _send(self, task: str, queue: str | None, **options: Any) -> None:
        if queue:
            options["queue"] = queue
        self._app.send_task(task, add_to_parent=False, ignore_result=True, **options)
