"""The three ways to schedule a job, for the scheduler and for its bulk form."""

import functools
from collections.abc import Callable
from datetime import datetime
from typing import Any, Unpack

from acctsched.celery_integration.internals import has_own_call
from acctsched.core.checks import check_count
from acctsched.core.durations import Duration, duration_ms, instant_ms
from acctsched.core.lazy_code import check_runnable
from acctsched.core.secrets import safe_text
from acctsched.errors import InvalidInput
from acctsched.jobs.definition import CALL_PREFIX, Job, JobOptions, define_job
from acctsched.jobs.timing import Timing
from acctsched.runtime.host import Runtime

# A Celery task, or its name.
Target = Any

_LAST_INSTANT = 99_999_999_999_999


class Scheduling:
    """Schedules jobs. A call replaces the job of the same name, unless that one is identical."""

    def __init__(self, runtime: Callable[[], Runtime], save: Callable[[Job], None]) -> None:
        self._runtime, self._save = runtime, save

    def schedule(
        self,
        name: str,
        task: Target,
        *,
        at: datetime | None = None,
        at_step: int | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        """Run `task` once. A time that has passed means at once."""
        if (at is None) == (at_step is None):
            raise InvalidInput("Give one of at= and at_step=.")
        self._save(named_job(name, task, Timing(self._instant(at, at_step, "at")), options))

    def schedule_every(
        self,
        name: str,
        task: Target,
        every: Duration | None = None,
        *,
        steps: int | None = None,
        first: datetime | None = None,
        first_step: int | None = None,
        tz: str | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        """Run `task` at an interval: first one interval from now, unless told otherwise.

        With `tz`, an interval of whole days keeps its local hour.
        """
        if (every is None) == (steps is None) or None not in (first, first_step):
            raise InvalidInput(
                "Give one of every= and steps=, and at most one of first= and first_step=."
            )
        start = self._instant(first, first_step, "first")
        if every is not None:
            timing = Timing.interval_of(duration_ms(every, "The interval"), start, tz)
        elif tz is not None:
            raise InvalidInput('tz goes with an interval of whole days, such as every="14d".')
        else:
            tick = self._runtime().store.tick
            check_count(steps, "The interval in steps", least=1)
            timing = Timing(start, (steps or 0) * tick, on_step=start is None)
        self._save(named_job(name, task, timing, options))

    def schedule_cron(
        self,
        name: str,
        task: Target,
        expression: str,
        tz: str = "UTC",
        *,
        both_days: bool = False,
        first: datetime | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        """Run `task` by cron, with no turn before `first`.

        With `both_days`, both day fields must match, as in Celery.
        """
        timing = Timing.cron_of(expression, tz, both_days, self._instant(first, None, "first"))
        self._save(named_job(name, task, timing, options))

    def _instant(self, moment: datetime | None, step: int | None, what: str) -> int | None:
        if step is None:
            return None if moment is None else instant_ms(moment, what)
        tick = self._runtime().store.tick
        check_count(step, f"{what}_step", least=-(10**9), most=_LAST_INSTANT // tick)
        return step * tick


def named_job(name: str, task: Target, timing: Timing, options: JobOptions) -> Job:
    """Like `job_for`, for a name that a user has chosen."""
    if isinstance(name, str) and name.startswith(CALL_PREFIX):
        raise InvalidInput(f"Names that begin with {CALL_PREFIX!r} are reserved. Use another.")
    return job_for(name, task, timing, options)


def job_for(name: str, task: Target, timing: Timing, options: JobOptions) -> Job:
    """Check a job's task and arguments, and return its definition."""
    if isinstance(task, str):
        return define_job(name, task, timing, options)
    try:
        # A class-based task has no header.
        task_name, check_arguments = task.name, task.typing and getattr(task, "__header__", None)
    except AttributeError:
        raise InvalidInput(
            f"A job's target is a Celery task or its name, not {safe_text(repr(task), 80)}."
            " Decorate it with @app.task, and give its arguments as args= and kwargs=."
        ) from None
    _check_body(task)
    job = define_job(name, task_name, timing, options)
    try:
        if check_arguments:
            check_arguments(*options.get("args") or (), **options.get("kwargs") or {})
    except TypeError as error:
        raise InvalidInput(f"The arguments do not fit {task_name}: {error}.") from None
    return job


@functools.lru_cache(maxsize=1024)
def _check_body(task: Target) -> None:
    # A class-based task has only its `run`. A base class's `__call__` may loop over a generator.
    body = getattr(task, "__wrapped__", task.run)
    check_runnable(body, f"Task {task.name!r}", may_await=False, may_yield=has_own_call(task))
