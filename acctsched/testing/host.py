"""Stands in for Celery: messages wait in memory until the simulation runs them."""

import heapq
import itertools
import uuid
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.exceptions import Retry

from acctsched.celery_integration.internals import trace_eagerly
from acctsched.celery_integration.job_tasks import end_undelivered, seconds_until
from acctsched.celery_integration.names import RUN_HEADER
from acctsched.control.tick import run_tick
from acctsched.fleets.refresh.resources import ProcessResources
from acctsched.fleets.refresh.task import run_refresh
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.jobs.definition import Policy
from acctsched.jobs.dispatch import RunMessage, RunRef
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.host import Host, Runtime

Delivery = Callable[[Runtime], object]


class InlineHost(Host):
    """It keeps the defaults of a Host. Closing connections would end a test's transaction."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self.messages: deque[Delivery] = deque()
        self.timers: list[tuple[int, int, Delivery]] = []
        #: The names of the jobs that alarms have started.
        self.started: list[str] = []
        self.tasks: Callable[[], dict[str, Any]] = dict
        self._clock = clock
        self._order = itertools.count()

    def run_messages(self, runtime: Runtime) -> None:
        while self.messages:
            self.messages.popleft()(runtime)
            ProcessResources.of(runtime).drain()

    def send_wakeups(self, fleets: list[Wakeups]) -> None:
        self.messages.extend(
            partial(run_refresh, name=wakeups.fleet, slot=slot, ticket=ticket)
            for wakeups in fleets
            for ticket, slot in enumerate(wakeups.slots, wakeups.first_ticket)
        )

    def send_alarm(self, alarm: Alarm) -> None:
        def ring(runtime: Runtime) -> None:
            self.started += run_tick(runtime, alarm=alarm.at).jobs

        self._send_later(alarm.wait, ring)

    def send_runs(self, messages: list[RunMessage]) -> dict[RunRef, str]:
        self.messages.extend(partial(self._deliver, message) for message in messages)
        return {}

    def send_in_background(self, send: Callable[[], object]) -> None:
        send()

    def queue_of(self, policy: Policy) -> str:
        return "inline"

    def refresh_queue(self) -> str:
        return "inline"

    def task_queues(self) -> dict[str, str]:
        return dict.fromkeys(self.tasks(), "")

    def is_worker(self) -> bool:
        return True

    def _send_later(self, wait: int, delivery: Delivery) -> None:
        if wait:
            heapq.heappush(self.timers, (self._clock() + wait, next(self._order), delivery))
        else:
            self.messages.append(delivery)

    def _deliver(self, message: RunMessage, runtime: Runtime) -> None:
        name = message.policy.task
        ref = message.ref if message.policy.track else None
        if (task := self.tasks().get(name)) is None:
            end_undelivered(runtime, ref, unknown_task=name)
            return
        request = {"id": str(uuid.uuid4()), "retries": message.retries, "is_eager": True}
        request["headers"] = ref and {RUN_HEADER: ref.dump()}
        retry = trace_eagerly(task, message.args, message.kwargs, request)
        if isinstance(retry, Retry) and (again := getattr(retry, "sig", None)):
            following = message._replace(
                retries=message.retries + 1, args=again.args, kwargs=again.kwargs
            )
            self._send_later(round(seconds_until(retry) * 1000), partial(self._deliver, following))
