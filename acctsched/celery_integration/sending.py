"""Publishes acctsched's messages: wake-ups, alarms and the runs of jobs."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any

from celery import Celery
from kombu.exceptions import OperationalError

from acctsched.celery_integration.internals import batched, has_fixed_routes, routed_options
from acctsched.celery_integration.masking import argument_reprs
from acctsched.celery_integration.names import (
    BATCH_TASK,
    REFRESH_TASK,
    RUN_HEADER,
    RUN_TASK,
    TARGET_HEADER,
    TICK_TASK,
    UNTRACKED_HEADER,
)
from acctsched.celery_integration.routing import own_queue, route_of, time_limits_of
from acctsched.celery_integration.settings import Settings
from acctsched.core.secrets import describe_error
from acctsched.errors import StoreUnavailable
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.jobs.definition import Policy, TimeLimits, timeout_of
from acctsched.jobs.lanes import Route
from acctsched.jobs.messages import RunMessage, RunRef
from acctsched.jobs.table import announced_queue
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.host import may_fail_to_send
from acctsched.runtime.timeouts import GRACE_SECONDS
from acctsched.storage.connection import Connection

# A refresh task may take this long beyond one timeout, for its time slice and its last report.
_MARGIN_SECONDS = 60
# A message cannot switch a time limit off, so it gives a year.
_NO_TIME_LIMIT = 365 * 86_400


def rename_job_message(sender: str, headers: dict[str, Any], body: Any, **_: Any) -> None:
    """Send a run under acctsched's task name, so that a worker without acctsched cannot run it.

    This receives `before_task_publish`, which comes after routing, and for Celery's retries too.
    """
    if headers and RUN_HEADER in headers:
        headers[TARGET_HEADER] = sender
        set_task_name(headers, body, RUN_TASK)


def set_task_name(headers: dict[str, Any], body: Any, name: str) -> None:
    # Celery's first protocol has the name in the body.
    (headers if "task" in headers else body)["task"] = name


@contextlib.contextmanager
def _publishing(app: Any) -> Iterator[Any]:
    """Lend a producer that pipelines what it publishes."""
    with app.producer_or_acquire() as producer, batched(producer):
        yield producer


def time_limit_options(task: Any, policy: Policy) -> dict[str, float]:
    """Return the options for `apply_async` that leave a run to acctsched's own timeout."""
    limits = time_limits_of(task, policy)
    if not (policy.timeout or limits.hard):
        return {}
    # Celery's kill comes after our own timeout, which can still record the reason.
    limit = (timeout_of(policy, limits) or 0) / 1000 + GRACE_SECONDS + 1
    if policy.timeout and not limits.soft:
        # A message cannot switch the app's soft limit off, but it can put it last.
        return {"time_limit": limit, "soft_time_limit": limit}
    return {"time_limit": limit}


