"""The quotas, and one quota with its keys."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from acctsched.diagnosis.quotas import QuotaRow, each_once, keys_by_quota, quota_rows

if TYPE_CHECKING:
    from acctsched.dashboard.visit import Visit
    from acctsched.diagnosis.overview import Diagnosis
    from acctsched.limits.stored import QuotaStatus

PER_PAGE = 25
MOST_KEYS_IN_SUMMARY = 5
MOST_KEYS = 50


def quotas(visit: Visit) -> dict[str, Any]:
    paged = visit.paged(visit.diagnosis.status.quotas, PER_PAGE)
    return {"paged": paged, "quotas": rows_of(paged.items, visit.diagnosis)}


def quota(visit: Visit) -> dict[str, Any]:
    found = visit.scheduler.quota(visit.required("quota"))
    keys = listed_keys(visit, found)
    rows = quota_rows([found], visit.diagnosis.status, most_keys=0, more_keys=keys)
    return {"quota": found, "quotas": list(zip([found, *keys], rows, strict=True))}


def listed_keys(visit: Visit, quota: QuotaStatus) -> list[QuotaStatus]:
    """The most crowded keys, those that fleets name, and those with an operator's limits."""
    overridden = visit.scheduler.overridden_keys(quota.name) if quota.key_overrides else ()
    fixed = keys_by_quota(visit.diagnosis.status)[quota.name]
    return each_once([*quota.crowded, *fixed[:MOST_KEYS], *islice(overridden, MOST_KEYS)])


def rows_of(
    shown: Sequence[QuotaStatus], diagnosis: Diagnosis
) -> list[tuple[QuotaStatus, QuotaRow]]:
    """The rows of these quotas and of their first few keys, each with its quota."""
    rows = quota_rows(shown, diagnosis.status, most_keys=MOST_KEYS_IN_SUMMARY)
    remaining, paired = iter(shown), []
    for row in rows:
        if not row.is_key:
            owner = next(remaining)
        paired.append((owner, row))
    return paired
