"""The scheduler's methods that report on the whole deployment."""

from datetime import datetime, timedelta
from typing import Any

from acctsched.celery_integration.mount import Mounted
from acctsched.control.worker_status import WorkerStatus
from acctsched.control.workers import read_info, read_workers
from acctsched.core.durations import to_datetime
from acctsched.fleets.status.models import FleetStatus, Status
from acctsched.fleets.status.queries import read_counts
from acctsched.fleets.stored import fleet_names, unsaved_fleet
from acctsched.jobs.status import JobCounts
from acctsched.jobs.table import count_jobs, waiting_queues
from acctsched.limits.quota_status import QuotaStatus
from acctsched.limits.stored import read_quotas
from acctsched.runtime.alarms import read_clock


class Overview(Mounted):
    def status(self, *, freshness: bool = False) -> Status:
        """With `freshness`, each fleet has that too, which takes longer to read."""
        store = self._runtime().store
        now, last_tick, lost_at = read_clock(store)
        fleets = self._fleet_statuses(now, freshness)
        quotas = sorted({fleet.quota for fleet in fleets if fleet.quota})
        return Status(
            now=to_datetime(now),
            step=now // store.tick,
            tick=timedelta(milliseconds=store.tick),
            last_tick=to_datetime(last_tick),
            data_lost_at=to_datetime(lost_at),
            fleets=fleets,
            quotas=list(map(QuotaStatus.of, read_quotas(store, quotas))),
            jobs=JobCounts(*count_jobs(store)),
        )

    def quotas(self) -> list[QuotaStatus]:
        return self.status().quotas

    def waiting_queues(self, *, idle: bool = False) -> dict[str, datetime]:
        """For each queue that has a job's run due, since when it has started none.

        With `idle`, only the queues that have no run in progress either.
        """
        waits = waiting_queues(self._runtime().store, idle=idle)
        return {queue: to_datetime(waits[queue]) for queue in sorted(waits)}

    def workers(self) -> list[WorkerStatus]:
        """Those heard from in the last three steps."""
        return sorted(
            (WorkerStatus.of(*each) for each in read_workers(self._runtime().store)),
            key=lambda each: each.name,
        )

    def ownership_problem(self) -> str | None:
        """Why this app's workers run nothing, if its data may be another app's."""
        return self._runtime().store.refusal_of_workers()

    @property
    def key_prefix(self) -> str:
        """What this app's keys begin with: the setting, and more if another app had that first."""
        return self._runtime().store.key_prefix

    def redis_info(self) -> dict[str, Any]:
        """What INFO says, or nothing if the server forbids it."""
        return read_info(self._runtime().store)

    def _fleet_names(self) -> list[str]:
        return sorted({*fleet_names(self._runtime().store), *self._fleet_code})

    def _fleet_statuses(self, now: int, freshness: bool) -> list[FleetStatus]:
        runtime = self._runtime()
        store, queue = runtime.store, runtime.host.refresh_queue()
        found = {
            fleet.name: FleetStatus.of(fleet, counts, queue)
            for fleet, counts in read_counts(store, fleet_names(store), ages=freshness)
        }
        for name in self._fleet_code.keys() - found.keys():
            unsaved = unsaved_fleet(store, self._fleet_code[name].definition)
            found[name] = FleetStatus.of_unsaved(unsaved, now, queue)
        return [found[name] for name in sorted(found)]