class Publisher:
    """The part of the Host that routes and sends messages."""

    def __init__(self, app: Celery, settings: Settings, store: Connection) -> None:
        self._app: Any = app
        self._settings, self._store = settings, store

    def route_of(self, policy: Policy, announced: Mapping[str, str] | None = None) -> Route:
        return route_of(self._app, policy, self._announced_queue(policy, announced))

    def time_limits_of(self, policy: Policy) -> TimeLimits:
        return time_limits_of(self._app.tasks.get(policy.task), policy)

    def refresh_queue(self) -> str:
        return own_queue(self._app, REFRESH_TASK, self._settings.queue)

    def send_wakeups(self, fleets: list[Wakeups]) -> None:
        by_queue = defaultdict(list)
        for wakeups in fleets:
            by_queue[wakeups.queue or self._settings.queue].append(wakeups)
        # Each queue has its own pipeline, so that one which Celery refuses holds up no other.
        for queue, its_fleets in by_queue.items():
            with may_fail_to_send():
                self._send_refreshes(queue, its_fleets)

    def send_alarm(self, alarm: Alarm) -> None:
        # On quorum queues, Celery cuts a countdown to whole seconds and refuses one under a second.
        eta = datetime.now(UTC) + timedelta(milliseconds=alarm.wait)
        headers = {"eta": eta.isoformat()} if alarm.wait else None
        queue = self._settings.tick_queue
        self._send(TICK_TASK, queue, kwargs={"alarm": alarm.at}, headers=headers)

    def send_runs(self, messages: list[RunMessage]) -> dict[RunRef, str]:
        """Return why each run that Celery refuses was not sent. A fault of the broker is raised."""
        refused = {}
        # Declaring the queue takes a fifth of a publish, and once for each route is enough.
        routes_are_fixed = has_fixed_routes(self._app)
        declared: Policy | None = None
        with _publishing(self._app) as producer:
            broker_errors = (
                OperationalError,
                StoreUnavailable,
                *producer.connection.connection_errors,
            )
            channel = producer.channel
            for message in messages:
                try:
                    send = self._send_batch if message.is_batch else self._send_run
                    send(message, producer, declare=message.policy is not declared)
                    declared = message.policy if routes_are_fixed else None
                except broker_errors:
                    raise
                except Exception as error:
                    # After it reconnects, kombu fails in other ways on the channel that it closed.
                    if producer.connection.default_channel is not channel:
                        raise
                    refused[message.ref] = f"It could not be sent. {describe_error(error)}"
        return refused

    def _send_refreshes(self, queue: str | None, fleets: list[Wakeups]) -> None:
        margin = self._settings.lease.total_seconds() + _MARGIN_SECONDS
        # Only the first message needs to declare the queue.
        declare: list[Any] | None = None
        # Fleets take turns, or the last one's oldest work would wait behind all of the others'.
        messages = [(at, wakeups) for wakeups in fleets for at in range(len(wakeups.slots))]
        with _publishing(self._app) as producer:
            for at, wakeups in sorted(messages, key=itemgetter(0)):
                # Each message has its own time limits, or the app's could cut a batch short.
                limit = wakeups.timeout / 1000 + margin
                self._send(
                    REFRESH_TASK,
                    queue,
                    args=(wakeups.fleet, wakeups.slots[at]),
                    kwargs={"ticket": wakeups.first_ticket + at},
                    soft_time_limit=limit,
                    time_limit=limit + _MARGIN_SECONDS,
                    producer=producer,
                    declare=declare,
                )
                declare = [] if has_fixed_routes(self._app) else None

    def _send(self, task: str, queue: str | None, **options: Any) -> None:
        if queue:
            options["queue"] = queue
        self._app.send_task(task, add_to_parent=False, ignore_result=True, **options)

    def _send_run(self, message: RunMessage, producer: Any, *, declare: bool) -> None:
        policy = message.policy
        task = self._app.tasks.get(policy.task)
        options: dict[str, Any] = argument_reprs(task, message.args, message.kwargs)
        options |= {**(policy.options or {}), "producer": producer, "add_to_parent": False}
        if task and not declare:
            options["declare"] = []
        if policy.track:
            options["headers"] = {**options.get("headers", {}), RUN_HEADER: message.ref.dump()}
            options["retries"] = message.retries
            options |= time_limit_options(task, policy)
        else:
            options["headers"] = {**options.get("headers", {}), UNTRACKED_HEADER: True}
        if task:
            task.apply_async(message.args, message.kwargs, **options)
        else:
            if queue := self._announced_queue(policy):
                options["queue"] = queue
            self._app.send_task(policy.task, message.args, message.kwargs, **options)

    def _send_batch(self, message: RunMessage, producer: Any, *, declare: bool) -> None:
        policy = message.policy
        queue = self._announced_queue(policy)
        given = (policy.options or {}) | ({"queue": queue} if queue else {})
        routed = routed_options(self._app, policy.task, given)
        self._app.send_task(
            BATCH_TASK,
            [policy.task],
            {"ref": message.ref.dump()},
            kwargsrepr="{}",
            headers={TARGET_HEADER: policy.task},
            add_to_parent=False,
            ignore_result=True,
            producer=producer,
            declare=None if declare else [],
            # Each run has its own time limits, and the app's must not cut the batch short.
            time_limit=_NO_TIME_LIMIT,
            soft_time_limit=_NO_TIME_LIMIT,
            **{name: routed.get(name) for name in ("queue", "exchange", "routing_key", "priority")},
        )

    def _announced_queue(
        self, policy: Policy, known: Mapping[str, str] | None = None
    ) -> str | None:
        """For a task that this process lacks, return the queue that its own code names."""
        if policy.task in self._app.tasks or "queue" in (policy.options or ()):
            return None
        return (
            announced_queue(self._store, policy.task) if known is None else known.get(policy.task)
        )
