"""The overview, and one fleet."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

from acctsched.dashboard.charts import charts_of
from acctsched.dashboard.heat_map import heat_map_of
from acctsched.dashboard.pages.quotas import rows_of
from acctsched.errors import NotFound

if TYPE_CHECKING:
    from acctsched.dashboard.visit import Visit
    from acctsched.fleets.status.models import FleetStatus

FLEETS_PER_PAGE = 12
MOST_LISTED = 8
# Reading more than these would slow every update, so it is done only on request.
MOST_SLOTS_UNASKED = 2000
MOST_SCHEDULES_UNASKED = 500


def overview(visit: Visit) -> dict[str, Any]:
    diagnosis, scheduler = visit.diagnosis, visit.scheduler
    paged = visit.paged(diagnosis.ranked(), FLEETS_PER_PAGE, "fleets")
    names = {each.name for each in paged.items}
    diagnosis.read_freshness(names)
    failing = list(islice(scheduler.failing_jobs(), MOST_LISTED))
    jobs = {job.name: job for job in [*failing, *scheduler.jobs(limit=MOST_LISTED)]}
    quotas = sorted(diagnosis.status.quotas, key=lambda each: not (each.limited_by or each.crowded))
    troubled = (note.fleet for note in diagnosis.notes if note.fleet and note.level != "info")
    return {
        "paged": paged,
        # They are ranked again, as their freshness may have changed since the last tick.
        "fleets": [each for each in diagnosis.ranked() if each.name in names],
        "troubled": list(dict.fromkeys(troubled)),
        "jobs": list(jobs.values())[:MOST_LISTED],
        "quotas": rows_of(sorted(quotas[:MOST_LISTED], key=lambda each: each.name), diagnosis),
    }


def fleet(visit: Visit) -> dict[str, Any]:
    status, report, chosen = fleet_status(visit), visit.diagnosis.status, visit.fleet
    reads_all = visit.optional("slots") == "all"
    may_draw = reads_all or min(status.slots, status.accounts) <= MOST_SLOTS_UNASKED
    may_list = status.schedules and (reads_all or status.schedules <= MOST_SCHEDULES_UNASKED)
    causes, own = chosen.causes(), {*status.quotas, *status.waitlist_quotas}
    return {
        "fleet": status,
        "charts": charts_of(chosen.history(), report.now, report.tick),
        "heat_map": may_draw and heat_map_of(chosen.slots(), status, report.now, report.tick),
        "schedules": chosen.schedules()[:MOST_LISTED] if may_list else [],
        "causes": causes[:MOST_LISTED],
        "cause_count": len(causes),
        "quotas": rows_of([each for each in report.quotas if each.name in own], visit.diagnosis),
    }


def fleet_status(visit: Visit) -> FleetStatus:
    """The status of the fleet that is asked for, with its freshness at this moment."""
    name, diagnosis = visit.fleet.name, visit.diagnosis
    if name not in diagnosis.fleets:
        raise NotFound(f"Fleet {name!r} has just been forgotten.")
    diagnosis.read_freshness([name])
    return diagnosis.fleets[name]
