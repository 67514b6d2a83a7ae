"""The workers, and what they are running."""

from typing import Any

from acctsched.dashboard.visit import Visit

PER_PAGE = 50
MOST_FLEETS = 20


def workers(visit: Visit) -> dict[str, Any]:
    diagnosis, scheduler = visit.diagnosis, visit.scheduler
    busy = [each for each in diagnosis.status.fleets if each.running or each.stuck]
    read = sorted(busy, key=lambda each: not each.stuck)[:MOST_FLEETS]
    batches = [
        (fleet.name, batch) for fleet in read for batch in scheduler.get_fleet(fleet.name).running()
    ]
    batches.sort(key=lambda each: (not each[1].stuck, each[1].since))
    return {
        "paged": visit.paged(diagnosis.workers, PER_PAGE),
        "batches": batches[:PER_PAGE],
        "batch_count": sum(each.running for each in busy),
        "jobs": scheduler.running_jobs()[:PER_PAGE] if diagnosis.status.jobs.running else [],
    }
