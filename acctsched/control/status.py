"""The status of a whole deployment: its clock, fleets, quotas and jobs."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from acctsched.core.durations import to_datetime
from acctsched.fleets.status.models import FleetStatus
from acctsched.fleets.status.survey import read_counts
from acctsched.fleets.stored import fleet_names, unsaved_fleet
from acctsched.jobs.status import JobCounts
from acctsched.jobs.table import count_jobs
from acctsched.limits.stored import QuotaStatus, read_buckets, taken_quota_names
from acctsched.runtime.host import Runtime

_LOSS_NOTED_FOR = timedelta(days=1)


@dataclass(frozen=True)
class Status:
    """Everything that `scheduler.status` reports."""

    now: datetime
    step: int
    tick: timedelta
    last_tick: datetime | None
    #: When a worker last found that Redis had come back empty.
    data_lost_at: datetime | None
    fleets: list[FleetStatus]
    quotas: list[QuotaStatus]
    jobs: JobCounts

    @property
    def lost_data_lately(self) -> bool:
        """Whether Redis came back empty within the last day."""
        return self.data_lost_at is not None and self.now - self.data_lost_at <= _LOSS_NOTED_FOR


def read_status(runtime: Runtime, *, freshness: bool) -> Status:
    store, queue = runtime.store, runtime.host.refresh_queue()
    now, last_tick, lost_at = store.read_clock()
    fleets = {
        fleet.name: FleetStatus.of(fleet, counts, queue)
        for fleet, counts in read_counts(store, fleet_names(store), ages=freshness)
    }
    for name in runtime.fleets.keys() - fleets.keys():
        unsaved = unsaved_fleet(store, runtime.fleets[name].definition)
        fleets[name] = FleetStatus.of_unsaved(unsaved, now, queue)
    of_fleets = {name for fleet in fleets.values() for name in fleet.quotas}
    quotas = read_buckets(
        store, sorted({*of_fleets, *taken_quota_names(store)}), of_fleets=of_fleets
    )
    return Status(
        now=to_datetime(now),
        step=now // store.tick,
        tick=timedelta(milliseconds=store.tick),
        last_tick=to_datetime(last_tick),
        data_lost_at=to_datetime(lost_at),
        fleets=[fleets[name] for name in sorted(fleets)],
        quotas=list(map(QuotaStatus.of, quotas)),
        jobs=JobCounts(**count_jobs(store)),
    )
