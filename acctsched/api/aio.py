"""The awaitable form of Scheduler."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime

from acctsched.api.scheduler import Scheduler
from acctsched.api.scheduling import Scheduling
from acctsched.fleets.aio import AsyncFleet, AsyncSurvey
from acctsched.runtime.awaitables import AsyncForm, Result, awaitable, streamed


class AsyncScheduler(AsyncForm[Scheduler]):
    """A scheduler's methods for async code: `await scheduler.aio.call_soon(task)`."""

    abandoned_jobs = awaitable(Scheduler.abandoned_jobs)
    call_later = awaitable(Scheduler.call_later)
    call_soon = awaitable(Scheduler.call_soon)
    cancel = awaitable(Scheduler.cancel)
    describe = awaitable(Scheduler.describe)
    end_hold = awaitable(Scheduler.end_hold)
    export = awaitable(Scheduler.export)
    failing_jobs = streamed(Scheduler.failing_jobs)
    find_account = awaitable(Scheduler.find_account)
    halted_jobs = awaitable(Scheduler.halted_jobs)
    jobs = awaitable(Scheduler.jobs)
    jobs_undispatched_since = awaitable(Scheduler.jobs_undispatched_since)
    list_jobs = awaitable(Scheduler.list_jobs)
    listeners = awaitable(Scheduler.listeners)
    overridden_keys = streamed(Scheduler.overridden_keys)
    ownership_problem = awaitable(Scheduler.ownership_problem)
    pause = awaitable(Scheduler.pause)
    pending = awaitable(Scheduler.pending)
    preview = awaitable(Scheduler.preview)
    quota = awaitable(Scheduler.quota)
    quotas = awaitable(Scheduler.quotas)
    recent_events = awaitable(Scheduler.recent_events)
    redis_info = awaitable(Scheduler.redis_info)
    restore = awaitable(Scheduler.restore)
    resume = awaitable(Scheduler.resume)
    run_now = awaitable(Scheduler.run_now)
    running_jobs = awaitable(Scheduler.running_jobs)
    schedule = awaitable(Scheduler.schedule)
    schedule_cron = awaitable(Scheduler.schedule_cron)
    schedule_every = awaitable(Scheduler.schedule_every)
    set_limit = awaitable(Scheduler.set_limit)
    status = awaitable(Scheduler.status)
    tick = awaitable(Scheduler.tick)
    waiting_queues = awaitable(Scheduler.waiting_queues)
    workers = awaitable(Scheduler.workers)

    async def now(self) -> datetime:
        """Return the time by Redis's clock."""
        return await self._run(lambda: self._blocking.now)

    async def step(self) -> int:
        """Return the whole ticks since the Unix epoch, by Redis's clock."""
        return await self._run(lambda: self._blocking.step)

    async def key_prefix(self) -> str:
        """Return what this app's keys begin with."""
        return await self._run(lambda: self._blocking.key_prefix)

    async def get_fleet(self, name: str) -> AsyncFleet:
        """Return the awaitable form of a fleet that is declared here, or else stored in Redis."""
        return await self._run(lambda: self._blocking.get_fleet(name).aio)

    async def fleets(self) -> list[AsyncFleet]:
        """Return the awaitable form of every fleet, in order of name."""
        return [fleet.aio for fleet in await self._run(self._blocking.fleets)]

    async def survey(self, fleet: str | None = None) -> AsyncSurvey:
        """Return the awaitable form of a survey of every fleet, or of the one named."""
        return AsyncSurvey(await self._run(lambda: self._blocking.survey(fleet)))

    @contextlib.asynccontextmanager
    async def bulk(self, *, dry_run: bool = False) -> AsyncIterator[Scheduling]:
        """Schedule many jobs at once. The calls in the block only gather, so none is awaited."""
        with contextlib.ExitStack() as stack:
            yield await self._run(lambda: stack.enter_context(self._blocking.bulk(dry_run=dry_run)))
            await self._run(stack.pop_all().close)

    def _run(self, action: Callable[[], Result]) -> Awaitable[Result]:
        def run_in_app() -> Result:
            # A @shared_task belongs to the current app, which Celery keeps for each thread.
            self._blocking.app.set_current()
            return action()

        return super()._run(run_in_app)
