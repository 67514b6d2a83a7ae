"""Stands in for Celery: messages wait in memory until the simulation runs them."""

import heapq
import itertools
import math
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from celery.exceptions import Retry

from acctsched.celery_integration.internals import trace_eagerly
from acctsched.celery_integration.job_tasks import end_undelivered, seconds_until, with_claimed
from acctsched.celery_integration.names import RECEIPT_HEADER, RUN_HEADER
from acctsched.celery_integration.receipt import Receipt
from acctsched.celery_integration.routing import route_of, time_limits_of
from acctsched.control.tick import run_tick
from acctsched.events.delivery import deliver, listener_of
from acctsched.fleets.refresh.resources import ProcessResources
from acctsched.fleets.refresh.task import run_refresh
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.jobs.definition import LISTENER_PREFIX, Policy, TimeLimits
from acctsched.jobs.holder import TaskTraits, run_batch
from acctsched.jobs.lanes import Route
from acctsched.jobs.messages import RunMessage, RunRef, Unsent
from acctsched.jobs.run import JobRun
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
        #: The latest instant that a waiting take has moved the clock to.
        self.waited_until = -math.inf
        self.app: Any = None
        self.tasks: Callable[[], dict[str, Any]] = dict
        self._clock = clock
        self._order = itertools.count()

    def run_messages(self, runtime: Runtime, until: int | None = None) -> None:
        """Takes that wait move the clock, and work could go on for ever, so it stops in time."""
        tick = runtime.store.tick
        last = (self._clock() // tick + 1) * tick - 1 if until is None else until
        while self.messages and self.waited_until <= last:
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

    def send_runs(self, messages: list[RunMessage]) -> Unsent:
        for message in messages:
            delivery = self._deliver_batch if message.is_batch else self._deliver
            self.messages.append(partial(delivery, message))
        return {}

    def send_in_background(self, send: Callable[[], object]) -> None:
        send()

    def route_of(self, policy: Policy, announced: Mapping[str, str] | None = None) -> Route:
        return route_of(self.app, policy)

    def time_limits_of(self, policy: Policy) -> TimeLimits:
        return time_limits_of(self.app.tasks.get(policy.task), policy)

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

    def _deliver_batch(self, batch: RunMessage, runtime: Runtime) -> None:
        def execute(job_run: JobRun, args: list[Any], kwargs: dict[str, Any]) -> None:
            claim = job_run.claim
            ref = RunRef(claim.run_id, 0, batch.ref.lane)
            message = RunMessage(ref, claim.retries, job_run.policy, args, kwargs)
            with_claimed(job_run, self._deliver, message, runtime, job_run.task_id)

        if listener := listener_of(runtime, batch.policy.task):
            deliver(runtime, listener, batch.ref)
        elif not batch.policy.task.startswith(LISTENER_PREFIX):
            traits = TaskTraits(may_batch=batch.policy.task in self.tasks())
            run_batch(runtime, batch.ref, traits, self.time_limits_of, execute=execute)

    def _deliver(self, message: RunMessage, runtime: Runtime, task_id: str | None = None) -> None:
        name = message.policy.task
        ref = message.ref if message.policy.track else None
        if (task := self.tasks().get(name)) is None:
            end_undelivered(runtime, ref, unknown_task=name)
            return
        request = {"id": task_id or str(uuid.uuid4()), "retries": message.retries, "is_eager": True}
        request |= {RUN_HEADER: ref.dump(), RECEIPT_HEADER: Receipt(may_batch=True)} if ref else {}
        retry = trace_eagerly(task, message.args, message.kwargs, request)
        if isinstance(retry, Retry) and (again := getattr(retry, "sig", None)):
            following = message._replace(
                retries=message.retries + 1, args=again.args, kwargs=again.kwargs
            )
            self._send_later(round(seconds_until(retry) * 1000), partial(self._deliver, following))
