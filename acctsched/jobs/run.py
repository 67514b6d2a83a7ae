"""One claimed run of a job: its task's body is timed, and its outcome is noted once."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from acctsched.core.durations import format_ms, to_datetime
from acctsched.core.retries import retry_step
from acctsched.core.secrets import describe_error, safe_traceback
from acctsched.errors import StoreUnavailable
from acctsched.jobs.definition import Policy, TimeLimits, timeout_of
from acctsched.limits.retry_after import RetryAfter
from acctsched.limits.take import store_hold
from acctsched.limits.takers import Standing, Taker
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import process_name
from acctsched.runtime.log import log
from acctsched.runtime.retirement import retire_process
from acctsched.runtime.timeouts import GRACE_SECONDS, Interrupter
from acctsched.runtime.watchdog import watchdog

# lua/finish_runs.lua says what each of these means.
Kind = Literal[
    "done", "error", "stuck", "replaced", "again", "put_off", "interrupted", "unstarted", "rejected"
]

# Each failing job keeps this much of the end of its traceback.
_LONGEST_TRACEBACK = 4000
# Some systems refuse a very long timer, so a longer wait is made of several of these.
_LONGEST_TIMER_SECONDS = 86_400


class Claim(NamedTuple):
    """What lua/claim_runs.lua returns of a run. A message's own run comes without `arguments`."""

    run_id: str
    name: str
    policy: str
    arguments: str
    retries: int
    failures: int
    attempt: int
    turn: int | Literal[False]
    next_turn: int | Literal[False]


class Outcome(NamedTuple):
    """How a run ended, as lua/finish_runs.lua takes it."""

    run_id: str
    kind: Kind
    started: int = 0
    ended: int = 0
    task_id: str = ""
    details: dict[str, Any] | Literal[False] = False


@dataclass(frozen=True)
class CurrentRun:
    """The run that a job's task is making."""

    #: The job's name.
    name: str
    #: The turn that it stands for, or None for `run_now`.
    scheduled_for: datetime | None
    #: 1 at first, and one more for each retry of either kind and each rerun after a death.
    attempt: int


_current: ContextVar["JobRun | None"] = ContextVar("acctsched_run", default=None)


def current_run() -> CurrentRun | None:
    """Return the run in progress inside a job's task, and None anywhere else."""
    if (run := _current.get()) is None:
        return None
    claim = run.claim
    turn = None if claim.turn is False else to_datetime(claim.turn)
    return CurrentRun(claim.name, turn, claim.attempt)


def taker_of_run() -> Taker | None:
    return run.taker if (run := _current.get()) else None


def failure_details(error: BaseException) -> dict[str, str]:
    traceback = safe_traceback(error)
    if len(traceback) > _LONGEST_TRACEBACK:
        traceback = "...\n" + traceback[-_LONGEST_TRACEBACK:].partition("\n")[2]
    return {"error": describe_error(error), "traceback": traceback}


