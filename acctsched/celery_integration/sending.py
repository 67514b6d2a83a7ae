"""Publishes acctsched's messages: wake-ups, alarms and the runs of jobs."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import Celery
from kombu.exceptions import OperationalError

from acctsched.celery_integration.internals import app_wide_soft_limits, batched, queue_of_task
from acctsched.celery_integration.masking import argument_reprs
from acctsched.celery_integration.names import (
    REFRESH_TASK,
    RUN_HEADER,
    RUN_TASK,
    TARGET_HEADER,
    TICK_TASK,
    UNTRACKED_HEADER,
)
from acctsched.celery_integration.settings import Settings
from acctsched.core.secrets import describe_error
from acctsched.errors import StoreUnavailable
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.jobs.definition import Policy, timeout_of
from acctsched.jobs.dispatch import RunMessage, RunRef
from acctsched.jobs.table import announced_queue
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.host import may_fail_to_send
from acctsched.runtime.timeouts import GRACE_SECONDS
from acctsched.storage.connection import Connection

# A refresh task may take this long beyond one timeout, for its time slice and its last report.
_MARGIN_SECONDS = 60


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


def time_limit_of(task: Any) -> float | None:
    limit: float | None = task.time_limit or task.app.conf.task_time_limit
    return limit


def has_fixed_routes(app: Celery) -> bool:
    """Whether a task always goes to one queue. A router function may choose by the arguments."""
    return isinstance(app.conf.task_routes, Mapping | None)


def own_queue(app: Celery, task: str, named: str | None) -> str:
    """Where ticks or refreshes go: the queue that is named, or else where the app routes them."""
    if not named and app.conf.task_routes:
        with contextlib.suppress(Exception):  # A router may need the arguments.
            return queue_of_task(app, task, {})
    return named or app.conf.task_default_queue


@contextlib.contextmanager
def _publishing(app: Any) -> Iterator[Any]:
    """Lend a producer that pipelines what it publishes."""
    with app.producer_or_acquire() as producer, batched(producer):
        yield producer


def queue_of_job(app: Celery, policy: Policy) -> str:
    """Return where a job's runs go, as far as its task's name and options tell."""
    try:
        return queue_of_task(app, policy.task, policy.options or {})
    except Exception:
        # A router may need the arguments. Publishing will show any real fault.
        return policy.task


class Publisher:
    def __init__(self, app: Celery, settings: Settings, store: Connection) -> None:
        self._app: Any = app
        self._settings, self._store = settings, store
        self._queues: dict[tuple[str, str], str] = {}

    def queue_of(self, policy: Policy) -> str:
        key = policy.task, repr(policy.options)
        if key not in self._queues:
            self._queues[key] = queue_of_job(self._app, policy)
        return self._queues[key]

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
                    self._send_run(message, producer, declare=message.policy is not declared)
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
        with _publishing(self._app) as producer:
            for wakeups in fleets:
                # Each message has its own time limits, or the app's could cut a batch short.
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
            options |= self._time_limits(policy, task)
        else:
            options["headers"] = {**options.get("headers", {}), UNTRACKED_HEADER: True}
        if task:
            task.apply_async(message.args, message.kwargs, **options)
        else:
            if "queue" not in options and (queue := announced_queue(self._store, policy.task)):
                options["queue"] = queue
            self._app.send_task(policy.task, message.args, message.kwargs, **options)

    def _time_limits(self, policy: Policy, task: Any) -> dict[str, float]:
        given, task_limit = policy.options or {}, task and time_limit_of(task)
        if not (policy.timeout or task_limit or "time_limit" in given):
            return {}
        # Celery's kill comes after our own timeout, which can still record the reason.
        limit = timeout_of(policy, task_limit) / 1000 + GRACE_SECONDS + 1
        has_own_soft_limit = "soft_time_limit" in given or (
            task and task.soft_time_limit not in {None, *app_wide_soft_limits(self._app)}
        )
        if policy.timeout and not has_own_soft_limit:
            # A message cannot switch the app's soft limit off, but it can put it last.
            return {"time_limit": limit, "soft_time_limit": limit}
        return {"time_limit": limit}
