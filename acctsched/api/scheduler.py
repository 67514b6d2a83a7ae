"""The Scheduler class, through which users declare fleets, schedule jobs and read their state."""

import contextlib
import dataclasses
import functools
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, get_args

from celery import Celery

from acctsched.api.scheduling import Scheduling, Target, job_for, named_job
from acctsched.backup.contents import Contents
from acctsched.backup.export import export_backup
from acctsched.backup.restore import restore_backup
from acctsched.celery_integration.checks import SettingFault
from acctsched.celery_integration.mount import Mount
from acctsched.celery_integration.settings import Settings, read_tick
from acctsched.celery_integration.tasks import own_task_options, task_of
from acctsched.control.definitions import create_missing_jobs
from acctsched.control.status import Status, read_status
from acctsched.control.tick import Tick, run_tick
from acctsched.control.workers import WorkerStatus, read_info, read_workers
from acctsched.core.checks import check_choice, check_count, check_name
from acctsched.core.durations import (
    Duration,
    duration_ms,
    instant_ms,
    seconds_or_duration_ms,
    to_datetime,
)
from acctsched.core.lazy_code import check_runnable, is_async
from acctsched.core.listing import Listing, Query
from acctsched.core.secrets import mask_secrets
from acctsched.errors import AcctschedError, InvalidInput, NotFound, unknown_name
from acctsched.events.event import Event, EventKind
from acctsched.events.listener import Listener, listener_job, subscribe
from acctsched.events.status import ListenerStatus, read_listeners, read_recent_events
from acctsched.fleets.definition import FleetCode, FleetDefinition, Handler
from acctsched.fleets.fleet import Fleet
from acctsched.fleets.ids import IdType
from acctsched.fleets.refresh.wrappers import Wrapper, check_wrapper
from acctsched.fleets.schedules import Cron
from acctsched.fleets.slots import Placement
from acctsched.fleets.status.accounts import AccountStatus
from acctsched.fleets.status.search import find_account
from acctsched.fleets.status.survey import Survey
from acctsched.fleets.stored import declare_fleet, find_fleet, fleet_names
from acctsched.jobs import table
from acctsched.jobs.definition import (
    CALL_PREFIX,
    CORRUPT,
    LISTENER_PREFIX,
    Job,
    JobOptions,
    load_policy,
    load_timing,
    source_job,
)
from acctsched.jobs.dispatch import skip_paused_turns, start_manual_run
from acctsched.jobs.listing import JobList, ListedJobState
from acctsched.jobs.run import taker_of_run
from acctsched.jobs.status import HaltedJob, JobStatus, statuses_of
from acctsched.jobs.timing import Timing
from acctsched.limits.quota import (
    AnyQuota,
    Key,
    KnownQuotas,
    bucket_of,
    checked_quotas,
    limit_fields,
    made_here,
)
from acctsched.limits.stored import (
    QuotaStatus,
    StoredBucket,
    end_hold,
    override_limits,
    read_bucket,
    read_overridden_keys,
)
from acctsched.limits.take import Take
from acctsched.limits.takers import find_taker
from acctsched.runtime.host import Runtime

if TYPE_CHECKING:
    from acctsched.api.aio import AsyncScheduler

Hook = TypeVar("Hook", bound=Callable[[], object])
AnyListener = TypeVar("AnyListener", bound=Listener)
AnyWrapper = TypeVar("AnyWrapper", bound=Wrapper)


# The app keeps its scheduler in this attribute.
_ATTRIBUTE = "_acctsched"


