"""Calls a listener for a batch of its events, which are claimed and reported as any job's runs.

On a worker that happens on the listener's own thread, so that a slow one holds up no task.
"""

import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import Any

from acctsched.core.lazy_code import await_fully, check_ran, is_async
from acctsched.events.event import Event, load_event
from acctsched.events.listener import Listener
from acctsched.fleets.refresh.resources import ProcessResources
from acctsched.jobs.definition import LISTENER_PREFIX, TimeLimits
from acctsched.jobs.holder import TaskTraits, run_batch
from acctsched.jobs.messages import RunRef
from acctsched.jobs.run import JobRun, RunTimer
from acctsched.limits.retry_after import RetryAfter, ungrouped
from acctsched.runtime.failures import report_failure
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import Outbox
from acctsched.runtime.retirement import retire_process
from acctsched.runtime.tracing.sentry import Scopes, find_sdk
from acctsched.runtime.tracing.spans import contained

_MOST_THREADS = 4


def listener_of(runtime: Runtime, task: str) -> Listener | None:
    """Return the listener that a job's task stands for, if this process has it."""
    job = runtime.jobs.get(task.removeprefix(LISTENER_PREFIX))
    return job.listener if job and task.startswith(LISTENER_PREFIX) else None


def deliver_in_background(runtime: Runtime, listener: Listener, task: str, ref: RunRef) -> None:
    """Hand a batch's message to the listener's thread. Call this from the message's task."""
    resources = ProcessResources.of(runtime)
    resources.start_up()
    runtime.host.protect_calls(resources)
    create = functools.partial(_ListenerThread, runtime, listener)
    # Only a prefork worker can end a stuck thread. Elsewhere another takes over from it.
    threads = (resources.background_work(f"{task} {n}", create) for n in range(_MOST_THREADS))
    if thread := next((each for each in threads if not each.is_stuck), None):
        thread.add(ref)


def deliver(
    runtime: Runtime, listener: Listener, ref: RunRef, timer: "_ListenerThread | None" = None
) -> None:
    """Claim a batch of events, and call the listener for each on this thread."""
    resources = ProcessResources.of(runtime)
    resources.start_up()

    def tidy(*, after_failure: bool) -> None:
        if is_async(listener):
            resources.start_on_loop(runtime.host.tidy_async(after_failure=after_failure))
        else:
            runtime.host.tidy(after_failure=after_failure)

    def handle(job_run: JobRun, event: Event) -> None:
        if sdk := find_sdk():
            # Sentry's scopes are objects, which a copy of the context would still share.
            with contained(runtime.throttle):
                Scopes.in_use(sdk).fork().use(sdk)
        try:
            job_run.call(functools.partial(_call, resources, listener, event, job_run))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not timer:
                raise  # A test's own thread has been interrupted.
            _end_by_error(runtime, job_run, event, ungrouped(error))
            tidy(after_failure=True)
        else:
            job_run.end()

    def execute(job_run: JobRun, args: list[Any], _: dict[str, Any]) -> None:
        event = load_event(args[0])
        if timer:
            timer.event = event
        contextvars.copy_context().run(handle, job_run, event)

    tidy(after_failure=False)
    runtime.host.prepare_context()
    traits = TaskTraits(may_batch=True)
    run_batch(runtime, ref, traits, lambda _: TimeLimits(), execute=execute, timer=timer)
    tidy(after_failure=False)


def _call(resources: ProcessResources, listener: Listener, event: Event, job_run: JobRun) -> None:
    result = listener(event)
    if inspect.isawaitable(result):
        awaiting = resources.start_on_loop(await_fully(result, "The listener"))
        try:
            result = awaiting.result(job_run.time_left())
        except TimeoutError:
            if not awaiting.done():
                job_run.reach_limit()
            raise
        finally:
            awaiting.cancel()
    if isinstance(result, RetryAfter):
        raise result
    check_ran(result, "The listener")


def _end_by_error(runtime: Runtime, job_run: JobRun, event: Event, error: BaseException) -> None:
    if isinstance(error, RetryAfter) and not job_run.timed_out:
        job_run.put_off(error)
        return
    job_run.end(error)
    if not job_run.is_stuck:
        _report(runtime, job_run, event, error)


def _report(runtime: Runtime, job_run: JobRun, event: Event, error: BaseException) -> None:
    name, is_last_try = job_run.claim.name, job_run.claim.failures >= job_run.policy.retries
    # Logging is throttled by subject. A last try has its own, so that a dropped event is logged.
    subject = f"The last try of listener {name!r}" if is_last_try else f"Listener {name!r}"
    about = {"fleet": event.fleet, "account_id": event.account_id, "job": event.job}
    tags = {field: value for field, value in about.items() if value is not None}
    failure = TimeoutError(job_run.timed_out) if job_run.timed_out else error
    failure = failure.with_traceback(error.__traceback__)
    report_failure(runtime.throttle, subject, failure, listener=name, event_id=event.id, **tags)


class _ListenerThread(RunTimer):
    """Works through one listener's messages in turn. It cannot interrupt a call, only time it."""

    def __init__(self, runtime: Runtime, listener: Listener) -> None:
        super().__init__(runtime)
        # The watchdog must stay off, as the process runs the app's own tasks meanwhile.
        self._is_replaceable, self.may_end_process = self.may_end_process, False
        self._listener = listener
        self._messages = Outbox("acctsched-listener")
        self._added = self._ended = 0
        #: The event that it is handling, or has handled last.
        self.event: Event | None = None

    def add(self, ref: RunRef) -> None:
        self._added += self._messages.put(functools.partial(self._deliver, ref))

    @property
    def is_stuck(self) -> bool:
        job_run = self._run
        return bool(job_run and job_run.is_stuck)

    def is_live(self) -> bool:
        return self._ended < self._added and not self.is_stuck

    def give_up(self, reason: str, goes_on: Callable[[], bool]) -> None:
        if (job_run := self._run) and self.event:
            _report(self._runtime, job_run, self.event, TimeoutError())
        if self._is_replaceable:
            retire_process(self._runtime, reason)

    def _deliver(self, ref: RunRef) -> None:
        try:
            host = self._runtime.host
            if not (host.is_stopping() or host.has_too_many_retiring(for_listeners=True)):
                deliver(self._runtime, self._listener, ref, self)
        finally:
            self._ended += 1
