"""Makes any task of the app a job's target. Messages that acctsched did not send pass untouched."""

import contextlib
import functools
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from celery import Celery, signals, states
from celery.exceptions import Ignore, Reject, Retry, TimeLimitExceeded

from acctsched.engine.dispatch import publish
from acctsched.engine.job_run import JobRun
from acctsched.engine.process import CallTimeout, noticing_sigterm
from acctsched.engine.runtime import Runtime, logger
from acctsched.engine.watchdog import watchdog
from acctsched.errors import AcctschedError
from acctsched.glue.messages import HEADER, time_limit_of
from acctsched.rules.secrets import describe_error
from acctsched.store.runs import Ticket, end_runs

_WRAPPED = "_acctsched_wrapped"
_RETRY = "_acctsched_retry"


def wrap_tasks(app: Celery, runtime: Callable[[], Runtime]) -> list[Any]:
    """Returns the tasks that were not wrapped yet. Signals cannot stop a duplicate; this can."""
    fresh = [task for task in app.tasks.values() if _WRAPPED not in vars(task)]
    for task in fresh:
        _wrap(task, runtime)
    signals.task_postrun.connect(_after_task)
    return fresh


def end_undelivered(
    runtime: Runtime, headers: Any, *, error: str | None = None, unknown_task: str | None = None
) -> None:
    """For a message that a worker discards without running it."""
    if header := (headers or {}).get(HEADER):
        sends = end_runs(
            runtime.store, [Ticket.load(header)], error=error, unknown_task=unknown_task
        )
        publish(runtime, sends)


def _wrap(task: Any, runtime: Callable[[], Runtime]) -> None:
    body, retry = task.run, task.retry

    @functools.wraps(body)
    def run(*args: Any, **kwargs: Any) -> Any:
        request = task.request
        header = (request.headers or {}).get(HEADER)
        if header is None or hasattr(request, _RETRY):
            watchdog.rest()
            return body(*args, **kwargs)
        setattr(request, _RETRY, None)
        job_run = _start(runtime(), task, Ticket.load(header))
        return _run_body(job_run, request, lambda: body(*args, **kwargs))

    @functools.wraps(retry)
    def noted_retry(*args: Any, **kwargs: Any) -> Any:
        # Reached only with throw=False, when no exception tells of the retry.
        asked = retry(*args, **kwargs)
        if hasattr(task.request, _RETRY):
            setattr(task.request, _RETRY, asked)
        return asked

    vars(task).update({"run": run, "retry": noted_retry, _WRAPPED: runtime})


def _after_task(task: Any, state: str | None, retval: Any, **_: Any) -> None:
    """A `before_start` hook or a base class's `__call__` can end a task before its body."""
    request, runtime = task.request, vars(task).get(_WRAPPED)
    header = (request.headers or {}).get(HEADER)
    if header and runtime and not hasattr(request, _RETRY) and state != states.REJECTED:
        with contextlib.suppress(Ignore):
            job_run = _start(runtime(), task, Ticket.load(header))
            if isinstance(retval, Retry):
                _expect_retry(job_run, request, retval)
            job_run.end(describe_error(retval) if state == states.FAILURE else None)


def _start(runtime: Runtime, task: Any, ticket: Ticket) -> JobRun:
    request = task.request
    try:
        job_run = JobRun.start(
            runtime,
            ticket,
            task_id=request.id,
            retries=request.retries,
            time_limit=time_limit_of(task),
        )
    except AcctschedError as error:
        logger.warning("A run of %s was not claimed, and will be sent again. %s", task.name, error)
        job_run = None
    if job_run is None:
        raise Ignore
    return job_run


def _run_body(job_run: JobRun, request: Any, body: Callable[[], Any]) -> Any:
    with noticing_sigterm() as was_terminated:
        try:
            result = job_run.call(body)
        except Retry as retry:
            _expect_retry(job_run, request, retry)
            raise
        except CallTimeout:
            result = None
        except BaseException as error:
            if was_terminated() or isinstance(error, KeyboardInterrupt):
                job_run.give_up()
            elif isinstance(error, Reject) and error.requeue:  # type: ignore[attr-defined]
                job_run.expect_again(seconds=0, retries=request.retries)
            else:
                job_run.end(None if isinstance(error, Ignore) else describe_error(error))
                if not isinstance(error, Exception):
                    # Left as it is, it would take the worker's process with it.
                    raise RuntimeError(describe_error(error)) from error
            raise
    if job_run.timed_out:
        job_run.end(None)
        raise TimeLimitExceeded(job_run.timed_out)
    if retry_asked := getattr(request, _RETRY):
        _expect_retry(job_run, request, retry_asked)
    job_run.end(None)
    return result


def _expect_retry(job_run: JobRun, request: Any, retry: Retry) -> None:
    job_run.expect_again(seconds=seconds_until(retry), retries=request.retries + 1)


def seconds_until(retry: Retry) -> float:
    when = retry.when
    return max(
        0, when.timestamp() - time.time() if isinstance(when, datetime) else float(when or 0)
    )
