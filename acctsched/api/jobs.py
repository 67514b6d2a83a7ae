"""The scheduler's methods for named jobs and delayed calls."""

import contextlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Unpack

from acctsched.api.scheduling import Bulk, Scheduling, Target, job_for, named_job
from acctsched.celery_integration.mount import Mounted
from acctsched.celery_integration.tasks import task_of
from acctsched.control.definitions import create_missing_jobs
from acctsched.core.checks import check_count
from acctsched.core.durations import Duration, duration_ms, seconds_or_duration_ms, to_datetime
from acctsched.core.secrets import mask_secrets
from acctsched.errors import AcctschedError, InvalidInput, unknown_name
from acctsched.jobs import table
from acctsched.jobs.definition import (
    CALL_PREFIX,
    CORRUPT,
    Job,
    JobOptions,
    load_policy,
    load_timing,
)
from acctsched.jobs.dispatch import start_by_hand
from acctsched.jobs.status import HaltedJob, JobStatus
from acctsched.jobs.timing import Timing
from acctsched.storage.connection import Connection


class Jobs(Mounted, Scheduling):
    def job(
        self,
        name: str,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        tz: str = "UTC",
        **options: Unpack[JobOptions],
    ) -> Callable[[Callable[..., Any]], Any]:
        """Declare a recurring job that follows the code. Takes a function or a Celery task."""
        if (every is None) == (cron is None):
            raise InvalidInput("Give one of every= and cron=.")
        if every is None:
            timing = Timing.cron_of(cron or "", tz)
        else:
            timing = Timing.interval_of(duration_ms(every, "The interval"))

        def declare(target: Callable[..., Any]) -> Any:
            task = task_of(self.app, name, target)
            self._declare_job(named_job(name, task, timing, options))
            return task

        return declare

    @contextlib.contextmanager
    def bulk(self, *, dry_run: bool = False) -> Iterator[Scheduling]:
        """Schedule many jobs at once. They are stored when the block ends without an error."""
        gathered = Bulk(self._runtime())
        yield gathered
        if not dry_run:
            self._save_all(gathered.jobs)

    def call_soon(self, task: Target, /, *args: Any, **kwargs: Any) -> str:
        """Run `task` after whatever is due already. Returns a name for `describe` and `cancel`."""
        return self.call_later(0, task, *args, **kwargs)

    def call_later(
        self, delay: Duration | float, task: Target, /, *args: Any, **kwargs: Any
    ) -> str:
        """Run `task` after `delay`, in seconds or as a duration."""
        overdue = isinstance(delay, int | float) and delay < 0
        wait = 0 if overdue else seconds_or_duration_ms(delay, "The delay")
        name = CALL_PREFIX + secrets.token_hex(8)
        self._save_all([job_for(name, task, Timing(), {"args": args, "kwargs": kwargs})], wait)
        return name

    def pending(self) -> list[str]:
        """The jobs that have a turn to come, in the order that they were first scheduled."""
        unsaved = (job.name for job in self._unsaved_jobs(self._declared_jobs) if job.pending)
        return [*table.pending_names(self._runtime().store), *unsaved]

    def jobs(self, offset: int = 0, limit: int = 50) -> list[JobStatus]:
        """A page of jobs: those pending by their next turn, the others, and any not stored yet."""
        check_count(offset, "offset")
        check_count(limit, "limit")
        store = self._runtime().store
        page = list(table.read_page(store, offset=offset, limit=limit))
        if len(page) < limit and (unsaved := self._unsaved_jobs(self._declared_jobs)):
            first = max(0, offset - table.count_jobs(store)[0])
            page += unsaved[first : first + limit - len(page)]
        return list(map(JobStatus.of, page))

    def failing_jobs(self) -> Iterator[JobStatus]:
        return map(JobStatus.of, table.failing_jobs(self._runtime().store))

    def abandoned_jobs(self) -> list[str]:
        """The names of those that code declared once, and no worker does now."""
        return table.abandoned_names(self._runtime().store)

    def halted_jobs(self) -> list[HaltedJob]:
        """The first few that cannot run: stuck, without their task, or unreadable."""
        found = table.halted_jobs(self._runtime().store)
        return [
            HaltedJob(name, to_datetime(since), mask_secrets(error), at)
            for name, since, error, at in found
        ]

    def jobs_undispatched_since(self) -> datetime | None:
        """When a tick began that has not got through the due jobs, if no later one has."""
        return to_datetime(table.undispatched_since(self._runtime().store))

    def running_jobs(self) -> list[JobStatus]:
        """Those with a run in progress on a worker."""
        return list(map(JobStatus.of, table.running_jobs(self._runtime().store)))

    def describe(self, name: str) -> JobStatus:
        return JobStatus.of(self._stored_job(name))

    def preview(self, name: str, count: int = 5) -> list[datetime]:
        """A job's next turns."""
        job = self._stored_job(name)
        with _readable(name):
            timing = load_timing(job.timing)
        if timing.max_runs:
            count = min(count, timing.max_runs - job.runs)
        turns = [] if job.next_turn is None else timing.upcoming(job.read_at, count, job.next_turn)
        return [to_datetime(turn) for turn in turns]

    def cancel(self, name: str) -> bool:
        """Forget a job, and return whether there was one. A run in progress goes on."""
        return table.cancel_job(self._store_with(name), name=str(name))

    def pause(self, name: str) -> None:
        """Skip a job's turns until `resume`. A one-off waits instead."""
        self._set_paused(name, True)

    def resume(self, name: str) -> None:
        self._set_paused(name, False)

    def run_now(self, name: str) -> None:
        """Run a job once more, even if it is paused or done, without moving its turns."""
        self._store_with(name)
        while True:
            job = self._stored_job(name)
            with _readable(name):
                load_policy(job.policy)
            if start_by_hand(self._runtime(), job):
                return

    def _declare_job(self, job: Job) -> None:
        if job.name in self._declared_jobs:
            raise InvalidInput(f"A job named {job.name!r} is declared already. Use another name.")
        self._declared_jobs[job.name] = job

    def _save(self, job: Job) -> None:
        self._save_all([job])

    def _save_all(self, jobs: Sequence[Job], delay: int = 0) -> None:
        for alarm in table.save_jobs(self._runtime().store, jobs, delay=delay):
            self._runtime().set_alarm(alarm)

    def _store_with(self, name: str) -> Connection:
        """For a change to a job that code declares, which no worker may have stored yet."""
        create_missing_jobs(runtime := self._runtime(), [str(name)])
        return runtime.store

    def _unsaved_jobs(self, names: Iterable[str]) -> list[table.StoredJob]:
        store, declared = self._runtime().store, self._declared_jobs
        missing = table.missing_jobs(store, [name for name in names if name in declared])
        now = store.now() if missing else 0
        return [table.unsaved_job(declared[name], now) for name in missing]

    def _stored_job(self, name: str) -> table.StoredJob:
        names = [str(name)]
        if found := table.read_jobs(self._runtime().store, names) or self._unsaved_jobs(names):
            return found[0]
        raise self._unknown_job(name)

    def _set_paused(self, name: str, paused: bool) -> None:
        found, alarm = table.pause_job(self._store_with(name), name=str(name), paused=paused)
        if not found:
            raise self._unknown_job(name)
        self._runtime().set_alarm(alarm)

    def _unknown_job(self, name: str) -> AcctschedError:
        some = table.some_names(self._runtime().store)
        return unknown_name("job", name, some, "It may have been cancelled, or ended long ago.")


@contextlib.contextmanager
def _readable(name: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        raise AcctschedError(f"Job {name!r}: {CORRUPT}") from None
