"""What mounting on a Celery app takes, and the runtime that results."""

import contextlib
import functools
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from celery import Celery, signals

from acctsched.celery_integration.beat import add_beat_entry
from acctsched.celery_integration.checks import SettingFault, find_setting_faults
from acctsched.celery_integration.host import CeleryHost
from acctsched.celery_integration.identity import locator_of
from acctsched.celery_integration.names import REFRESH_TASK, TICK_TASK
from acctsched.celery_integration.pool import ReplaceProcesses
from acctsched.celery_integration.reconnect import SurviveBrokerLoss
from acctsched.celery_integration.sending import Publisher, own_queue
from acctsched.celery_integration.settings import Settings
from acctsched.celery_integration.tasks import add_tasks
from acctsched.celery_integration.worker import WorkerHooks
from acctsched.core.durations import duration_ms, to_datetime
from acctsched.errors import InvalidInput
from acctsched.jobs.definition import Job, load_policy
from acctsched.runtime.host import FleetCode, Hooks, Host, Runtime
from acctsched.storage.clients import connect
from acctsched.storage.connection import Connection

MOUNT = "_acctsched"


class Mounted:
    def __init__(self, app: Celery, *, owns_app: bool = False) -> None:
        if hasattr(app, MOUNT):
            raise InvalidInput("This Celery app has a Scheduler already. Import that one.")
        setattr(app, MOUNT, self)
        self.app = app
        self._fleet_code: dict[str, FleetCode] = {}
        self._declared_jobs: dict[str, Job] = {}
        self._current_runtime: Runtime | None = None
        self._hooks = Hooks()
        self._worker_hooks = WorkerHooks(
            app,
            self._fleet_code,
            self._runtime,
            self._new_runtime,
            self.setting_faults,
            owns_app=owns_app,
        )
        add_tasks(app, self._runtime)
        app.steps["consumer"].add(SurviveBrokerLoss)
        app.steps["worker"].add(ReplaceProcesses)
        # As late as can be: an earlier entry is lost if the user then assigns beat_schedule.
        app.on_after_finalize.connect(self._add_beat_entry)
        signals.import_modules.connect(self._add_beat_entry, sender=app)
        if app.finalized:  # type: ignore[attr-defined]
            self._add_beat_entry()

    @property
    def settings(self) -> Settings:
        return Settings.of(self.app)

    @property
    def now(self) -> datetime:
        """By Redis's clock."""
        return to_datetime(self._runtime().store.now())

    @property
    def step(self) -> int:
        """Whole ticks since the Unix epoch, by Redis's clock."""
        store = self._runtime().store
        return store.now() // store.tick

    @property
    def tick_queue(self) -> str:
        return own_queue(self.app, TICK_TASK, self.settings.tick_queue)

    def queues(self) -> list[str]:
        """The queues that workers must consume, for ticks and what code declares."""
        wanted = {self.tick_queue}
        for code in self._fleet_code.values():
            named = code.definition.queue or self.settings.queue
            wanted.add(own_queue(self.app, REFRESH_TASK, named))
        policies = (load_policy(job.texts[1]) for job in self._declared_jobs.values())
        wanted.update(map(Publisher(self.app, lambda _: None).queue_of, policies))
        if not self.app.conf.task_routes:
            wanted.add(self.app.conf.task_default_queue)  # Jobs that are not declared go there.
        return sorted(wanted)

    def setting_faults(self) -> list[SettingFault]:
        """The app's Celery settings that are unsafe or cannot work, each with its fix."""
        return list(find_setting_faults(self.app, self.queues()))

    def _declares_work(self) -> bool:
        return bool(self._fleet_code or self._declared_jobs)

    def _add_beat_entry(self, **_: Any) -> None:
        add_beat_entry(self.app)

    def _runtime(self) -> Runtime:
        # Made on first use: declaring opens no connection, and settings may still change.
        self._current_runtime = self._current_runtime or self._new_runtime()
        return self._current_runtime

    def _new_runtime(self) -> Runtime:
        settings = self.settings
        new_client = functools.partial(
            connect, settings.redis_url, settings.redis_options, settings.key_prefix
        )
        store = Connection(
            new_client(),
            lease_client=new_client(),
            locator=locator_of(self.app, settings, self._declares_work),
            key_prefix=settings.key_prefix,
            tick=duration_ms(settings.tick),
            lease=duration_ms(settings.lease),
        )
        return Runtime(
            store,
            CeleryHost(self.app, settings, store),
            self._fleet_code,
            self._declared_jobs,
            self._hooks,
        )

    @contextlib.contextmanager
    def _running_on(self, store: Connection, host: Host) -> Iterator[Runtime]:
        """For simulations."""
        real = self._current_runtime
        runtime = self._current_runtime = Runtime(
            store, host, self._fleet_code, self._declared_jobs, self._hooks
        )
        try:
            yield runtime
        finally:
            runtime.close()
            self._current_runtime = real
