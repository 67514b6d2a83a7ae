"""The scheduler: acctsched mounted on a Celery app."""

import dataclasses
import functools
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from celery import Celery

from acctsched.api.jobs import Jobs
from acctsched.api.overview import Overview
from acctsched.api.scheduling import named_job
from acctsched.backup.contents import Contents
from acctsched.backup.export import export_backup
from acctsched.backup.restore import restore_backup
from acctsched.celery_integration.mount import MOUNT
from acctsched.celery_integration.settings import read_tick
from acctsched.celery_integration.tasks import own_task_options
from acctsched.control.tick import Tick, run_tick
from acctsched.core.durations import Duration, duration_ms
from acctsched.core.lazy_code import check_runnable, is_async
from acctsched.errors import InvalidInput, NotFound, unknown_name
from acctsched.fleets.declaring import declare_fleet
from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.fleet import Fleet
from acctsched.fleets.ids import IdType
from acctsched.fleets.slots import Placement
from acctsched.fleets.status.survey import Survey
from acctsched.fleets.stored import find_fleet
from acctsched.jobs.definition import source_job
from acctsched.jobs.timing import Timing
from acctsched.limits.quota import Quota
from acctsched.limits.stored import set_limit
from acctsched.runtime.host import FleetCode, Handler

Hook = TypeVar("Hook", bound=Callable[[], object])


class Scheduler(Jobs, Overview):
    """Adds acctsched's tasks and one beat entry to `app`, and changes nothing else."""

    def __init__(self, app: Celery, *, owns_app: bool = False) -> None:
        super().__init__(app, owns_app=owns_app)
        self.declared_fleets: dict[str, Fleet] = {}

    @staticmethod
    def of(app: Celery) -> "Scheduler":
        if (mounted := getattr(app, MOUNT, None)) is None:
            raise NotFound("This Celery app has no scheduler. Add `scheduler = Scheduler(app)`.")
        return mounted  # type: ignore[no-any-return]

    def fleet(
        self,
        name: str,
        *,
        every: Duration,
        ids: IdType = int,
        placement: Placement = "modulo",
        timeout: Duration = "60s",
        retries: int = 2,
        catch_up: int = 2,
        queue: str | None = None,
        concurrency: int | None = None,
        bulk: int | None = None,
        quota: Quota | None = None,
        breaker: bool = True,
    ) -> Callable[[Handler], Fleet]:
        """Declare a fleet: its handler is called for each account once `every`."""
        definition = FleetDefinition(
            name=name,
            every=every,
            ids=ids,
            placement=placement,
            timeout=timeout,
            retries=retries,
            catch_up=catch_up,
            queue=queue,
            concurrency=concurrency,
            bulk=bulk,
            quota=quota,
            breaker=breaker,
        )
        definition.slots(read_tick(self.app))
        return functools.partial(self._declare_fleet, definition)

    def on_startup(self, hook: Hook) -> Hook:
        """Run `hook` once in each worker process, before its first call. It may be async."""
        check_runnable(hook, "A startup hook", may_await=True)
        self._hooks.startup.append(hook)
        return hook

    def on_shutdown(self, hook: Hook) -> Hook:
        """Run `hook` when such a process exits, after its last call. It may be async."""
        check_runnable(hook, "A shutdown hook", may_await=True)
        self._hooks.shutdown.append(hook)
        return hook

    def set_limit(
        self, quota: str, *, rate: str | None = None, in_flight: int | None = None
    ) -> None:
        """Override a quota's limits, also across deploys. With neither, go back to the code's."""
        limits = None if rate is None and in_flight is None else Quota(quota, rate, in_flight)
        for code in self._fleet_code.values():
            if code.definition.quota and code.definition.quota.name == quota:
                declare_fleet(self._runtime().store, code.definition, overwrite=False)
        if not set_limit(self._runtime().store, quota, limits):
            advice = "A quota is stored once a worker that declares it has started."
            raise unknown_name("quota", quota, [each.name for each in self.quotas()], advice)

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
        return [
            self.declared_fleets.get(name) or Fleet(name, self._runtime, None)
            for name in self._fleet_names()
        ]

    def survey(self, fleet: str | None = None) -> Survey:
        """Reads every fleet, or the one named, in one round trip for each question."""
        names = self._fleet_names() if fleet is None else [self.get_fleet(fleet).name]
        return Survey(self._runtime().store, names)

    def tick(self) -> Tick:
        """Start whatever is due now, as beat's task does. It never moves the clock."""
        tick = run_tick(runtime := self._runtime())
        runtime.host.run_messages(runtime)
        return tick

    def export(self, path: str | PathLike[str], *, force: bool = False) -> Contents:
        """Write accounts, their state and cursors, and jobs to one file, while work goes on.

        Without `force`, it overwrites only a backup of which it loses little.
        """
        return export_backup(self._runtime().store, Path(path), force=force)

    def restore(
        self, path: str | PathLike[str], *, replace: bool = False, dry_run: bool = False
    ) -> Contents:
        """Read a backup in. The whole file is checked before anything is written.

        Without `replace`, live jobs, pauses and limits stay, and a fleet with accounts is refused.
        """
        return restore_backup(self._runtime(), Path(path), replace=replace, dry_run=dry_run)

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
        if isinstance(handler, Fleet) and handler.name in self._fleet_code:
            handler = self._fleet_code[handler.name].handler
        if not callable(handler):
            raise InvalidInput(f"The handler of fleet {name!r} must be a function.")
        check_runnable(handler, f"The handler of fleet {name!r}", may_await=True)
        for other in (code.definition.quota for code in self._fleet_code.values()):
            if (
                other
                and definition.quota
                and other.name == definition.quota.name
                and other != definition.quota
            ):
                raise InvalidInput(
                    f"{definition.quota} differs from {other}. Share one, or rename one."
                )
        definition = dataclasses.replace(definition, is_async=is_async(handler))
        code = self._fleet_code[name] = FleetCode(definition, handler)
        fleet = self.declared_fleets[name] = Fleet(name, self._runtime, code, self._declare_source)
        return fleet
