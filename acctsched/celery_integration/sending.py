"""Publishes runs of jobs as their tasks' own messages, which only acctsched's workers accept."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from celery import Celery
from kombu.exceptions import OperationalError

from acctsched.celery_integration.internals import app_wide_soft_limits, batched, queue_of_task
from acctsched.celery_integration.masking import argument_reprs
from acctsched.celery_integration.names import (
    RUN_TASK,
    TARGET_HEADER,
    TICKET_HEADER,
    UNTRACKED_HEADER,
)
from acctsched.core.secrets import describe_error
from acctsched.errors import StoreUnavailable
from acctsched.jobs.definition import Policy, timeout_of
from acctsched.jobs.runs import Ticket
from acctsched.runtime.host import Message
from acctsched.runtime.timeouts import GRACE_SECONDS


def rename_job_message(sender: str, headers: dict[str, Any], body: Any, **_: Any) -> None:
    """Receives `before_task_publish`, which comes after routing, and for Celery's retries too."""
    if headers and TICKET_HEADER in headers:
        headers[TARGET_HEADER] = sender
        set_task_name(headers, body, RUN_TASK)


def set_task_name(headers: dict[str, Any], body: Any, name: str) -> None:
    # Celery's first protocol has the name in the body.
    (headers if "task" in headers else body)["task"] = name


def time_limit_of(task: Any) -> float | None:
    limit: float | None = task.time_limit or task.app.conf.task_time_limit
    return limit


def has_fixed_routes(app: Celery) -> bool:
    """A router function may choose a queue by the arguments."""
    return isinstance(app.conf.task_routes, Mapping | None)


def own_queue(app: Celery, task: str, named: str | None) -> str:
    """Where ticks or refreshes go: the queue that is named, or else where the app routes them."""
    if not named and app.conf.task_routes:
        with contextlib.suppress(Exception):  # A router may need the arguments.
            return queue_of_task(app, task, {})
    return named or app.conf.task_default_queue


class Publisher:
    def __init__(self, app: Celery, announced_queue: Callable[[str], str | None]) -> None:
        self._app: Any = app
        self._announced_queue = announced_queue
        self._queues: dict[tuple[str, str], str] = {}

    def queue_of(self, policy: Policy) -> str:
        """Where its runs go, as far as the task's name tells."""
        key = policy.task, repr(policy.options)
        if key not in self._queues:
            try:
                self._queues[key] = queue_of_task(self._app, policy.task, policy.options or {})
            except Exception:
                # A router that needs the arguments. Publishing will show any real fault.
                self._queues[key] = policy.task
        return self._queues[key]

    def send(self, messages: list[Message]) -> dict[Ticket, str]:
        """Returns why those that Celery refused were refused. Raises if the broker fails."""
        refused = {}
        # Checking that a queue is declared is a fifth of a publish. Once for each route is enough.
        routes_are_fixed = has_fixed_routes(self._app)
        declared: Policy | None = None
        with self._app.producer_or_acquire() as producer, batched(producer):
            broker_errors = (
                OperationalError,
                StoreUnavailable,
                *producer.connection.connection_errors,
            )
            channel = producer.channel
            for message in messages:
                try:
                    self._send_one(message, producer, declare=message.policy is not declared)
                    declared = message.policy if routes_are_fixed else None
                except broker_errors:
                    raise
                except Exception as error:
                    # After it reconnects, kombu fails in other ways on the channel that it closed.
                    if producer.connection.default_channel is not channel:
                        raise
                    refused[message.ticket] = f"It could not be sent. {describe_error(error)}"
        return refused

    def _send_one(self, message: Message, producer: Any, *, declare: bool) -> None:
        policy = message.policy
        task = self._app.tasks.get(policy.task)
        options: dict[str, Any] = argument_reprs(task, message.args, message.kwargs)
        options |= {**(policy.options or {}), "producer": producer, "add_to_parent": False}
        if task and not declare:
            options["declare"] = []
        if policy.track:
            ticket = message.ticket.dump()
            options["headers"] = {**options.get("headers", {}), TICKET_HEADER: ticket}
            options["retries"] = message.retries
            options |= self._time_limits(policy, task)
        else:
            options["headers"] = {**options.get("headers", {}), UNTRACKED_HEADER: True}
        if task:
            task.apply_async(message.args, message.kwargs, **options)
        else:
            if "queue" not in options and (queue := self._announced_queue(policy.task)):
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
