"""Publishes acctsched's messages: wake-ups, alarms and the runs of jobs."""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any, NamedTuple

import redis
from celery import Celery
from kombu.exceptions import OperationalError

from acctsched.celery_integration.internals import batched, has_fixed_routes, routed_options
from acctsched.celery_integration.masking import argument_reprs
from acctsched.celery_integration.names import (
    BATCH_TASK,
    REFRESH_TASK,
    RERUN_HEADER,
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
from acctsched.jobs.messages import RunMessage, Unsent
from acctsched.jobs.table import announced_queue
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.host import may_fail_to_send
from acctsched.runtime.timeouts import GRACE_SECONDS
from acctsched.storage.connection import Connection

# A refresh task may take this long beyond one timeout, for its time slice and its last report.
_MARGIN_SECONDS = 60
# A message cannot switch a time limit off, so it gives a year.
_NO_TIME_LIMIT = 365 * 86_400
_OUTAGES = (OperationalError, StoreUnavailable, redis.ConnectionError, redis.TimeoutError)
# Sending stops at so many slow faults, or each message would wait for its own. Quick ones add up.
_MOST_SLOW_FAULTS, _SLOW_FAULT_SECONDS = 2, 0.5


class _Fault(NamedTuple):
    """The position of a message that may be sent later, its error, and how long that took."""

    at: int
    error: Exception
    seconds: float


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


def _is_transient(error: BaseException, connection: Any, channel: Any) -> bool:
    """Whether a message failed because a server was away, so that it may be sent later."""
    outages = (*_OUTAGES, *connection.connection_errors)
    # Celery raises a RuntimeError from the error of a result backend that is down.
    if any(isinstance(each, outages) for each in (error, error.__cause__, error.__context__)):
        return True
    # After it reconnects, kombu fails in other ways on the channel that it closed.
    with contextlib.suppress(Exception):
        return connection.default_channel is not channel
    return True


def refresh_time_limit(wakeups: Wakeups, lease: int) -> float:
    """Return the seconds that one of these wake-ups' tasks may need. `lease` is in milliseconds."""
    return (wakeups.timeout + lease) / 1000 + _MARGIN_SECONDS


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

    def send_runs(self, messages: list[RunMessage]) -> Unsent:
        """Go on after a fault, as it may be only one queue's or one task's."""
        unsent: Unsent = {}
        slow_faults, seconds_lost = 0, 0.0
        while messages:
            try:
                if (fault := self._send_until_fault(messages, unsent)) is None:
                    break
            except Exception as error:  # The broker cannot be reached, or its pipeline has failed.
                return {message.ref: error for message in messages} | unsent
            failed, *messages = messages[fault.at :]
            unsent[failed.ref] = fault.error
            if (seconds_lost := seconds_lost + fault.seconds) > _SLOW_FAULT_SECONDS:
                slow_faults, seconds_lost = slow_faults + 1, 0
                gives_up = slow_faults == _MOST_SLOW_FAULTS
                untried = (each for each in messages if gives_up or each.policy == failed.policy)
                unsent |= {each.ref: fault.error for each in untried}
                messages = [each for each in messages if each.ref not in unsent]
                # In a fixed order, the same faults would end every try before the sound messages.
                random.shuffle(messages)
        return unsent

    def _send_until_fault(self, messages: list[RunMessage], unsent: Unsent) -> _Fault | None:
        """Send with one producer, and add to `unsent` the runs that Celery refuses."""
        # Declaring the queue takes a fifth of a publish, and once for each route is enough.
        routes_are_fixed = has_fixed_routes(self._app)
        declared: Policy | None = None
        with _publishing(self._app) as producer:
            channel = producer.channel
            for at, message in enumerate(messages):
                began = time.monotonic()
                try:
                    send = self._send_batch if message.is_batch else self._send_run
                    send(message, producer, declare=message.policy is not declared)
                    declared = message.policy if routes_are_fixed else None
                except Exception as error:
                    if _is_transient(error, producer.connection, channel):
                        return _Fault(at, error, time.monotonic() - began)
                    unsent[message.ref] = f"It could not be sent. {describe_error(error)}"
        return None

    def _send_refreshes(self, queue: str | None, fleets: list[Wakeups]) -> None:
        # Only the first message needs to declare the queue.
        declare: list[Any] | None = None
        # Fleets take turns, or the last one's oldest work would wait behind all of the others'.
        messages = [(at, wakeups) for wakeups in fleets for at in range(len(wakeups.slots))]
        with _publishing(self._app) as producer:
            for at, wakeups in sorted(messages, key=itemgetter(0)):
                # Each message has its own time limits, or the app's could cut a batch short.
                limit = refresh_time_limit(wakeups, self._store.lease)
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
            options["headers"] |= {RERUN_HEADER: True} if message.is_rerun else {}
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
