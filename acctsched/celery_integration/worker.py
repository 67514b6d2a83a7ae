"""A worker's life: it publishes its definitions, says that it is alive, and says when it stops."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from celery import Celery, signals

from acctsched.celery_integration import internals, worker_files
from acctsched.celery_integration.checks import SettingFault
from acctsched.celery_integration.job_tasks import end_undelivered, run_ref_of, wrap_tasks
from acctsched.celery_integration.main_loop import FollowMainLoop
from acctsched.celery_integration.names import RUN_HEADER
from acctsched.celery_integration.pool_process import this_process
from acctsched.celery_integration.vitals import this_worker
from acctsched.control.definitions import (
    publish_definitions,
    release_definitions,
    renew_definitions,
)
from acctsched.control.workers import note_worker, read_info
from acctsched.errors import AcctschedError, InvalidInput, StoreUnavailable
from acctsched.fleets.definition import FleetCode
from acctsched.jobs.messages import RunRef
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import logger, message_outbox
from acctsched.storage import scripts

_LOG_LEVELS = {"warning": logging.WARNING, "problem": logging.ERROR}


def _check_eviction(runtime: Runtime) -> None:
    if (policy := read_info(runtime.store).get("maxmemory_policy", "noeviction")) != "noeviction":
        logger.warning(
            "Redis's maxmemory-policy is %s, so it may drop accounts and jobs. Use noeviction.",
            policy,
        )


class WorkerHooks:
    """Receives Celery's signals about a worker of this app, and about its pool processes."""

    def __init__(
        self,
        app: Celery,
        fleets: Mapping[str, FleetCode],
        runtime: Callable[[], Runtime],
        new_runtime: Callable[[], Runtime],
        setting_faults: Callable[[], Iterable[SettingFault]],
        *,
        owns_app: bool,
    ) -> None:
        self._app, self._fleets, self._owns_app = app, fleets, owns_app
        # Tasks use the first runtime, and the worker's main process uses the second.
        self._task_runtime, self._own_runtime = runtime, functools.cache(new_runtime)
        self._worker: Any = None
        self._ready_at = 0.0
        self._setting_faults = setting_faults
        # When it published its definitions, by Redis's clock.
        self._started: int | None = None
        self._problem: str | None = None
        self._stopped = threading.Event()
        app.steps["consumer"].add(FollowMainLoop)
        # Before 5.7, Celery would take two schedulers' methods for one, and keep only the first.
        uid = f"acctsched-{id(self)}"
        signals.worker_init.connect(self._on_init, dispatch_uid=uid)
        signals.worker_process_init.connect(self._on_process_init, dispatch_uid=uid)
        signals.worker_process_shutdown.connect(self._on_process_exit, dispatch_uid=uid)

    def _on_init(self, sender: Any, **_: Any) -> None:
        if sender.app is not self._app:
            return
        worker_files.begin_worker()
        scripts.read_all()
        try:
            this_worker.begin(sender.hostname)
        except OSError as failure:
            logger.warning("`acctsched probe` will not find this worker. %s", failure)
        self._worker = sender
        signals.worker_ready.connect(self._on_ready)
        signals.worker_shutting_down.connect(self._on_stopping)
        signals.worker_shutdown.connect(self._on_stopped)
        signals.task_unknown.connect(self._on_unknown_task)
        signals.task_revoked.connect(self._on_revoked)
        wrap_tasks(self._app, self._task_runtime)
        if internals.spawns_processes(sender):
            # A pool process that is spawned, as on macOS, imports only the modules listed here.
            handlers = (code.handler for code in self._fleets.values())
            modules = {getattr(each, "__module__", "__main__") for each in handlers} - {"__main__"}
            self._app.conf.include = (*self._app.conf.include, *sorted(modules))
        error = self._announce()
        # On a user's own app, their other tasks must go on whatever is wrong here.
        if error and self._owns_app and not isinstance(error, StoreUnavailable):
            raise SystemExit(f"Error: {error}")

    def _on_process_exit(self, **_: Any) -> None:
        if worker_files.is_worker():
            this_process.retire_if_calls_remain()
            self._close_runtime()

    def _on_process_init(self, sender: str | None, **_: Any) -> None:
        # A spawned process runs a copy of the app, and a forked one may have gained tasks.
        app = internals.real_current_app()
        if internals.is_pool_process() and app.main == self._app.main:
            this_process.begin()
            wrap_tasks(app, self._task_runtime, sender)

    def _on_ready(self, **_: Any) -> None:
        self._ready_at = time.monotonic()
        threading.Thread(target=self._keep_announcing, name="acctsched", daemon=True).start()

    def _on_stopping(self, **_: Any) -> None:
        worker_files.stopping().set()
        this_worker.enter("stopping")

    def _on_stopped(self, **_: Any) -> None:
        self._close_runtime()
        self._stopped.set()
        with contextlib.suppress(AcctschedError):
            note_worker(self._own_runtime().store, self._worker.hostname, None)
            if self._started:
                release_definitions(self._own_runtime().store, self._started)
        worker_files.end_worker()

    def _on_unknown_task(self, message: Any, name: str, **_: Any) -> None:
        if text := message.headers.get(RUN_HEADER):
            end_undelivered(self._own_runtime(), RunRef.load(text), unknown_task=name)

    def _on_revoked(self, request: Any, expired: bool, **_: Any) -> None:
        error = None if expired else "It was revoked."
        end_undelivered(self._own_runtime(), run_ref_of(request), error=error, expired=expired)

    def _close_runtime(self) -> None:
        with contextlib.suppress(InvalidInput):  # settings that never gave a runtime
            self._task_runtime().close()
        message_outbox.flush(1)

    def _keep_announcing(self) -> None:
        with contextlib.suppress(AcctschedError):  # The loop below reports such an error.
            for fault in self._setting_faults():
                logger.log(_LOG_LEVELS[fault.level], "%s", fault.message)
        seconds = 0.0
        while not self._stopped.wait(seconds):
            if (error := self._announce()) and str(error) != self._problem:
                logger.error("%s", error)
            self._problem = str(error) if error else None
            if stacks := worker_files.take_crash_log():
                logger.error("A pool process froze for most of a lease, and was ended.\n%s", stacks)
            seconds = 1 if error else self._own_runtime().store.tick / 2000

    def _details(self) -> dict[str, Any]:
        worker = self._worker
        pool = worker.pool_cls.__module__.rpartition(".")[2]
        return {
            "processes": 1 if pool == "solo" else worker.concurrency,
            "busy": internals.count_active_tasks(),
            "pool": pool,
            "queues": sorted(worker.app.amqp.queues.consume_from),
            "fleets": list(self._fleets),
            "uptime": round(time.monotonic() - self._ready_at, 1),
            "clock": round(time.time() * 1000),
        }

    def _announce(self) -> AcctschedError | None:
        """Tell Redis of this worker and its definitions, and return any error in doing so."""
        try:
            # This thread has its own connection, so that no fork copies a lock that it has taken.
            runtime = self._own_runtime()
            if self._started is None:
                publish_definitions(runtime)
                _check_eviction(runtime)
                self._started = runtime.store.now()
            renew_definitions(runtime, self._started)
            if self._ready_at:
                note_worker(runtime.store, self._worker.hostname, self._details())
        except AcctschedError as error:
            this_worker.note_definitions(are_stored=False)
            if isinstance(error, StoreUnavailable):
                # A frozen Redis can block the main loop as its broker, and no restart cures that.
                this_worker.pulse()
            return error
        this_worker.note_definitions(are_stored=True)
        return None
