"""Publishes runs of jobs as their tasks' own messages."""

from collections.abc import Callable, Mapping
from typing import Any

from celery import Celery
from kombu.exceptions import OperationalError

from acctsched.engine.process import GRACE_SECONDS
from acctsched.engine.runtime import Message
from acctsched.errors import StoreUnavailable
from acctsched.rules.jobs import Policy, timeout_of
from acctsched.rules.secrets import describe_error
from acctsched.store.runs import Ticket

HEADER = "acctsched"


def time_limit_of(task: Any) -> float | None:
    limit: float | None = task.time_limit or task.app.conf.task_time_limit
    return limit


def has_fixed_routes(app: Celery) -> bool:
    """A router function may choose a queue by the arguments."""
    return isinstance(app.conf.task_routes, Mapping | None)


class Publisher:
    def __init__(self, app: Celery, announced_queue: Callable[[str], str | None]) -> None:
        self._app: Any = app
        self._announced_queue = announced_queue
        self._queues: dict[tuple[str, str], str] = {}

    def queue_of(self, policy: Policy) -> str:
        """Where its runs go, as far as the task's name tells."""
        key = policy.task, repr(policy.options)
        if key not in self._queues:
            task = self._app.tasks.get(policy.task)
            try:
                options = (task._get_exec_options() if task else {}) | (policy.options or {})
                route = self._app.amqp.router.route(options, policy.task, (), {}, task)
                self._queues[key] = route["queue"].name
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
        with self._app.producer_or_acquire() as producer, producer.batch():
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
        options = {**(policy.options or {}), "producer": producer, "add_to_parent": False}
        if task and not declare:
            options["declare"] = []
        if policy.track:
            options["headers"] = {**options.get("headers", {}), HEADER: message.ticket.dump()}
            options["retries"] = message.retries
        if (
            policy.track
            and task
            and (policy.timeout or time_limit_of(task) or "time_limit" in options)
        ):
            # Celery's kill comes after our own timeout, which can still record the reason.
            timeout = timeout_of(policy, time_limit_of(task))
            options["time_limit"] = timeout / 1000 + GRACE_SECONDS + 1
        if task:
            task.apply_async(message.args, message.kwargs, **options)
        else:
            if "queue" not in options and (queue := self._announced_queue(policy.task)):
                options["queue"] = queue
            self._app.send_task(policy.task, message.args, message.kwargs, **options)
