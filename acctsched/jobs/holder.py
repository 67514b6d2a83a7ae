"""Claims runs for one message, keeps their leases, and reports them: one run, or many in turn."""

import contextlib
import json
import secrets
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from acctsched.core.secrets import describe_error
from acctsched.errors import AcctschedError
from acctsched.jobs.definition import CORRUPT, Policy, TimeLimits, load_arguments, load_policy
from acctsched.jobs.messages import RunRef, hand_back, publish_in_background
from acctsched.jobs.run import Claim, JobRun, Outcome, RunTimer
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.heartbeat import on_each_heartbeat, this_thread
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import Lease
from acctsched.runtime.outbox import logger
from acctsched.storage.connection import by_name

# A batch whose claimed runs take this long has met a slow one, and hands back those not started.
_OVERRUN_SECONDS = 0.1

LimitsOf = Callable[[Policy], TimeLimits]
# This calls a run's task, with the job's args and kwargs.
Execute = Callable[[JobRun, list[Any], dict[str, Any]], None]


class TaskTraits(NamedTuple):
    """What the worker that received a message knows of its task."""

    may_batch: bool = False
    #: The milliseconds between starts that Celery's rate limit enforces.
    spacing: int = 0


def claim_own_run(
    runtime: Runtime,
    ref: RunRef,
    traits: TaskTraits,
    limits_of: LimitsOf,
    *,
    task_id: str,
    retries: int,
) -> JobRun | None:
    """Claim the one run that a message is for.

    Return None for a duplicate, or for a job that has been cancelled, replaced or paused.
    """
    holder = _Holder(runtime, ref, limits_of, reports_each=True)
    own = {"run_id": ref.run_id, "task_id": task_id, "retries": retries}
    holder.claim(ticket=ref.ticket, **traits._asdict(), **own)
    job_run = holder.next_run(task_id)
    if job_run is None:
        holder.report()
    return job_run


def run_batch(
    runtime: Runtime,
    ref: RunRef,
    traits: TaskTraits,
    limits_of: LimitsOf,
    *,
    execute: Execute,
    after_report: Callable[[], None] = lambda: None,
    timer: RunTimer | None = None,
) -> int:
    """Work through a lane's oldest runs for a slice of time, and return how many were made."""
    holder = _Holder(runtime, ref, limits_of, after_report=after_report, timer=timer)
    began, count = time.monotonic(), 0
    # The runs' task ids differ only in their last digits, as making a UUID for each is slow.
    task_id = str(uuid.uuid4())[:-6]
    seconds = holder.claim(ticket=ref.ticket, **traits._asdict())
    while holder.has_runs:
        job_run, goes_on = None, False
        try:
            with holder.timer.armed():
                while job_run := holder.next_run(f"{task_id}{count:06x}"):
                    count += 1
                    _execute(job_run, execute)
            goes_on = time.monotonic() < began + seconds and not runtime.host.is_stopping()
        finally:
            if job_run:  # The process has been told to exit.
                job_run.end_as("interrupted")
            has_more = holder.report(goes_on=goes_on)
        if goes_on and has_more:
            seconds = holder.claim()
    return count


def _execute(job_run: JobRun, execute: Execute) -> None:
    try:
        args, kwargs = load_arguments(job_run.claim.arguments)
    except Exception:
        job_run.end(CORRUPT)
    else:
        job_run.is_executing = True
        try:
            execute(job_run, args, kwargs)
        except Exception as error:
            name = job_run.claim.name
            logger.warning("A run of job %r has left its batch. %s", name, describe_error(error))
        finally:
            job_run.is_executing = False
    if not job_run.has_ended:
        # The task was turned away before its body. A message of its own goes by Celery's rules.
        job_run.end_as("rejected")


