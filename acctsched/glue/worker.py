"""A worker's life: it publishes its definitions, says that it is alive, and says when it stops."""

import contextlib
import functools
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from celery import Celery, current_app, signals
from celery.app.trace import build_tracer

from acctsched.engine.definitions import publish_definitions, stay_present
from acctsched.engine.runtime import FleetCode, Runtime, logger
from acctsched.errors import AcctschedError, InvalidInput, StoreUnavailable
from acctsched.glue.job_tasks import end_undelivered, wrap_tasks
from acctsched.store.workers import note_worker, read_info

# Celery does not tell pool processes that the worker is stopping. A file does, whether they were
# forked or spawned. The variable holds its path.
_STOP_FILE = "_ACCTSCHED_STOP_FILE"

tasks_in_progress: set[str] = set()


def _note_start(task_id: str, **_: Any) -> None:
    tasks_in_progress.add(task_id)


def _note_end(task_id: str, **_: Any) -> None:
    tasks_in_progress.discard(task_id)


def is_worker() -> bool:
    return _STOP_FILE in os.environ


def is_stopping() -> bool:
    return is_worker() and os.path.exists(os.environ[_STOP_FILE])


def _check_eviction(runtime: Runtime) -> None:
    if (policy := read_info(runtime.store).get("maxmemory_policy", "noeviction")) != "noeviction":
        logger.warning(
            "Redis's maxmemory-policy is %s, so it may drop accounts and jobs. Use noeviction.",
            policy,
        )


class WorkerHooks:
    def __init__(
        self,
        app: Celery,
        fleets: Mapping[str, FleetCode],
        runtime: Callable[[], Runtime],
        new_runtime: Callable[[], Runtime],
        *,
        owns_app: bool,
    ) -> None:
        self._app, self._fleets, self._owns_app = app, fleets, owns_app
        self._task_runtime, self._own_runtime = runtime, functools.cache(new_runtime)
        self._worker: Any = None
        self._ready_at = 0.0
        self._published = False
        self._problem: str | None = None
        self._stopped = threading.Event()
        signals.worker_init.connect(self._on_init)
        signals.worker_process_init.connect(self._on_process_init)
        signals.worker_process_shutdown.connect(self._on_process_exit)

    def _on_init(self, sender: Any, **_: Any) -> None:
        if sender.app is not self._app:
            return
        os.environ[_STOP_FILE] = str(
            Path(tempfile.gettempdir(), f"acctsched-{secrets.token_hex()}")
        )
        self._worker = sender
        signals.worker_ready.connect(self._on_ready)
        signals.worker_shutting_down.connect(self._on_stopping)
        signals.worker_shutdown.connect(self._on_stopped)
        signals.task_unknown.connect(self._on_unknown_task)
        signals.task_revoked.connect(self._on_revoked)
        wrap_tasks(self._app, self._task_runtime)
        # A pool process that is spawned, as on macOS, imports only the modules listed here.
        handlers = (code.handler for code in self._fleets.values())
        modules = {getattr(each, "__module__", "__main__") for each in handlers} - {"__main__"}
        self._app.conf.include = (*self._app.conf.include, *sorted(modules))
        error = self._announce()
        # On a user's own app, their other tasks must go on whatever is wrong here.
        if error and self._owns_app and not isinstance(error, StoreUnavailable):
            raise SystemExit(f"Error: {error}")

    def _on_process_exit(self, **_: Any) -> None:
        if is_worker():
            self._close_runtime()

    def _on_process_init(self, sender: str | None, **_: Any) -> None:
        signals.task_prerun.connect(_note_start)
        signals.task_postrun.connect(_note_end)
        # A spawned process runs a copy of the app, whose tasks nothing has wrapped yet.
        copy: Any = current_app._get_current_object()  # type: ignore[attr-defined]
        if is_worker() and copy is not self._app and copy.main == self._app.main:
            for task in wrap_tasks(copy, self._task_runtime):
                task.__trace__ = build_tracer(task.name, task, copy.loader, sender, app=copy)

    def _on_ready(self, **_: Any) -> None:
        self._ready_at = time.monotonic()
        threading.Thread(target=self._keep_announcing, name="acctsched", daemon=True).start()

    def _on_stopping(self, **_: Any) -> None:
        Path(os.environ[_STOP_FILE]).touch()

    def _on_stopped(self, **_: Any) -> None:
        self._close_runtime()
        self._stopped.set()
        with contextlib.suppress(AcctschedError):
            note_worker(self._own_runtime().store, self._worker.hostname, None)
        Path(os.environ[_STOP_FILE]).unlink(missing_ok=True)

    def _on_unknown_task(self, message: Any, name: str, **_: Any) -> None:
        end_undelivered(self._own_runtime(), message.headers, unknown_task=name)

    def _on_revoked(self, request: Any, expired: bool, **_: Any) -> None:
        error = "Its message expired before a worker took it." if expired else "It was revoked."
        end_undelivered(self._own_runtime(), request.headers, error=error)

    def _close_runtime(self) -> None:
        with contextlib.suppress(InvalidInput):  # settings that never gave a runtime
            self._task_runtime().close()

    def _keep_announcing(self) -> None:
        seconds = 0.0
        while not self._stopped.wait(seconds):
            if (error := self._announce()) and str(error) != self._problem:
                logger.error("%s", error)
            self._problem = str(error) if error else None
            seconds = 1 if error else self._own_runtime().store.tick / 2000

    def _details(self) -> dict[str, Any]:
        worker = self._worker
        pool = worker.pool_cls.__module__.rpartition(".")[2]
        return {
            "processes": 1 if pool == "solo" else worker.concurrency,
            "pool": pool,
            "queues": sorted(worker.app.amqp.queues.consume_from),
            "fleets": list(self._fleets),
            "uptime": round(time.monotonic() - self._ready_at, 1),
            "clock": round(time.time() * 1000),
        }

    def _announce(self) -> AcctschedError | None:
        try:
            # A connection of its own, so that no fork copies a lock that this thread holds.
            runtime = self._own_runtime()
            (stay_present if self._published else publish_definitions)(runtime)
            if not self._published:
                _check_eviction(runtime)
            self._published = True
            if self._ready_at:
                note_worker(runtime.store, self._worker.hostname, self._details())
        except AcctschedError as error:
            return error
        return None
