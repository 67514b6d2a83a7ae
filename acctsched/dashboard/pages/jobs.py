"""The jobs, one job, and the listeners with their events."""

from typing import Any

from acctsched.dashboard.visit import Visit

PER_PAGE = 50


def jobs(visit: Visit) -> dict[str, Any]:
    state: Any = visit.optional("state")
    text, after = visit.query.get("q", "").strip(), visit.optional("after")
    listing = visit.scheduler.list_jobs(state, text=text, after=after, limit=PER_PAGE)
    return {"state": state, "listing": listing}


def job(visit: Visit) -> dict[str, Any]:
    found = visit.scheduler.describe(visit.required("job"))
    return {
        "job": found,
        # A job whose definition cannot be read has no schedule.
        "turns": visit.scheduler.preview(found.name) if found.schedule and found.next_due else [],
        "is_listener": any(each.name == found.name for each in visit.diagnosis.status.listeners),
    }


def events(visit: Visit) -> dict[str, Any]:
    return {
        "paged": visit.paged(visit.diagnosis.status.listeners, PER_PAGE),
        "events": visit.scheduler.recent_events(),
    }
