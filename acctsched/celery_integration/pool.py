"""The worker's part in replacing a pool process without killing the calls that it still has."""

import gc
from typing import Any

from celery import bootsteps
from celery.concurrency import prefork

from acctsched.celery_integration import worker_files
from acctsched.celery_integration.internals import PreforkPool
from acctsched.celery_integration.time_slices import ExtendedSlices
from acctsched.runtime.outbox import logger

_CHECK_SECONDS = 0.2
# A process that has not told of its calls for this long has none, or is frozen.
_SILENT_SECONDS = 2.0


class ReplaceProcesses(bootsteps.StartStopStep):
    """A retiring process gets no more tasks, and another starts at once to take its place."""

    requires = ("celery.worker.components:Pool",)

    def __init__(self, parent: Any, **options: Any) -> None:
        super().__init__(parent, **options)
        self._pool: PreforkPool | None = None
        self._timer: Any = None
        self._has_too_many = self._is_crowded = False
        self._known: set[Any] = set()
        self._retiring: set[Any] = set()
        self._past_time_limit: set[Any] = set()
        self._extended_slices = ExtendedSlices()
        # Celery collects all garbage before each fork, and hands out no task meanwhile. Leaving
        # out what the app has imported saves a tenth of a second for each process that it starts.
        if issubclass(parent.pool_cls, prefork.TaskPool):
            gc.collect()
            gc.freeze()

    def start(self, parent: Any) -> None:
        if pool := PreforkPool.of(parent):
            self._pool = pool
            pool.on_task_done(lambda process: self._withhold_if_retiring(pool, process))
            pool.on_hard_time_limit(lambda process: self._end_task(pool, process))
            pool.keep_extra_processes(lambda: self._count_extras(pool))
            pool.release_processes_after_last_result()

    def register_with_event_loop(self, _: Any, hub: Any) -> None:
        """Celery calls this again after each reconnection."""
        if self._timer:
            self._timer.cancel()
        if self._pool:
            self._timer = hub.call_repeatedly(_CHECK_SECONDS, self._check, self._pool)

    def _check(self, pool: PreforkPool) -> None:
        self._forget_exited(pool)
        for process in pool.processes:
            self._withhold_if_retiring(pool, process)
        for process in [each for each in self._past_time_limit if not _has_calls(each)]:
            self._past_time_limit.remove(process)
            pool.kill(process)
        self._limit_retiring(pool)
        active = [each.pid for each in pool.processes if each not in self._retiring]
        self._extended_slices.choose_among(active)
        if self._retiring:
            pool.start_missing_processes()

    def _limit_retiring(self, pool: PreforkPool) -> None:
        """Start no call that outlives its task while too many processes are waiting to exit.

        Processes that wait only for listeners hold back other listeners, but never a refresh.
        """
        is_crowded = len(self._retiring) >= _most_retiring(pool)
        if is_crowded != self._is_crowded:
            worker_files.too_many_retiring_for_listeners().set_to(is_crowded)
        with_fleets = sum(
            not worker_files.only_listeners_in_flight(each.pid).is_set() for each in self._retiring
        )
        has_too_many = with_fleets >= _most_retiring(pool)
        if has_too_many != self._has_too_many:
            worker_files.too_many_retiring().set_to(has_too_many)
        if has_too_many and not self._has_too_many:
            logger.warning(
                "%d pool processes are finishing their calls before they exit. No async or threaded"
                " call starts on this worker until one has.",
                with_fleets,
            )
        self._is_crowded, self._has_too_many = is_crowded, has_too_many

    def _withhold_if_retiring(self, pool: PreforkPool, process: Any) -> None:
        if process in self._retiring or worker_files.retiring(process.pid).is_set():
            self._withhold_tasks(pool, process)

    def _withhold_tasks(self, pool: PreforkPool, process: Any) -> None:
        pool.set_busy(process, True)
        if process not in self._retiring:
            self._retiring.add(process)
            pool.admit_another_task()

    def _end_task(self, pool: PreforkPool, process: Any) -> None:
        """End the task with a signal at its hard time limit, and kill only after the calls end."""
        worker_files.past_time_limit(process.pid).set()
        if not _has_calls(process):
            pool.kill(process)
            return
        process.terminate()
        self._withhold_tasks(pool, process)
        self._past_time_limit.add(process)

    def _count_extras(self, pool: PreforkPool) -> int:
        """Return how many processes to start beyond the pool's size: one for each that retires."""
        self._forget_exited(pool)
        # The bound allows for both limits of `_limit_retiring`, and for the active processes that
        # already have calls when each is reached.
        return min(len(self._retiring), 2 * (_most_retiring(pool) + pool.size))

    def _forget_exited(self, pool: PreforkPool) -> None:
        alive = set(pool.processes)
        for process in self._retiring - alive:
            pool.set_busy(process, False)  # A later process may get the same pipe.
        for process in (self._known | self._retiring) - alive:
            worker_files.forget_process(process.pid)
        self._known = alive
        self._retiring &= alive
        self._past_time_limit &= alive


def _most_retiring(pool: PreforkPool) -> int:
    return max(pool.size, 4)


def _has_calls(process: Any) -> bool:
    return worker_files.calls_in_flight(process.pid).was_set_within(_SILENT_SECONDS)