class Scheduler(Scheduling):
    """Adds acctsched's tasks and one beat entry to `app`, and changes nothing else."""

    def __init__(self, app: Celery, *, owns_app: bool = False) -> None:
        if hasattr(app, _ATTRIBUTE):
            raise InvalidInput("This Celery app has a Scheduler already. Import that one.")
        setattr(app, _ATTRIBUTE, self)
        self.app = app
        self._mount = Mount(app, owns_app=owns_app)
        self.declared_fleets: dict[str, Fleet] = {}
        self._quotas = KnownQuotas()
        super().__init__(self._mount.runtime, lambda job: table.save_jobs(self._runtime(), [job]))

    @staticmethod
    def of(app: Celery) -> "Scheduler":
        """Return the scheduler that is mounted on `app`."""
        if (mounted := getattr(app, _ATTRIBUTE, None)) is None:
            raise NotFound("This Celery app has no scheduler. Add `scheduler = Scheduler(app)`.")
        return mounted  # type: ignore[no-any-return]

    @property
    def aio(self) -> "AsyncScheduler":
        """The methods that use Redis, for async code to await."""
        from acctsched.api.aio import AsyncScheduler  # That module is built from this class.

        return AsyncScheduler(self)

    @property
    def settings(self) -> Settings:
        """acctsched's settings, from the environment and the app."""
        return Settings.of(self.app)

    @property
    def now(self) -> datetime:
        """The time by Redis's clock."""
        return to_datetime(self._runtime().store.now())

    @property
    def step(self) -> int:
        """Whole ticks since the Unix epoch, by Redis's clock."""
        store = self._runtime().store
        return store.now() // store.tick

    @property
    def tick_queue(self) -> str:
        """The queue that ticks go to."""
        return self._mount.tick_queue

    def queues(self) -> list[str]:
        """Return the queues that workers must consume, for ticks and what code declares."""
        return self._mount.queues()

    def setting_faults(self) -> list[SettingFault]:
        """Return the app's Celery settings that are unsafe or cannot work, each with its fix."""
        return self._mount.setting_faults()

    # Fleets

    def fleet(
        self,
        name: str,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        tz: str | None = None,
        spread: Duration | None = None,
        ids: IdType = int,
        placement: Placement = "modulo",
        timeout: Duration = "60s",
        retries: int = 2,
        catch_up: int = 2,
        queue: str | None = None,
        concurrency: int | None = None,
        bulk: int | None = None,
        quota: AnyQuota | Sequence[AnyQuota] | None = None,
        paced: bool = False,
        breaker: bool = True,
        first_run: Literal["slot", "now"] = "slot",
        backoff: Duration | None = None,
    ) -> Callable[[Handler], Fleet]:
        """Declare a fleet: its handler is called for each account once `every`, or by `cron`."""
        _check_one_schedule(every, cron)
        if cron is None and (tz, spread) != (None, None):
            raise InvalidInput("tz= and spread= go with cron=, not with every=.")
        schedule = Cron(cron or "", "UTC" if tz is None else tz, spread) if every is None else every
        definition = FleetDefinition(
            name=name,
            every=schedule,
            ids=ids,
            placement=placement,
            timeout=timeout,
            retries=retries,
            catch_up=catch_up,
            queue=queue,
            concurrency=concurrency,
            bulk=bulk,
            quotas=checked_quotas(_as_list(quota), "quota"),
            paced=paced,
            breaker=breaker,
            first_run=first_run,
            backoff=backoff,
        )
        definition.schedule(read_tick(self.app))
        return functools.partial(self._declare_fleet, definition)

    def on_startup(self, hook: Hook) -> Hook:
        """Run `hook` once in each worker process, before its first call. It may be async."""
        check_runnable(hook, "A startup hook", may_await=True)
        self._mount.hooks.startup.append(hook)
        return hook

    def on_shutdown(self, hook: Hook) -> Hook:
        """Run `hook` when such a process exits, after its last call. It may be async."""
        check_runnable(hook, "A shutdown hook", may_await=True)
        self._mount.hooks.shutdown.append(hook)
        return hook

    def around_call(self, wrapper: AnyWrapper) -> AnyWrapper:
        """Put the context manager `wrapper(fleet_name, account)` around each call of a handler."""
        check_wrapper(wrapper)
        self._mount.hooks.wrappers.append(wrapper)
        return wrapper

    def get_fleet(self, name: str) -> Fleet:
        """A fleet that is declared here, or else stored in Redis."""
        if name in self.declared_fleets:
            return self.declared_fleets[name]
        store = self._runtime().store
        # Unprintable names are those of copies in progress.
        if isinstance(name, str) and name.isprintable() and find_fleet(store, name):
            return Fleet(name, self._runtime, None)
        advice = "Import the module that declares it (on the command line: -I MODULE)."
        raise unknown_name("fleet", name, self._fleet_names(), advice)

    def fleets(self) -> list[Fleet]:
        """Return every fleet that is declared here or stored, in order of name."""
        return [
            self.declared_fleets.get(name) or Fleet(name, self._runtime, None)
            for name in self._fleet_names()
        ]

    def survey(self, fleet: str | None = None) -> Survey:
        """Return a reader of every fleet, or of the one named, with one round trip a question."""
        names = self._fleet_names() if fleet is None else [self.get_fleet(fleet).name]
        return self._survey_of(names)

    def find_account(self, text: str) -> dict[str, AccountStatus]:
        """Return the account with this id in each fleet that has one, by the fleet's name.

        Spaces around it are ignored, unless a fleet has an id with those spaces.
        """
        if not isinstance(text, str):
            raise InvalidInput(f"Give the id as text, not as {text!r:.80}. Convert it with str().")
        return find_account(self._runtime().store, text)

    # Events

    def on(
        self,
        kind: EventKind,
        *,
        fleet: Fleet | str | None = None,
        job: str | None = None,
        after: Duration | None = None,
        timeout: Duration = "60s",
        retries: int = 10,
        queue: str | None = None,
        max_backlog: int = 250_000,
        name: str | None = None,
    ) -> Callable[[AnyListener], AnyListener]:
        """Declare a listener. Workers call it at least once with each Event of this kind."""
        fleet_name = fleet.name if isinstance(fleet, Fleet) else fleet
        subscription = subscribe(kind, fleet_name, job, after, max_backlog)
        options: JobOptions = {"timeout": timeout, "retries": retries}
        if queue is not None:
            check_name(queue, "queue")
            options["options"] = {"queue": queue}

        def declare(listener: AnyListener) -> AnyListener:
            self._mount.add_listener(
                listener_job(listener, subscription, options, name, self._mount.jobs)
            )
            return listener

        return declare

    def listeners(self) -> list[ListenerStatus]:
        """Return each listener that a worker has declared, with its backlog and its error."""
        return read_listeners(self._runtime().store)

    def recent_events(self) -> list[Event]:
        """Return the latest hundred events that any listener was given, the newest first."""
        return read_recent_events(self._runtime().store)

    # Limits

    def take(self, *quotas: AnyQuota, cost: float = 1, wait: Duration | float = "5s") -> Take:
        """Use this in `with` or `async with`, around a request that the quotas limit.

        It takes `cost` from the rate and cap of all of them or of none, and a place in flight until
        the block ends. It raises RetryAfter if that would take longer than `wait`.
        """
        checked = checked_quotas(quotas, "Each argument of take")
        for each in checked:
            self._quotas.add(each.quota)
        find = find_taker.get()
        return Take(self._runtime(), checked, cost, wait, find() if find else taker_of_run())

    def set_limit(
        self,
        quota: str,
        *,
        key: Key | None = None,
        rate: str | None = None,
        cap: str | None = None,
        in_flight: int | None = None,
    ) -> None:
        """Override the limits of a quota or of one key, also across deploys.

        With no limit, go back to the code's, or for a key to the quota's.
        """
        check_name(quota, "quota")
        store, limits = self._runtime().store, limit_fields(rate, in_flight, cap)
        for code in self._mount.fleets.values():
            if any(each.quota.name == quota for each in code.definition.quotas):
                declare_fleet(store, code.definition, overwrite=False)
        known = self._quotas.get(quota) or made_here.get(quota)
        if not override_limits(store, quota, limits, key=key, known=known):
            raise self._unknown_quota(quota)

    def end_hold(self, quota: str, *, key: Key | None = None) -> None:
        """End the hold that a RetryAfter has put on a quota, or on one key."""
        end_hold(self._runtime().store, self._stored_bucket(quota, key).id)

    def quotas(self) -> list[QuotaStatus]:
        """Return the limits and use of each quota that a fleet names or `take` has used lately."""
        return self.status().quotas

    def quota(self, name: str, *, key: Key | None = None) -> QuotaStatus:
        """Return the limits and use of one quota, or of one key of it."""
        return QuotaStatus.of(self._stored_bucket(name, key))

    def overridden_keys(self, name: str) -> Iterator[QuotaStatus]:
        """Yield the limits and use of each key of a quota that `set_limit` has given its own."""
        quota = self._stored_bucket(name, None)
        return map(QuotaStatus.of, read_overridden_keys(self._runtime().store, quota))

    # Jobs

    def job(
        self,
        name: str,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        tz: str | None = None,
        first: datetime | None = None,
        **options: Unpack[JobOptions],
    ) -> Callable[[Callable[..., Any]], Any]:
        """Declare a recurring job that follows the code. Takes a function or a Celery task."""
        _check_one_schedule(every, cron)
        start = None if first is None else instant_ms(first, "first")
        if every is None:
            timing = Timing.cron_of(cron or "", "UTC" if tz is None else tz, first=start)
        else:
            timing = Timing.interval_of(duration_ms(every, "The interval"), start, tz)

        def declare(target: Callable[..., Any]) -> Any:
            task = task_of(self.app, name, target)
            self._declare_job(named_job(name, task, timing, options))
            return task

        return declare

    @contextlib.contextmanager
    def bulk(self, *, dry_run: bool = False) -> Iterator[Scheduling]:
        """Schedule many jobs at once. They are stored when the block ends without an error."""
        runtime = self._runtime()
        gathered: list[Job] = []
        is_open = True

        def gather(job: Job) -> None:
            if not is_open:
                raise InvalidInput("This bulk has ended. Schedule jobs inside the `with` block.")
            gathered.append(job)

        try:
            yield Scheduling(lambda: runtime, gather)
        finally:
            is_open = False
        if not dry_run:
            table.save_jobs(self._runtime(), gathered)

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
        job = job_for(name, task, Timing(), {"args": args, "kwargs": kwargs})
        table.save_jobs(self._runtime(), [job], delay=wait)
        return name

    def pending(self) -> list[str]:
        """The jobs that have a turn to come, in the order that they were first scheduled."""
        unsaved = (job.name for job in self._unsaved_jobs(self._mount.jobs) if job.pending)
        return [*table.pending_names(self._runtime().store), *unsaved]

    def jobs(self, offset: int = 0, limit: int = 50) -> list[JobStatus]:
        """A page of jobs: those pending by their next turn, the others, and any not stored yet."""
        check_count(offset, "offset")
        check_count(limit, "limit")
        store = self._runtime().store
        page = list(table.read_page(store, offset=offset, limit=limit))
        if len(page) < limit and (unsaved := self._unsaved_jobs(self._mount.jobs)):
            first = max(0, offset - table.count_jobs(store)["total"])
            page += unsaved[first : first + limit - len(page)]
        return list(self._statuses(page))

    def list_jobs(
        self,
        state: ListedJobState | None = None,
        text: str = "",
        after: str | None = None,
        limit: int = 50,
    ) -> Listing[JobStatus]:
        """Return a page of all jobs, or of those in one state, in a bounded time.

        `text` is looked for in names, in any case. `after` is the last page's `next`.
        """
        if state is not None:
            check_choice(state, "state", *get_args(ListedJobState))
        query = Query(["jobs", state], text, after, limit)
        unsaved = self._unsaved_jobs(self._mount.jobs)
        return JobList(self._runtime(), state, query, unsaved).page(text)

    def failing_jobs(self) -> Iterator[JobStatus]:
        """Yield the jobs whose latest run failed, and those that cannot run."""
        return self._statuses(table.failing_jobs(self._runtime().store))

    def abandoned_jobs(self) -> list[str]:
        """Return the names of the jobs that code declared once, and no worker does now."""
        return table.abandoned_names(self._runtime().store)

    def halted_jobs(self) -> list[HaltedJob]:
        """Return the first few jobs that cannot run: stuck, without their task, or unreadable."""
        found = table.halted_jobs(self._runtime().store)
        return [
            HaltedJob(
                job["name"],
                to_datetime(job["since"]),
                mask_secrets(job["error"]),
                job.get("stuck_in"),
            )
            for job in found
        ]

    def jobs_undispatched_since(self) -> datetime | None:
        """Return since when ticks have failed to start the due jobs, or None if none has."""
        return to_datetime(table.undispatched_since(self._runtime().store))

    def running_jobs(self) -> list[JobStatus]:
        """Return the jobs that have a run in progress on a worker."""
        return list(self._statuses(table.running_jobs(self._runtime().store)))

    def describe(self, name: str) -> JobStatus:
        """Return one job's state and latest runs. Raise NotFound if there is no such job."""
        return next(self._statuses([self._stored_job(name)]))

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
        return table.cancel_job(self._runtime_with(name).store, name=str(name))

    def pause(self, name: str) -> None:
        """Skip a job's turns until `resume`. A one-off waits instead."""
        self._set_paused(name, True)

    def resume(self, name: str) -> None:
        """Let a paused job run again."""
        self._set_paused(name, False)

    def run_now(self, name: str) -> None:
        """Run a job once more, even if it is paused or done, without moving its turns."""
        runtime = self._runtime_with(name)
        while True:
            job = self._stored_job(name)
            with _readable(name):
                is_listener = load_policy(job.policy).task.startswith(LISTENER_PREFIX)
            if is_listener:
                raise InvalidInput(f"Job {name!r} is a listener, which runs only for its events.")
            if start_manual_run(runtime, job):
                return

    # The whole deployment

    def status(self, *, freshness: bool = False) -> Status:
        """Report on every fleet, quota and job. With `freshness`, also read each fleet's."""
        return read_status(self._runtime(), freshness=freshness)

    def waiting_queues(self, *, idle: bool = False) -> dict[str, datetime]:
        """For each queue that has a job's run due, since when it has started none.

        With `idle`, only the queues that have no run in progress either.
        """
        waits = table.waiting_queues(self._runtime().store, idle=idle)
        return {queue: to_datetime(waits[queue]) for queue in sorted(waits)}

    def workers(self) -> list[WorkerStatus]:
        """Return the workers that have been heard from in the last three steps."""
        return read_workers(self._runtime().store)

    def ownership_problem(self) -> str | None:
        """Return why this app's workers run nothing, if its data may be another app's."""
        return self._runtime().store.refusal_of_workers()

    @property
    def key_prefix(self) -> str:
        """What this app's keys begin with: the setting, and more if another app had that first."""
        return self._runtime().store.key_prefix

    def redis_info(self) -> dict[str, Any]:
        """Return what Redis's INFO says, or nothing if the server forbids it."""
        return read_info(self._runtime().store)

    def tick(self) -> Tick:
        """Start whatever is due now, as beat's task does. It never moves the clock."""
        tick = run_tick(runtime := self._runtime())
        runtime.host.run_messages(runtime)
        return tick

    def export(self, path: str | PathLike[str], *, force: bool = False) -> Contents:
        """Write accounts, their state and cursors, and jobs to one file, while work goes on.

        Without `force`, it refuses to overwrite any file but a backup that it loses little of.
        """
        return export_backup(self._runtime().store, Path(path), force=force)

    def restore(
        self, path: str | PathLike[str], *, replace: bool = False, dry_run: bool = False
    ) -> Contents:
        """Read a backup in. The whole file is checked before anything is written.

        Without `replace`, live jobs, pauses and limits stay, and a fleet with accounts is refused.
        """
        return restore_backup(self._runtime(), Path(path), replace=replace, dry_run=dry_run)

    def _survey_of(self, names: Sequence[str]) -> Survey:
        return Survey(self._runtime().store, names)

    def _fleet_names(self) -> list[str]:
        return sorted({*fleet_names(self._runtime().store), *self._mount.fleets})

    def _declare_job(self, job: Job) -> None:
        if job.name in self._mount.jobs:
            raise InvalidInput(f"A job named {job.name!r} is declared already. Use another name.")
        self._mount.jobs[job.name] = job

    def _runtime_with(self, name: str) -> Runtime:
        """Return the runtime, after storing this job if code declares it and no worker has yet."""
        create_missing_jobs(runtime := self._runtime(), [str(name)])
        return runtime

    def _unsaved_jobs(self, names: Iterable[str]) -> list[table.StoredJob]:
        missing = table.missing_jobs(self._runtime(), names)
        now = self._runtime().store.now() if missing else 0
        return [table.unsaved_job(job, now) for job in missing]

    def _statuses(self, jobs: Iterable[table.StoredJob]) -> Iterator[JobStatus]:
        return statuses_of(jobs, self._runtime())

    def _stored_job(self, name: str) -> table.StoredJob:
        names = [str(name)]
        if found := table.read_jobs(self._runtime().store, names) or self._unsaved_jobs(names):
            return found[0]
        raise self._unknown_job(name)

    def _set_paused(self, name: str, paused: bool) -> None:
        runtime = self._runtime_with(name)
        if not paused:
            skip_paused_turns(runtime, str(name))
        if not table.pause_job(runtime, name=str(name), paused=paused):
            raise self._unknown_job(name)

    def _unknown_job(self, name: str) -> AcctschedError:
        some = table.some_names(self._runtime().store)
        return unknown_name("job", name, some, "It may have been cancelled, or ended long ago.")

    def _stored_bucket(self, name: str, key: Key | None) -> StoredBucket:
        check_name(name, "quota")
        bucket = read_bucket(self._runtime().store, bucket_of(name, key))
        if not bucket.exists:
            raise self._unknown_quota(name)
        return bucket

    def _unknown_quota(self, name: str) -> AcctschedError:
        advice = "A quota is stored once a worker declares a fleet with it, or `take` uses it."
        return unknown_name("quota", name, [each.name for each in self.quotas()], advice)

    def _declare_source(
        self, fleet: str, every: Duration, timeout: Duration | None, body: Callable[[], Any]
    ) -> None:
        timing = Timing.interval_of(duration_ms(every, "The interval"))._replace(at_once=True)
        name, limit = source_job(fleet), "1h" if timeout is None else timeout

        def source() -> Any:
            return body()

        task = self.app.task(name=f"acctsched.source[{fleet}]", **own_task_options())(source)
        self._declare_job(named_job(name, task, timing, {"timeout": limit, "retries": 3}))

    def _declare_fleet(self, definition: FleetDefinition, handler: Handler) -> Fleet:
        name = definition.name
        if name in self.declared_fleets:
            raise InvalidInput(f"A fleet named {name!r} is declared already. Use another name.")
        if isinstance(handler, Fleet) and handler.name in self._mount.fleets:
            handler = self._mount.fleets[handler.name].handler
        if not callable(handler):
            raise InvalidInput(f"The handler of fleet {name!r} must be a function.")
        check_runnable(handler, f"The handler of fleet {name!r}", may_await=True)
        for each in definition.quotas:
            self._quotas.add(each.quota)
        definition = dataclasses.replace(definition, is_async=is_async(handler))
        code = self._mount.fleets[name] = FleetCode(definition, handler)
        fleet = self.declared_fleets[name] = Fleet(name, self._runtime, code, self._declare_source)
        return fleet


def _check_one_schedule(every: Duration | None, cron: str | None) -> None:
    if (every is None) == (cron is None):
        raise InvalidInput("Give one of every= and cron=.")


def _as_list(quota: AnyQuota | Sequence[AnyQuota] | None) -> Sequence[Any]:
    if quota is None:
        return []
    return quota if isinstance(quota, list | tuple) else [quota]


@contextlib.contextmanager
def _readable(name: str) -> Iterator[None]:
    """Turn any error in reading a job's stored definition into one that says it is corrupt."""
    try:
        yield
    except Exception:
        raise AcctschedError(f"Job {name!r}: {CORRUPT}") from None
