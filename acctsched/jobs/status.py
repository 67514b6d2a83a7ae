"""The status of stored jobs, as users read it."""

import copy
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from acctsched.core.durations import to_datetime
from acctsched.core.secrets import mask_stored
from acctsched.jobs.definition import (
    CORRUPT,
    Policy,
    load_arguments,
    load_policy,
    load_timing,
    timeout_of,
)
from acctsched.jobs.table import StoredJob, announced_queues
from acctsched.runtime.host import Runtime

JobState = Literal["pending", "running", "done", "error", "paused"]

ABANDONED = "No worker declares it any more. Start one that does, or cancel the job."


@dataclass(frozen=True)
class RunStatus:
    """One past run of a job."""

    #: "sent" is all that is known with track=False, or until a `self.replace` has ended.
    state: Literal["done", "error", "sent"]
    started: datetime
    duration: timedelta
    error: str | None
    task_id: str | None

    @classmethod
    def of(cls, entry: dict[str, Any]) -> "RunStatus":
        duration = timedelta(milliseconds=entry["ended"] - entry["started"])
        started = to_datetime(int(entry["started"]))
        error = mask_stored(entry.get("error"))
        return cls(entry["state"], started, duration, error, entry.get("task_id"))


@dataclass(frozen=True)
class JobStatus:
    """One job, as `scheduler.describe` gives it."""

    name: str
    state: JobState
    next_due: datetime | None
    error: str | None
    task: str
    #: The schedule in words.
    schedule: str
    args: list[Any]
    kwargs: dict[str, Any]
    #: Turns that were started, and turns that were missed, overlapped or paused.
    runs: int
    skipped: int
    #: Whether it comes from @scheduler.job.
    declared: bool
    #: The latest runs, newest first.
    history: list[RunStatus]
    #: The queue and timeout of its runs. A process that lacks the task cannot see its time limits.
    queue: str
    timeout: timedelta | None
    retries: int
    #: The masked traceback of its error, if that was an exception.
    traceback: str | None
    #: The `at` or `first` that it was scheduled with.
    start: datetime | None
    #: These are its options of the same names.
    track: bool
    batch: bool
    missed: str
    max_missed: int
    grace: timedelta | None
    overlap: str
    options: dict[str, Any]

    @classmethod
    def of(cls, job: StoredJob, policy_fields_of: Callable[[str], dict[str, Any]]) -> "JobStatus":
        error = ABANDONED if job.is_abandoned else mask_stored(job.error)
        try:
            options = load_policy(job.policy).options
            timing = load_timing(job.timing)
            schedule, start = timing.in_words(), to_datetime(timing.at)
            job = job._replace(pending=True) if timing.on else job
            args, kwargs = load_arguments(job.arguments)
        except Exception:
            schedule, start, args, kwargs, error = "", None, [], {}, CORRUPT
            options = None
        policy_fields = policy_fields_of(job.policy) if schedule else _fields_of(Policy(""))
        dues = [due for due in (job.next_turn, job.next_retry) if due is not None]
        if job.next_retry is not None and policy_fields["overlap"] == "skip":
            dues = [job.next_retry]  # The turns before that are skipped, as its run is still open.
        return cls(
            name=job.name,
            state=_state(job, error),
            next_due=None if job.paused else to_datetime(min(dues, default=None)),
            error=error,
            schedule=schedule,
            args=args,
            kwargs=kwargs,
            runs=job.runs,
            skipped=job.skipped,
            declared=bool(job.declared),
            history=[RunStatus.of(json.loads(entry)) for entry in job.history],
            traceback=job.traceback,
            start=start,
            # Policies are cached and shared, so a caller must not be able to change one.
            options=copy.deepcopy(options or {}),
            **policy_fields,
        )


def statuses_of(jobs: Iterable[StoredJob], runtime: Runtime) -> Iterator[JobStatus]:
    host, announced = runtime.host, functools.cache(lambda: announced_queues(runtime.store))

    @functools.lru_cache(maxsize=1024)
    def policy_fields_of(policy_text: str) -> dict[str, Any]:
        policy = load_policy(policy_text)
        timeout = timeout_of(policy, host.time_limits_of(policy)) if policy.track else None
        return _fields_of(policy, host.route_of(policy, announced()).queue, timeout)

    return (JobStatus.of(job, policy_fields_of) for job in jobs)


@dataclass(frozen=True)
class HaltedJob:
    """A job that cannot run until someone acts."""

    name: str
    since: datetime
    error: str
    #: The process in which a run has timed out and not ended, if that is the cause.
    stuck_in: str | None


@dataclass(frozen=True)
class JobCounts:
    """How many jobs and runs are in each state."""

    total: int
    pending: int
    #: The jobs that were due a whole step ago or more, and that no tick has started.
    overdue: int
    #: Runs that wait for a worker or a retry.
    waiting: int
    running: int
    failing: int
    #: The first few jobs that skip their turns while a run is put off.
    held_up: list[str]


def _fields_of(policy: Policy, queue: str = "", timeout: int | None = None) -> dict[str, Any]:
    as_stored = ("task", "retries", "track", "batch", "missed", "max_missed", "overlap")
    return {name: getattr(policy, name) for name in as_stored} | {
        "queue": queue,
        "timeout": timedelta(milliseconds=timeout) if timeout else None,
        "grace": timedelta(milliseconds=policy.grace) if policy.grace else None,
    }


def _state(job: StoredJob, error: str | None) -> JobState:
    if job.paused:
        return "paused"
    if job.open_runs and not job.is_abandoned:
        return "running"
    return "error" if error else "pending" if job.pending else "done"
