"""The status of a whole deployment: its clock, fleets, quotas and jobs."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from acctsched.core.durations import to_datetime
from acctsched.events.status import ListenerStatus, read_listeners
from acctsched.fleets.status.counts import read_counts
from acctsched.fleets.status.models import FleetStatus
from acctsched.fleets.stored import unsaved_fleet
from acctsched.jobs.status import JobCounts
from acctsched.jobs.table import count_jobs
from acctsched.limits.stored import QuotaStatus, read_buckets
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import by_name

_LOSS_NOTED_FOR = timedelta(days=1)
# A quota that only `take` uses is listed for this long after its last use.
_TAKEN_LISTED_FOR = 7 * 86_400_000


@dataclass(frozen=True)
class Status:
    """Everything that `scheduler.status` reports."""

    now: datetime
    step: int
    tick: timedelta
    last_tick: datetime | None
    #: The last tick that was no alarm, and so came from beat.
    last_beat: datetime | None
    #: When a worker last found that Redis had come back empty.
    data_lost_at: datetime | None
    fleets: list[FleetStatus]
    quotas: list[QuotaStatus]
    #: The keys that fleets name in `quota=`.
    fixed_keys: list[QuotaStatus]
    jobs: JobCounts
    listeners: list[ListenerStatus]
    #: The quotas and keys that each call takes from, by fleet. It is not printed.
    fleet_quotas: dict[str, list[QuotaStatus]] = field(repr=False, compare=False)
    #: Whether any worker has ever reported here. A simulation has none.
    has_had_workers: bool = field(repr=False, compare=False)

    @property
    def lost_data_lately(self) -> bool:
        """Whether Redis came back empty within the last day."""
        return self.data_lost_at is not None and self.now - self.data_lost_at <= _LOSS_NOTED_FOR


def read_status(runtime: Runtime, *, freshness: bool) -> Status:
    store, queue = runtime.store, runtime.host.refresh_queue()
    outline = by_name(store.run("control/read_outline", taken_within=_TAKEN_LISTED_FOR))
    now, fleets, buckets = outline["now"], {}, {}
    for fleet, counts in read_counts(store, outline["fleets"], ages=freshness):
        fleets[fleet.name] = FleetStatus.of(fleet, counts, queue)
        buckets[fleet.name] = fleet.buckets
    for name in runtime.fleets.keys() - fleets.keys():
        unsaved = unsaved_fleet(store, runtime.fleets[name].definition)
        fleets[name] = FleetStatus.of_unsaved(unsaved, now, queue)
    of_fleets = {name for fleet in fleets.values() for name in fleet.quotas}
    awaited = (name for fleet in fleets.values() for name in fleet.waitlist_quotas)
    wanted = sorted(of_fleets.union(outline["taken_quotas"], awaited, *buckets.values()))
    read = {
        each.id: QuotaStatus.of(each) for each in read_buckets(store, wanted, of_fleets=of_fleets)
    }
    return Status(
        now=to_datetime(now),
        step=now // store.tick,
        tick=timedelta(milliseconds=store.tick),
        last_tick=to_datetime(outline.get("last_tick")),
        last_beat=to_datetime(outline.get("last_beat")),
        has_had_workers=bool(outline.get("has_had_workers")),
        data_lost_at=to_datetime(outline.get("lost_at")),
        fleets=[fleets[name] for name in sorted(fleets)],
        quotas=[each for each in read.values() if each.key is None],
        fixed_keys=[each for each in read.values() if each.key is not None],
        jobs=JobCounts(**count_jobs(store)),
        listeners=read_listeners(store) if outline["listeners"] else [],
        fleet_quotas={
            name: [read[each] for each in buckets.get(name, ())] for name in sorted(fleets)
        },
    )
