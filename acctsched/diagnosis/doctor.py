"""The checks of `doctor`, which find faults in a setup before they do harm."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from acctsched.diagnosis.health import abandoned_job_fault, consumers_of, workers_of
from acctsched.diagnosis.wording import span

if TYPE_CHECKING:
    from acctsched import Scheduler
    from acctsched.celery_integration.checks import SettingFault
    from acctsched.control.workers import WorkerStatus
    from acctsched.fleets.status.models import Balance, FleetStatus

Level = Literal["ok", "unknown", "warning", "problem"]

MOST_SKEW = timedelta(seconds=1)


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str


def check_setup(scheduler: Scheduler) -> list[Finding]:
    """Run every check, in the order in which `doctor` prints them."""
    fleets, workers, info = scheduler.status().fleets, scheduler.workers(), scheduler.redis_info()
    abandoned_jobs = scheduler.abandoned_jobs()
    ownership_problem = scheduler.ownership_problem()
    findings = [
        *check_eviction(info),
        *check_persistence(info),
        *check_owner(ownership_problem, scheduler.key_prefix),
        *check_settings(scheduler.setting_faults()),
    ]
    # With that problem, the other checks would judge another app's workers and data.
    if not ownership_problem:
        findings += [
            *check_queues([*scheduler.queues(), *(fleet.queue for fleet in fleets)], workers),
            *check_clocks(workers),
            *check_balance(scheduler.survey().balance()),
            *check_code(fleets, workers, abandoned_jobs),
        ]
    return findings


def check_eviction(info: Mapping[str, Any]) -> list[Finding]:
    policy = info.get("maxmemory_policy")
    if policy is None:
        return [_not_reported("eviction", "maxmemory-policy is noeviction")]
    if policy == "noeviction":
        return [Finding("eviction", "ok", "The policy is noeviction.")]
    message = (
        f"The policy is {policy}, so a full Redis drops keys without a word."
        " Set maxmemory-policy to noeviction."
    )
    return [Finding("eviction", "problem", message)]


def check_persistence(info: Mapping[str, Any]) -> list[Finding]:
    if "aof_enabled" not in info:
        return [_not_reported("persistence", "data survives a restart")]
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        message = "Redis failed to write to its disk. Check the free space and Redis's log."
        return [Finding("persistence", "problem", message)]
    if int(info["aof_enabled"]):
        return [Finding("persistence", "ok", "The append-only file is on.")]
    message = (
        "The append-only file is off, so a restart loses all since the last snapshot, if any."
        " Set appendonly to yes."
    )
    return [Finding("persistence", "warning", message)]


def check_owner(problem: str | None, key_prefix: str) -> list[Finding]:
    fine = f"This app's data is under the key prefix {key_prefix}."
    return _findings("owner", "problem", [problem] if problem else [], fine)


def check_settings(faults: Sequence[SettingFault]) -> list[Finding]:
    fine = Finding("settings", "ok", "None of the app's Celery settings is in the way.")
    return [Finding("settings", *fault) for fault in faults] or [fine]


def check_queues(queues: Iterable[str], workers: Sequence[WorkerStatus]) -> list[Finding]:
    names = sorted(set(queues))
    faults = [
        f"No worker consumes queue {name}. Start one with -Q {name}."
        for name in names
        if not consumers_of(name, workers)
    ]
    return _findings("queues", "problem", faults, f"Each has a consumer: {', '.join(names)}.")


def check_clocks(workers: Sequence[WorkerStatus]) -> list[Finding]:
    if not workers:
        return [Finding("clocks", "unknown", "No worker is alive to compare with Redis.")]
    faults = [
        f"The clock of {worker.name} is {span(abs(worker.clock_offset))}"
        f" {'ahead of' if worker.clock_offset > timedelta() else 'behind'} Redis's."
        " Run NTP on both machines."
        for worker in workers
        if abs(worker.clock_offset) > MOST_SKEW
    ]
    fine = f"Every worker is within {span(MOST_SKEW)} of Redis."
    return _findings("clocks", "warning", faults, fine)


def check_balance(balances: Mapping[str, Balance]) -> list[Finding]:
    faults = [
        f"The fullest slot of {name} has {balance.largest:,} accounts, and the mean is"
        f' {balance.accounts / balance.slots:,.1f}. Declare it with placement="hash".'
        for name, balance in balances.items()
        if balance.uneven
    ]
    return _findings("slots", "warning", faults, "Accounts fill the slots evenly.")


def check_code(
    fleets: Sequence[FleetStatus], workers: Sequence[WorkerStatus], abandoned_jobs: Sequence[str]
) -> list[Finding]:
    faults = [fault for fleet in fleets if (fault := _code_fault(fleet, workers))]
    faults += map(abandoned_job_fault, abandoned_jobs)
    return _findings("code", "problem", faults, "Workers have the code of what is stored.")


def _code_fault(fleet: FleetStatus, workers: Sequence[WorkerStatus]) -> str | None:
    if not any(fleet.name in worker.fleets for worker in workers):
        # While no worker runs at all, nothing suggests that the fleet has left the code.
        or_forget = ", or `acctsched forget` the fleet" if workers else ""
        return f"No worker has the handler of {fleet.name}. Start one that imports it{or_forget}."
    if consumers_of(fleet.queue, workers) and not workers_of(fleet, workers):
        return f"No worker on queue {fleet.queue} has the handler of {fleet.name}. Import it there."
    return f"{fleet.name}: {fleet.problem}" if fleet.problem else None


def _findings(check: str, level: Level, faults: list[str], fine: str) -> list[Finding]:
    return [Finding(check, level, fault) for fault in faults] or [Finding(check, "ok", fine)]


def _not_reported(check: str, wanted: str) -> Finding:
    return Finding(check, "unknown", f"Redis does not say. Check with its provider that {wanted}.")
