"""Carries the engine's messages over Celery."""

import contextlib
import functools
import threading
from collections import defaultdict
from typing import Any

from billiard.process import current_process
from celery import Celery

from acctsched.engine.runtime import Message, Runtime, may_fail_to_send
from acctsched.glue import django, worker
from acctsched.glue.beat import TICK_TASK
from acctsched.glue.messages import Publisher, has_fixed_routes
from acctsched.glue.settings import Settings
from acctsched.rules.jobs import Policy
from acctsched.store.clock import Alarm
from acctsched.store.connection import Connection
from acctsched.store.jobs import announced_queue
from acctsched.store.runs import Ticket
from acctsched.store.wakeups import Wakeups

REFRESH_TASK = "acctsched.refresh"
# What a refresh may take beyond one account's timeout: its turn, and a last report.
_MARGIN_SECONDS = 60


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
        queue = self._settings.tick_queue
        self._send(TICK_TASK, queue, kwargs={"alarm": alarm.at}, countdown=alarm.wait / 1000)

    def send_runs(self, messages: list[Message]) -> dict[Ticket, str]:
        return self._publisher.send(messages)

    def run_messages(self, runtime: Runtime) -> None:
        """Workers do."""

    def queue_of(self, policy: Policy) -> str:
        return self._publisher.queue_of(policy)

    def refresh_queue(self) -> str:
        return str(self._settings.queue or self._app.conf.task_default_queue)

    def task_queues(self) -> dict[str, str]:
        queues = {name: getattr(task, "queue", None) for name, task in self._app.tasks.items()}
        return {name: getattr(queue, "name", queue) or "" for name, queue in queues.items()}

    def is_stopping(self) -> bool:
        return worker.is_stopping()

    def tidy(self, *, after_failure: bool) -> None:
        # The next call will report a connection that is broken.
        with contextlib.suppress(Exception):
            django.tidy_connections(after_failure=after_failure)

    async def tidy_async(self, *, after_failure: bool) -> None:
        with contextlib.suppress(Exception):
            await django.tidy_async_connections(after_failure=after_failure)

    def is_idle(self) -> bool:
        return not worker.tasks_in_progress

    def is_worker(self) -> bool:
        return worker.is_worker()

    def replaces_process(self) -> bool:
        on_main_thread = threading.current_thread() is threading.main_thread()
        return on_main_thread and self.is_worker() and current_process().name != "MainProcess"

    def _send_refreshes(self, queue: str | None, fleets: list[Wakeups]) -> None:
        app: Any = self._app
        margin = self._settings.lease.total_seconds() + _MARGIN_SECONDS
        # Only the first needs to declare the queue.
        declare: list[Any] | None = None
        with app.producer_or_acquire() as producer, producer.batch():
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
