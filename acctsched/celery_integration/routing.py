"""What the app and a task's own settings make of a job: its queue, its limits, and batching."""

import contextlib
from typing import Any

from celery import Celery

from acctsched.celery_integration import internals
from acctsched.celery_integration.names import TICK_TASK
from acctsched.celery_integration.settings import Settings
from acctsched.jobs.definition import Policy, TimeLimits
from acctsched.jobs.lanes import Route

# A batch can honour these of a job's options for `apply_async`.
_BATCH_OPTIONS = {
    *("queue", "priority", "expires", "time_limit", "soft_time_limit"),
    *("headers", "shadow", "link", "link_error", "ignore_result"),
}


def own_queue(app: Celery, task: str, named: str | None) -> str:
    """Where ticks or refreshes go: the queue that is named, or else where the app routes them."""
    if not named and app.conf.task_routes:
        with contextlib.suppress(Exception):  # A router may need the arguments.
            return str(internals.routed_options(app, task, {})["queue"].name)
    return named or app.conf.task_default_queue


def tick_queue_of(app: Celery) -> str:
    return own_queue(app, TICK_TASK, Settings.of(app).tick_queue)


def route_of(app: Any, policy: Policy, announced_queue: str | None = None) -> Route:
    """Route a job without its arguments. `announced_queue` is for a task that the app lacks."""
    options = policy.options or {}
    try:
        given = {"queue": announced_queue, **options} if announced_queue else options
        routed = internals.routed_options(app, policy.task, given)
    except Exception:
        # A router may need the arguments. Publishing will show any real fault.
        return Route(policy.task, may_batch=False)
    task, expires = app.tasks.get(policy.task), routed.get("expires")
    is_relative = isinstance(expires, int | float)
    may_batch = (
        options.keys() <= _BATCH_OPTIONS
        and (is_relative or expires is None)
        and not needs_own_messages(app, task)
    )
    seconds = expires if is_relative else None
    return Route(routed["queue"].name, routed.get("priority"), seconds, may_batch)


def needs_own_messages(app: Any, task: Any) -> bool:
    """Whether sending or receiving does something that a batch would skip. `task` may be None."""
    if app.conf.task_protocol != 2 or not internals.has_fixed_routes(app):
        return True
    return task is not None and (bool(task.rate_limit) or internals.has_custom_messaging(task))


def time_limits_of(task: Any, policy: Policy, defaults: TimeLimits | None = None) -> TimeLimits:
    """Return Celery's time limits for a job's runs. `task` is None if the app lacks it.

    `defaults` are a worker's limits, which its command line may have set in place of the app's.
    """
    given = policy.options or {}
    hard, soft = given.get("time_limit"), given.get("soft_time_limit")
    if task:
        conf = task.app.conf
        defaults = defaults or TimeLimits(conf.task_time_limit, conf.task_soft_time_limit)
        hard = hard or task.time_limit or defaults.hard
        if not policy.timeout:
            soft = soft or task.soft_time_limit or defaults.soft
        elif task.soft_time_limit not in internals.app_wide_soft_limits(task.app):
            # A job's timeout outranks the soft limit that the app has for every task.
            soft = soft or task.soft_time_limit
    return TimeLimits(hard, soft)
