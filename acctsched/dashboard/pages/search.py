"""One search for fleets, accounts, jobs and quotas."""

import contextlib
from typing import Any

from acctsched.dashboard.visit import Visit
from acctsched.errors import NotFound

MOST_FOUND, MOST_ACCOUNTS = 12, 50


def search(visit: Visit) -> dict[str, Any]:
    typed, diagnosis, scheduler = visit.query.get("q", ""), visit.diagnosis, visit.scheduler
    if not typed:
        return {}
    text = typed.strip() or typed
    fleets = _matching(text, list(diagnosis.fleets))
    diagnosis.read_freshness(fleets[:MOST_FOUND])
    accounts, expected = scheduler.find_account(typed), visit.optional("fleet")
    listing, jobs = scheduler.list_jobs(text=text.strip(), limit=MOST_FOUND), {}
    # Among very many jobs, the listing may run out of time before it reaches the exact name.
    with contextlib.suppress(NotFound):
        jobs[text] = scheduler.describe(text)
    return {
        "text": text,
        "most": MOST_FOUND,
        "most_accounts": MOST_ACCOUNTS,
        "fleets": fleets,
        "accounts": [(name, each) for name, each in accounts.items() if name in diagnosis.fleets],
        "lacking": expected in diagnosis.fleets and expected not in accounts and expected,
        "jobs": list((jobs | {job.name: job for job in listing.items}).values()),
        "listing": listing,
        "quotas": _matching(text, [each.name for each in diagnosis.status.quotas]),
    }


def _matching(text: str, names: list[str]) -> list[str]:
    """Return the names that contain the text, the shortest first, so that an exact match leads."""
    return sorted((name for name in names if text.casefold() in name.casefold()), key=len)
