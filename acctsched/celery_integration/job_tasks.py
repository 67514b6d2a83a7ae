"""Makes any task of the app a job's target. Messages that acctsched did not send pass untouched."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from celery import Celery, signals, states
from celery.exceptions import Ignore, Reject, Retry, TimeLimitExceeded

from acctsched.celery_integration import internals, worker_files
from acctsched.celery_integration.masking import mask_resent_arguments
from acctsched.celery_integration.names import (
    BATCH_TASK,
    RECEIPT_HEADER,
    RUN_HEADER,
    TARGET_HEADER,
    UNTRACKED_HEADER,
)
from acctsched.celery_integration.receipt import Receipt
from acctsched.celery_integration.replacements import reporting_replacement
from acctsched.celery_integration.routing import time_limits_of
from acctsched.core.lazy_code import check_ran
from acctsched.core.secrets import describe_error
from acctsched.jobs.holder import claim_own_run
from acctsched.jobs.messages import RunRef, end_runs, publish
from acctsched.jobs.run import JobRun
from acctsched.limits.retry_after import RetryAfter, ungrouped
from acctsched.runtime.host import Runtime
from acctsched.runtime.timeouts import CallTimeout
from acctsched.runtime.watchdog import watchdog

# A wrapped task has the first attribute, and a request that has begun its claim the second.
_WRAPPED = "_acctsched_wrapped"
_ATTEMPT = "_acctsched_attempt"
_RUN_HEADERS = (RUN_HEADER, TARGET_HEADER, RECEIPT_HEADER)

_batched_run: ContextVar[JobRun | None] = ContextVar("acctsched_batched_run", default=None)


@dataclass
class _Attempt:
    """What one execution of a job's task has done, beyond returning or raising."""

    job_run: JobRun | None = None
    #: `retry(throw=False)` returns this, so no exception tells of the retry.
    retry: Retry | None = None
    is_replaced: bool = False


def with_claimed(job_run: JobRun, trace: Callable[..., Any], *args: Any) -> Any:
    """Call `trace`, which executes the request of a run that a batch has claimed already."""
    outer = _batched_run.set(job_run)
    try:
        return trace(*args)
    finally:
        _batched_run.reset(outer)


def wrap_tasks(app: Celery, runtime: Callable[[], Runtime], hostname: str | None = None) -> None:
    for task in list(app.tasks.values()):
        wrap_task(app, task, runtime, hostname)


def wrap_task(app: Celery, task: Any, runtime: Callable[[], Runtime], hostname: str | None) -> None:
    """Make a task claim its run before its body. A signal handler could not stop a duplicate."""
    if _WRAPPED not in vars(task):
        _wrap(task, runtime)
        mask_resent_arguments(task)
        internals.on_resending(task, _pass_run_to_retry)
        signals.task_postrun.connect(_after_task, weak=False)
        if task.__trace__:
            internals.rebuild_tracer(task, app, hostname)


def run_ref_of(request: Any) -> RunRef | None:
    text = _run_header_of(request)
    return RunRef.load(text) if text else None


def _run_header_of(request: Any) -> str | None:
    """Return the header that names a request's run, if it has one.

    It is looked for twice, as Sentry and ddtrace add a header that displaces `request.headers`.
    """
    text: str | None = request.get(RUN_HEADER) or (request.headers or {}).get(RUN_HEADER)
    return text


def end_undelivered(runtime: Runtime, ref: RunRef | None, **why: Any) -> None:
    """End the run of a message that a worker discards. `why` is as for `end_runs`."""
    if ref:
        publish(runtime, end_runs(runtime.store, [ref], **why))