class JobRun:
    """A claimed run, from its start to its outcome.

    `now` reads the store's clock. `note` gets the outcome: once, or twice if the run is stuck.
    """

    def __init__(
        self,
        runtime: Runtime,
        claim: Claim,
        policy: Policy,
        limits: TimeLimits,
        *,
        timer: "RunTimer",
        task_id: str,
        now: Callable[[], int],
        note: Callable[[Outcome], None],
    ) -> None:
        self.claim, self.policy, self.task_id = claim, policy, task_id
        self._runtime, self._timer, self._now, self._note = runtime, timer, now, note
        self._started, began = now(), time.monotonic()
        self._timeout = timeout_of(policy, limits)
        self._deadline = began + self._timeout / 1000 if self._timeout else math.inf
        self._soft_deadline = began + limits.soft if limits.soft else math.inf
        self._soft_limit_error: Callable[[], Exception] | None = None
        self.has_ended = self.is_stuck = False
        #: Whether a batch is still executing its task. Celery's hooks and signals follow the body.
        self.is_executing = False
        #: The error, once its time has run out. It stands whatever the body does after that.
        self.timed_out: str | None = None

    @functools.cached_property
    def taker(self) -> Taker:
        """What `take` needs to know of the run. One that was tried before goes ahead of others."""
        kind: Literal["returning", "new"] = "returning" if self.claim.attempt > 1 else "new"
        return Taker(Standing(kind, run_id=self.claim.run_id))

    def enforce_soft_limit(self, error: Callable[[], Exception]) -> None:
        """Raise `error` at the soft time limit, which Celery does not do for a run in a batch."""
        self._soft_limit_error = error

    def call(self, body: Callable[[], Any]) -> Any:
        outer = _current.set(self)
        try:
            return self._timer.call(self, body)
        finally:
            _current.reset(outer)

    def end(self, error: BaseException | str | None = None) -> None:
        if error is None and not self.timed_out:
            self._end("done")
        elif isinstance(error, BaseException):
            self._end("error", **self._failure(failure_details(error)))
        else:
            self._end("error", **self._failure({"error": error}))

    def expect_again(self, *, seconds: float, retries: int) -> None:
        """Keep the run open, as Celery will deliver it again."""
        self._end("again", at=self._now() + int(seconds * 1000), retries=retries)

    def put_off(self, request: RetryAfter) -> None:
        """Keep the run open, to be made again after the delay. That uses up none of its retries."""
        with contextlib.suppress(StoreUnavailable):
            store_hold(self._runtime, request)
        now = self._now()
        self._end("put_off", at=now + request.wait_ms(now))

    def end_as(self, kind: Literal["replaced", "interrupted", "rejected"]) -> None:
        if self.timed_out:
            self.end()
        else:
            self._end(kind)

    def check_if_stuck(self) -> None:
        """Flag the run if it has outlived its timeout. The heartbeat calls this."""
        is_overdue = time.monotonic() >= self._deadline + GRACE_SECONDS
        if self.is_stuck or not (is_overdue and self._goes_on()):
            return
        self.is_stuck = True
        if not self.has_ended:
            self._time_out()
            self._note(self._outcome("stuck", self._failure({"worker": process_name()})))
        reason = f"Job {self.claim.name!r} has not ended after its timeout."
        self._timer.give_up(reason, self._goes_on)

    def time_left(self) -> float:
        soft_deadline = self._soft_deadline if self._soft_limit_error else math.inf
        return min(soft_deadline, self._deadline) - time.monotonic()

    def reach_limit(self) -> None:
        """Raise the soft limit's error, or else note the timeout. The timer's signal calls this."""
        error, self._soft_limit_error = self._soft_limit_error, None
        if error and time.monotonic() < self._deadline:
            raise error()
        self._time_out()

    def _goes_on(self) -> bool:
        return self.is_executing or not self.has_ended

    def _time_out(self) -> None:
        self.timed_out = f"Timed out after {format_ms(self._timeout or 0)}."

    def _failure(self, details: dict[str, Any]) -> dict[str, Any]:
        """Add to a failure's details when to retry, if at all, and any timeout as its error."""
        tick, turn = self._runtime.store.tick, self.claim.next_turn
        regular_turn = None if turn is False else -(-turn // tick)
        failures, step = self.claim.failures + 1, self._now() // tick
        if (retry := retry_step(failures, self.policy.retries, step, regular_turn)) is not None:
            details["at"] = retry * tick
        return details | {"error": self.timed_out} if self.timed_out else details

    def _end(self, kind: Kind, **details: Any) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._note(self._outcome(kind, details))

    def _outcome(self, kind: Kind, details: dict[str, Any]) -> Outcome:
        run_id, task_id = self.claim.run_id, self.task_id
        return Outcome(run_id, kind, self._started, self._now(), task_id, details or False)


class RunTimer:
    """Interrupts one run after another at its limits, and ends a process that has frozen."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.may_end_process = runtime.host.replaces_process()
        self._run: JobRun | None = None
        self._interrupter = Interrupter(self._time_left, _call.__code__, self._reach_limit)
        self._is_armed = False

    @contextlib.contextmanager
    def armed(self) -> Iterator[None]:
        """Arm the timer and the watchdog. That is slow, so a batch does it once for many runs."""
        with contextlib.ExitStack() as guards:
            if self.may_end_process:
                lease, crash_log = self._runtime.store.lease, self._runtime.host.crash_log()
                guards.enter_context(watchdog.guarding(lease, crash_log))
            guards.enter_context(self._interrupter.armed())
            guards.callback(setattr, self, "_is_armed", False)
            self._is_armed = True
            yield

    def call(self, run: JobRun, body: Callable[[], Any]) -> Any:
        if not self._is_armed:
            # The error is raised outside the block, as contextlib would set an attribute on it,
            # which fails for an exception that is a frozen dataclass.
            with self.armed():
                try:
                    return self.call(run, body)
                except BaseException as error:
                    raised = error
            raise raised
        self._run = run
        try:
            self._interrupter.restart()
            return _call(body)
        finally:
            self._run = None
            if self._interrupter.has_raised and self.may_end_process:
                reason = f"Job {run.claim.name!r} was interrupted by its timeout."
                retire_process(self._runtime, reason)

    def give_up(self, reason: str, goes_on: Callable[[], bool]) -> None:
        """Have the process of a stuck run replaced, or log that this pool cannot do that."""
        if self.may_end_process:
            retire_process(self._runtime, reason, goes_on)
        else:
            log(logging.ERROR, "%s This pool cannot stop it.", reason)

    def _time_left(self) -> float:
        return min(self._run.time_left() if self._run else math.inf, _LONGEST_TIMER_SECONDS)

    def _reach_limit(self) -> None:
        if self._run:
            self._run.reach_limit()


def _call(body: Callable[[], Any]) -> Any:
    """Give the Interrupter a frame by which to tell that the body is running."""
    return body()
