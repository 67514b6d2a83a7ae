"""Makes any task of the app a job's target. Messages that acctsched did not send pass untouched."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from celery import Celery, signals, states
from celery.exceptions import Ignore, Reject, Retry, TimeLimitExceeded

from acctsched.celery_integration import internals, worker_files
from acctsched.celery_integration.masking import mask_resent_arguments
from acctsched.celery_integration.names import RUN_HEADER
from acctsched.celery_integration.sending import time_limit_of
from acctsched.core.lazy_code import check_ran
from acctsched.core.secrets import describe_error
from acctsched.errors import AcctschedError
from acctsched.jobs.dispatch import RunRef, end_runs, publish
from acctsched.jobs.run import JobRun
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import logger
from acctsched.runtime.timeouts import CallTimeout
from acctsched.runtime.watchdog import watchdog

_WRAPPED = "_acctsched_wrapped"
_RETRY = "_acctsched_retry"


def wrap_tasks(app: Celery, runtime: Callable[[], Runtime], hostname: str | None = None) -> None:
    for task in list(app.tasks.values()):
        wrap_task(app, task, runtime, hostname)


def wrap_task(app: Celery, task: Any, runtime: Callable[[], Runtime], hostname: str | None) -> None:
    """Make a task claim its run before its body. A signal handler could not stop a duplicate."""
    if _WRAPPED not in vars(task):
        _wrap(task, runtime)
        mask_resent_arguments(task)
        signals.task_postrun.connect(_after_task)
        if task.__trace__:
            internals.rebuild_tracer(task, app, hostname)


def run_ref_of(request: Any) -> RunRef | None:
    """Look in two places, as Sentry and ddtrace add a header that displaces `request.headers`."""
    text = request.get(RUN_HEADER) or (request.headers or {}).get(RUN_HEADER)
    return RunRef.load(text) if text else None


def end_undelivered(
    runtime: Runtime,
    ref: RunRef | None,
    *,
    error: str | None = None,
    unknown_task: str | None = None,
) -> None:
    """End the run of a message that a worker discards without running it."""
    if ref:
        publish(runtime, end_runs(runtime.store, [ref], error=error, unknown_task=unknown_task))


def _claiming(body: Callable[..., Any], task_of_call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(body)
    def claim_and_call(*args: Any, **kwargs: Any) -> Any:
        task = task_of_call(*args)
        request, runtime = task.request, vars(task).get(_WRAPPED)
        if not runtime or hasattr(request, _RETRY) or (ref := run_ref_of(request)) is None:
            watchdog.rest()
            with _ending_at_hard_limit():
                return body(*args, **kwargs)
        setattr(request, _RETRY, None)
        # `task.retry` sends these headers on, and the retry must claim the run too.
        request.headers = {**(request.headers or {}), RUN_HEADER: ref.dump()}
        job_run = _start(runtime(), task, ref)
        with _ending_at_hard_limit():
            return _run_body(job_run, request, lambda: body(*args, **kwargs))

    return claim_and_call


def _wrap(task: Any, runtime: Callable[[], Runtime]) -> None:
    run, retry = _claiming(task.run, lambda *_: task), task.retry
    if internals.has_own_call(task) and _WRAPPED not in vars(task_class := type(task)):
        # A `__call__` may do the task's work itself, and never reach `run`.
        task_class.__call__ = _claiming(task_class.__call__, lambda itself, *_: itself)
        setattr(task_class, _WRAPPED, True)

    @functools.wraps(retry)
    def noted_retry(*args: Any, **kwargs: Any) -> Any:
        # This returns only with throw=False, when no exception tells of the retry.
        asked = retry(*args, **kwargs)
        if hasattr(task.request, _RETRY):
            setattr(task.request, _RETRY, asked)
        return asked

    vars(task).update({"run": run, "retry": noted_retry, _WRAPPED: runtime})


def _after_task(task: Any, state: str | None, retval: Any, **_: Any) -> None:
    """Report a run whose task ended before its body, as a `before_start` hook can make it."""
    request, runtime = task.request, vars(task).get(_WRAPPED)
    is_unclaimed = not hasattr(request, _RETRY) and state not in (None, states.REJECTED)
    if is_unclaimed and runtime and (ref := run_ref_of(request)):
        with contextlib.suppress(Ignore):
            job_run = _start(runtime(), task, ref)
            if isinstance(retval, Retry):
                _expect_retry(job_run, request, retval)
            job_run.end(describe_error(retval) if state == states.FAILURE else None)


def _start(runtime: Runtime, task: Any, ref: RunRef) -> JobRun:
    request = task.request
    try:
        job_run = JobRun.start(
            runtime,
            ref,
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
    try:
        result = job_run.call(body)
        check_ran(result, "The task")
    except Retry as retry:
        _expect_retry(job_run, request, retry)
        raise
    except CallTimeout:
        result = None
    except BaseException as error:
        if _is_past_hard_limit():
            job_run.end("It was ended by Celery's hard time limit.")
        elif _is_order_to_stop(error):
            job_run.give_up()
        elif isinstance(error, Reject) and error.requeue:  # type: ignore[attr-defined]
            job_run.expect_again(seconds=0, retries=request.retries)
        else:
            job_run.end(None if isinstance(error, Ignore) else describe_error(error))
            if not isinstance(error, Exception):
                # Raised as it is, a BaseException would end the worker process.
                raise RuntimeError(describe_error(error)) from error
        raise
    if job_run.timed_out:
        job_run.end(None)
        raise TimeLimitExceeded(job_run.timed_out)
    if retry_asked := getattr(request, _RETRY):
        _expect_retry(job_run, request, retry_asked)
    job_run.end(None)
    return result


def _is_past_hard_limit() -> bool:
    was_told = internals.was_told_to_exit()
    return was_told and worker_files.past_time_limit(os.getpid()).is_set()


@contextlib.contextmanager
def _ending_at_hard_limit() -> Iterator[None]:
    """Exit after a hard time limit, or a task whose kill is deferred would report twice."""
    try:
        yield
    finally:
        if _is_past_hard_limit():
            raise SystemExit(1)


def _is_order_to_stop(error: BaseException) -> bool:
    """Tells the worker's ways to end a task from the task's own errors and `sys.exit`."""
    return (
        internals.was_told_to_exit()
        or isinstance(error, KeyboardInterrupt)
        or type(error).__name__ == "GreenletExit"
        or (isinstance(error, SystemExit) and worker_files.stopping().is_set())
    )


def _expect_retry(job_run: JobRun, request: Any, retry: Retry) -> None:
    job_run.expect_again(seconds=seconds_until(retry), retries=request.retries + 1)


def seconds_until(retry: Retry) -> float:
    when = retry.when
    return max(
        0, when.timestamp() - time.time() if isinstance(when, datetime) else float(when or 0)
    )