def _claiming(body: Callable[..., Any], task_of_call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a task's `run` or `__call__`. `task_of_call` finds the task from the arguments."""

    @functools.wraps(body)
    def claim_and_call(*args: Any, **kwargs: Any) -> Any:
        task = task_of_call(*args)
        request, runtime = task.request, vars(task).get(_WRAPPED)
        try:
            if not runtime or hasattr(request, _ATTEMPT) or not (ref := _run_header_of(request)):
                if task.name != BATCH_TASK:
                    watchdog.rest()
                return body(*args, **kwargs)
            setattr(request, _ATTEMPT, attempt := _Attempt())
            # A task that passes its headers on would make another message a duplicate of this run.
            request.headers = _without_run(request.headers)
            setattr(request, RUN_HEADER, ref)
            job_run = attempt.job_run = _start(runtime, task, request)
            return _run_body(job_run, attempt, request, functools.partial(body, *args, **kwargs))
        finally:
            # A task whose kill at the hard time limit is deferred would otherwise report twice.
            if _is_past_hard_limit():
                raise SystemExit(1)

    return claim_and_call


def _wrap(task: Any, runtime: Callable[[], Runtime]) -> None:
    run, retry, replace = _claiming(task.run, lambda *_: task), task.retry, task.replace
    if internals.has_own_call(task) and _WRAPPED not in vars(task_class := type(task)):
        # A `__call__` may do the task's work itself, and never reach `run`.
        task_class.__call__ = _claiming(task_class.__call__, lambda itself, *_: itself)
        setattr(task_class, _WRAPPED, True)

    @functools.wraps(retry)
    def noted_retry(*args: Any, **kwargs: Any) -> Any:
        asked = retry(*args, **kwargs)
        if attempt := task.request.get(_ATTEMPT):
            attempt.retry = asked
        return asked

    @functools.wraps(replace)
    def noted_replace(*args: Any, **kwargs: Any) -> Any:
        # An eager replacement runs inside the task, whose own outcome then tells all.
        attempt = not task.request.is_eager and task.request.get(_ATTEMPT)
        if not attempt:
            return replace(*args, **kwargs)
        with reporting_replacement(task, attempt.job_run):
            try:
                return replace(*args, **kwargs)
            except Ignore:
                attempt.is_replaced = True
                raise

    wrapped = {"run": run, "retry": noted_retry, "replace": noted_replace, _WRAPPED: runtime}
    vars(task).update(wrapped)


def _without_run(headers: dict[str, Any] | None) -> dict[str, Any]:
    kept = {name: value for name, value in (headers or {}).items() if name not in _RUN_HEADERS}
    return kept | {UNTRACKED_HEADER: True}


def _pass_run_to_retry(signature: Any, request: Any) -> None:
    """A retry must claim the run too. Any other message from this request is a task of its own."""
    if ref := _run_header_of(request):
        headers = _without_run(signature.options.get("headers"))
        is_retry = signature.options.get("retries", 0) > request.retries
        signature.set(headers=headers | {RUN_HEADER: ref} if is_retry else headers)


def _after_task(task: Any, state: str | None, retval: Any, **_: Any) -> None:
    """Report a run whose task ended before its body, as a `before_start` hook can make it."""
    request, runtime = task.request, vars(task).get(_WRAPPED)
    is_unclaimed = not hasattr(request, _ATTEMPT) and state not in (None, states.REJECTED)
    if is_unclaimed and runtime and _run_header_of(request):
        with contextlib.suppress(Ignore):
            job_run = _start(runtime, task, request)
            if isinstance(retval, Retry):
                _expect_retry(job_run, request, retval)
            job_run.end(retval if state == states.FAILURE else None)


def _start(runtime: Callable[[], Runtime], task: Any, request: Any) -> JobRun:
    """Claim the request's run, unless its batch has. Raise Ignore if it is not to run."""
    job_run = _batched_run.get()
    if job_run and job_run.task_id == request.id:
        return job_run
    ref = RunRef.load(_run_header_of(request) or "")
    traits, limits_of = Receipt.of(request).traits, functools.partial(time_limits_of, task)
    job_run = claim_own_run(
        runtime(), ref, traits, limits_of, task_id=request.id, retries=request.retries
    )
    if job_run is None:
        raise Ignore
    return job_run


def _run_body(job_run: JobRun, attempt: _Attempt, request: Any, body: Callable[[], Any]) -> Any:
    try:
        result = job_run.call(body)
        if isinstance(result, RetryAfter):
            raise result
        if result is not None:
            check_ran(result, "The task")
    except Retry as retry:
        _expect_retry(job_run, request, retry)
        raise
    except CallTimeout as timeout:
        job_run.end(timeout)
    except BaseException as error:
        if isinstance(delay := ungrouped(error), RetryAfter) and not job_run.timed_out:
            job_run.put_off(delay)
            raise Ignore from None
        _end_by_exception(job_run, attempt, request, error)
        raise
    if job_run.timed_out:
        job_run.end()
        raise TimeLimitExceeded(job_run.timed_out)
    if attempt.retry:
        _expect_retry(job_run, request, attempt.retry)
    job_run.end()
    return result


def _end_by_exception(
    job_run: JobRun, attempt: _Attempt, request: Any, error: BaseException
) -> None:
    is_requeued = isinstance(error, Reject) and error.requeue  # type: ignore[attr-defined]
    if _is_past_hard_limit():
        job_run.end("It was ended by Celery's hard time limit.")
    elif _is_order_to_stop(error):
        job_run.end_as("interrupted")
    elif is_requeued and job_run is _batched_run.get():
        job_run.end_as("rejected")  # The broker has no message to deliver again.
    elif is_requeued:
        job_run.expect_again(seconds=0, retries=request.retries)
    elif attempt.is_replaced:
        job_run.end_as("replaced")
    else:
        job_run.end(None if isinstance(error, Ignore) else error)
        if not isinstance(error, Exception):
            # Raised as it is, a BaseException would end the worker process.
            raise RuntimeError(describe_error(error)) from error


def _is_past_hard_limit() -> bool:
    was_told = internals.was_told_to_exit()
    return was_told and worker_files.past_time_limit(os.getpid()).is_set()


def _is_order_to_stop(error: BaseException) -> bool:
    """Whether the worker is ending the task, which has not itself failed or called `sys.exit`."""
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
