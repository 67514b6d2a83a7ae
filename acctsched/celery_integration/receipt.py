"""What only a worker's main process knows, which it passes on with each run or batch."""

from typing import Any, NamedTuple

from celery import signals
from celery.utils.time import rate

from acctsched.celery_integration import internals
from acctsched.celery_integration.names import RECEIPT_HEADER
from acctsched.celery_integration.routing import needs_own_messages
from acctsched.jobs.definition import TimeLimits
from acctsched.jobs.holder import TaskTraits


class Receipt(NamedTuple):
    """The fields of TaskTraits, whether task events are on, and the worker's time limits."""

    may_batch: bool = False
    spacing: int = 0
    sends_events: bool = False
    time_limit: float | None = None
    soft_time_limit: float | None = None

    @property
    def traits(self) -> TaskTraits:
        return TaskTraits(self.may_batch, self.spacing)

    @property
    def default_limits(self) -> TimeLimits:
        return TimeLimits(self.time_limit, self.soft_time_limit)

    @classmethod
    def of(cls, request: Any) -> "Receipt":
        return cls(*request.get(RECEIPT_HEADER) or ())


def add_receipt(message: Any, task: Any, consumer: Any) -> None:
    """Add a Receipt to a message's headers. `task` is None if this worker lacks it.

    It is made anew for each message, as remote control can change rate limits and events.
    """
    pool = internals.pool_options(consumer)
    per_second = task and not consumer.disable_rate_limits and rate(task.rate_limit)
    may_batch = not (
        task is None
        or needs_own_messages(task.app, task)
        # Such a pool enforces time limits in its own way, and counts on each task to yield.
        or consumer.pool.is_green
        # A batch would count as one task, however much its runs leak.
        or pool.get("maxtasksperchild")
        # Only a message of the run's own sends this signal. One receiver is acctsched's.
        or internals.count_receivers(signals.task_received) > 1
    )
    receipt = Receipt(
        may_batch,
        round(1000 / per_second) if per_second else 0,
        internals.sends_task_events(consumer),
        pool.get("timeout"),
        pool.get("soft_timeout"),
    )
    message.headers[RECEIPT_HEADER] = list(receipt)