class _Holder:
    """Has a lease on the runs that it claims, until it has reported them.

    The task's thread claims, runs and reports. While a run is slow, the heartbeat reports for it.
    """

    def __init__(
        self,
        runtime: Runtime,
        ref: RunRef,
        limits_of: LimitsOf,
        *,
        reports_each: bool = False,
        after_report: Callable[[], None] = lambda: None,
        timer: RunTimer | None = None,
    ) -> None:
        self._runtime, self._ref, self._limits_of = runtime, ref, limits_of
        self._reports_each, self._after_report = reports_each, after_report
        self.timer = timer or RunTimer(runtime)
        self._name = secrets.token_hex(6)
        self._limits: dict[str, tuple[Policy, TimeLimits]] = {}
        # Both threads take from these two, which a deque allows without a lock.
        self._waiting: deque[Claim] = deque()
        self._outcomes: deque[Outcome] = deque()
        self._current: JobRun | None = None
        self._reporting = threading.Lock()
        self._holds_runs = self._is_watched = self._has_overrun = False
        self._lease = Lease(runtime.store.lease, time.monotonic())
        # The last claim was made at these times by the store's clock and this process's.
        self._claimed_at, self._claimed_here_at = 0, 0.0
        self._runs_started, self._timed_from = 0, 0.0

    @property
    def has_runs(self) -> bool:
        return bool(self._waiting)

    def claim(self, **named: Any) -> float:
        """Claim runs with lua/claim_runs.lua. Return the seconds for which a batch may go on."""
        asked_at = time.monotonic()
        try:
            reply = by_name(self._run_script("jobs/claim_runs", **named))
        except AcctschedError as error:
            logger.warning("Could not claim a job's runs; they will be sent again. %s", error)
            message = self._ref, named.get("retries", 0)
            hand_back(self._runtime.store, [message], holder=self._name)
            return 0
        claimed_here_at = time.monotonic()
        publish_in_background(self._runtime, reply["sends"])
        with self._reporting:
            self._lease = Lease(self._runtime.store.lease, asked_at)
            self._claimed_at, self._claimed_here_at = reply["now"], claimed_here_at
            self._timed_from = time.monotonic()
            self._runs_started, self._has_overrun, self._current = 0, False, None
            self._waiting.extend(map(Claim._make, json.loads(reply["runs"])))
            self._holds_runs = bool(self._waiting)
            if self._holds_runs and not self._is_watched:
                self._is_watched = True
                on_each_heartbeat(self._watch)
        return float(reply["slice"] or 0) / 1000

    def next_run(self, task_id: str) -> JobRun | None:
        """Start the clock of the next claimed run, if this process may still make it."""
        was_interrupted = self._current is not None and self._current.timed_out
        while not was_interrupted and time.monotonic() < self._lease.deadline:
            try:
                claim = self._waiting.popleft()
            except IndexError:
                break
            if (known := self._policy_and_limits(claim.policy)) is None:
                now = self._now()
                self._note(Outcome(claim.run_id, "error", now, now, task_id, {"error": CORRUPT}))
                continue
            self._runs_started += 1
            self._current = JobRun(
                self._runtime,
                claim,
                *known,
                timer=self.timer,
                task_id=task_id,
                now=self._now,
                note=self._note,
            )
            return self._current
        return None

    def report(self, *, goes_on: bool = False) -> bool:
        """Store the outcomes so far, and hand back the runs that have not started.

        Return whether the lane has more runs for batches. `goes_on` says that this will claim them.
        """
        with self._reporting:
            reply = by_name(self._report(goes_on) or ())
            # The heartbeat cannot tell whether the task's thread is about to start another run.
            if not this_thread.is_heartbeat:
                self._holds_runs = False
        publish_in_background(self._runtime, reply.get("sends", []))
        if alarm := Alarm.load(reply.get("alarm")):
            runtime = self._runtime
            runtime.host.send_in_background(lambda: runtime.send_alarm(alarm))
        self._after_report()
        return bool(reply.get("has_more"))

    def _report(self, goes_on: bool) -> Any:
        outcomes = [self._outcomes.popleft() for _ in range(len(self._outcomes))]
        with contextlib.suppress(IndexError):
            while True:
                # These are taken from the far end, as the task's thread may be taking the next.
                outcomes.append(Outcome(self._waiting.pop().run_id, "unstarted"))
        is_busy = self._running() is not None
        if not self._holds_runs:
            return None
        return self._lease.use(
            lambda: self._run_script(
                "jobs/finish_runs",
                outcomes=outcomes,
                is_busy=is_busy,
                goes_on=goes_on,
                timed_runs=self._runs_started,
                run_time=(time.monotonic() - self._timed_from) * 1000,
            ),
            extends=False,
        )

    def _note(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        if self._reports_each or outcome.kind == "stuck":
            self.report()

    def _running(self) -> JobRun | None:
        job_run = self._current
        return job_run if job_run and not job_run.has_ended else None

    def _watch(self) -> bool:
        """Run on each heartbeat: report what a slow run would hold up, and renew its lease."""
        if job_run := self._current:
            job_run.check_if_stuck()
        is_slow = self._holds_runs and time.monotonic() > self._timed_from + _OVERRUN_SECONDS
        if is_slow and not self._reports_each and (self._outcomes or not self._has_overrun):
            self._has_overrun = True
            self.report()
        with self._reporting:
            if job_run := self._running():
                run_id = job_run.claim.run_id
                self._lease.renew_if_due(lambda: self._run_script("jobs/renew_run", run_id=run_id))
            self._is_watched = self._holds_runs
            return self._is_watched

    def _policy_and_limits(self, text: str) -> tuple[Policy, TimeLimits] | None:
        """Return None if the policy is corrupt."""
        if text not in self._limits:
            try:
                policy = load_policy(text)
            except Exception:
                return None
            self._limits[text] = policy, self._limits_of(policy)
        return self._limits[text]

    def _now(self) -> int:
        seconds = time.monotonic() - self._claimed_here_at
        return self._runtime.store.clock.later(self._claimed_at, seconds)

    def _run_script(self, script: str, **named: Any) -> Any:
        return self._runtime.store.run(script, lane=self._ref.lane, holder=self._name, **named)
