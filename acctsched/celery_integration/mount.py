"""Mounts acctsched on a Celery app: its tasks, worker steps, signals and beat entry."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from celery import Celery, signals

from acctsched.celery_integration.beat import add_beat_entry
from acctsched.celery_integration.checks import SettingFault, find_setting_faults
from acctsched.celery_integration.host import CeleryHost
from acctsched.celery_integration.identity import locator_of
from acctsched.celery_integration.names import REFRESH_TASK
from acctsched.celery_integration.pool import ReplaceProcesses
from acctsched.celery_integration.reconnect import SurviveBrokerLoss
from acctsched.celery_integration.routing import own_queue, route_of, tick_queue_of
from acctsched.celery_integration.settings import Settings
from acctsched.celery_integration.tasks import add_tasks
from acctsched.celery_integration.worker import WorkerHooks
from acctsched.control.definitions import announce_definitions
from acctsched.core.durations import duration_ms
from acctsched.fleets.definition import FleetCode
from acctsched.jobs.definition import Job
from acctsched.runtime.host import Hooks, Host, Runtime
from acctsched.storage.clients import connect
from acctsched.storage.connection import Connection


class Mount:
    """Holds what the code declares, and makes the Runtime on first use."""

    def __init__(self, app: Celery, *, owns_app: bool) -> None:
        self._app = app
        self.fleets: dict[str, FleetCode] = {}
        self.jobs: dict[str, Job] = {}
        self.hooks = Hooks()
        self._runtime: Runtime | None = None
        self._is_simulated = False
        self._worker_hooks = WorkerHooks(
            app,
            self.fleets,
            self.runtime,
            self._new_runtime,
            self.setting_faults,
            owns_app=owns_app,
        )
        add_tasks(app, self.runtime)
        app.steps["consumer"].add(SurviveBrokerLoss)
        app.steps["worker"].add(ReplaceProcesses)
        # The beat entry is added as late as possible, as assigning beat_schedule would drop it.
        app.on_after_finalize.connect(self._add_beat_entry)
        signals.import_modules.connect(self._add_beat_entry, sender=app)
        if app.finalized:  # type: ignore[attr-defined]
            self._add_beat_entry()

    @property
    def tick_queue(self) -> str:
        return tick_queue_of(self._app)

    def queues(self) -> list[str]:
        wanted, default_queue = {self.tick_queue}, Settings.of(self._app).queue
        for code in self.fleets.values():
            named = code.definition.queue or default_queue
            wanted.add(own_queue(self._app, REFRESH_TASK, named))
        wanted.update(route_of(self._app, job.policy).queue for job in self.jobs.values())
        if not self._app.conf.task_routes:
            wanted.add(self._app.conf.task_default_queue)  # Jobs that are not declared go there.
        return sorted(wanted)

    def setting_faults(self) -> list[SettingFault]:
        return list(find_setting_faults(self._app, self.queues()))

    def add_listener(self, job: Job) -> None:
        self.jobs[job.name] = job
        # A simulation's workers are running already, and must hear of what happens from now on.
        if self._is_simulated:
            announce_definitions(self.runtime())

    def _declares_work(self) -> bool:
        return bool(self.fleets or self.jobs)

    def _add_beat_entry(self, **_: Any) -> None:
        add_beat_entry(self._app)

    def runtime(self) -> Runtime:
        # The runtime is made late, so that declaring opens no connection and settings may still
        # change.
        if self._runtime is None:
            made = self._new_runtime()
            # If another thread has made one meanwhile, that is kept, as it may have leases already.
            self._runtime = self._runtime or made
        return self._runtime

    def _new_runtime(self) -> Runtime:
        settings = Settings.of(self._app)
        new_client = functools.partial(
            connect, settings.redis_url, settings.redis_options, settings.key_prefix
        )
        store = Connection(
            new_client(),
            lease_client=new_client(),
            locator=locator_of(self._app, settings, self._declares_work),
            key_prefix=settings.key_prefix,
            tick=duration_ms(settings.tick),
            lease=duration_ms(settings.lease),
        )
        return Runtime(
            store, CeleryHost(self._app, settings, store), self.fleets, self.jobs, self.hooks
        )

    @contextlib.contextmanager
    def running_on(self, store: Connection, host: Host) -> Iterator[Runtime]:
        """Use another store and host for the length of the block, as a simulation does."""
        before, self._is_simulated = (self._runtime, self._is_simulated), True
        runtime = self._runtime = Runtime(store, host, self.fleets, self.jobs, self.hooks)
        try:
            yield runtime
        finally:
            runtime.close()
            self._runtime, self._is_simulated = before
