"""Puts what code declares into the store."""

from collections.abc import Iterable
from typing import Literal

from acctsched.control.workers import claim_definitions
from acctsched.fleets.declaring import announce_fleets, declare_fleet
from acctsched.jobs.definition import Job, source_job
from acctsched.jobs.dispatch import start_by_hand
from acctsched.jobs.table import announce_jobs, missing_jobs, read_jobs, save_jobs
from acctsched.runtime.alarms import note_presence
from acctsched.runtime.host import Runtime, logger


def publish_definitions(runtime: Runtime) -> None:
    """Once, when a worker starts: the latest start wins."""
    for code in runtime.fleets.values():
        declare_fleet(runtime.store, code.definition, overwrite=True)
    _save_declared(runtime, list(runtime.jobs.values()))
    announce_definitions(runtime)
    note_presence(runtime.store, first=True)


def announce_definitions(runtime: Runtime) -> None:
    """Each step: says that a worker has the code, and restores only what is missing."""
    new_fleets = announce_fleets(
        runtime.store, (code.definition for code in runtime.fleets.values())
    )
    missing = announce_jobs(runtime.store, jobs=runtime.jobs, tasks=runtime.host.task_queues())
    _save_declared(runtime, [runtime.jobs[name] for name in missing], only="missing")
    # A source that was just stored is due anyway.
    if sources := [
        name for name in map(source_job, new_fleets) if name in runtime.jobs and name not in missing
    ]:
        for job in read_jobs(runtime.store, sources):
            start_by_hand(runtime, job)


def stay_present(runtime: Runtime, started: int) -> None:
    """For a worker that published its definitions at the instant `started`."""
    note_loss(runtime)
    announce_definitions(runtime)
    _keep_definitions_in_force(runtime, started)


def note_loss(runtime: Runtime) -> None:
    if note_presence(runtime.store, first=False):
        logger.error(
            "Redis has lost acctsched's data. What code declares is being stored again, and sources"
            " refill their fleets. `acctsched restore` brings back the rest from a backup."
        )


def create_missing_jobs(runtime: Runtime, names: Iterable[str]) -> None:
    """Store those of the names that code declares and Redis lacks, before acting on them."""
    declared = [name for name in names if name in runtime.jobs]
    missing = missing_jobs(runtime.store, declared)
    _save_declared(runtime, [runtime.jobs[name] for name in missing], only="missing")


def _keep_definitions_in_force(runtime: Runtime, started: int) -> None:
    """A worker that started later and has gone must not leave its definitions behind."""
    fleets = [code.definition for code in runtime.fleets.values()]
    names = [f"job:{name}" for name in runtime.jobs]
    names += (f"fleet:{fleet.name}" for fleet in fleets)
    names += (f"quota:{fleet.quota.name}" for fleet in fleets if fleet.quota)
    own = claim_definitions(runtime.store, started, names)
    for fleet in fleets:
        if f"fleet:{fleet.name}" in own:
            has_quota = fleet.quota is not None and f"quota:{fleet.quota.name}" in own
            declare_fleet(runtime.store, fleet, overwrite=True, with_limits=has_quota)
    jobs = [job for job in runtime.jobs.values() if f"job:{job.name}" in own]
    _save_declared(runtime, jobs, only="declared")


def _save_declared(
    runtime: Runtime, jobs: list[Job], *, only: Literal["missing", "declared"] | None = None
) -> None:
    for alarm in save_jobs(runtime.store, jobs, declared=True, only=only):
        runtime.set_alarm(alarm)
