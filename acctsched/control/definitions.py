"""Keeps the fleets, quotas and jobs in Redis as the code of the live workers declares them."""

from collections.abc import Iterable

from acctsched.fleets.stored import announce_fleets, declare_fleet
from acctsched.jobs.definition import source_job
from acctsched.jobs.dispatch import start_manual_run
from acctsched.jobs.table import announce_jobs, missing_jobs, read_jobs, save_jobs
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import logger
from acctsched.storage.connection import Connection
from acctsched.storage.schema import META_FIELDS, root_key


def publish_definitions(runtime: Runtime) -> None:
    """Store all that the code declares, as a worker starts. The latest start wins."""
    for code in runtime.fleets.values():
        declare_fleet(runtime.store, code.definition, overwrite=True)
    save_jobs(runtime, list(runtime.jobs.values()), declared=True)
    announce_definitions(runtime)
    runtime.store.run("control/note_presence", first=True)


def announce_definitions(runtime: Runtime) -> None:
    """Note that a live worker has the code, and store only what Redis lacks."""
    new_fleets = announce_fleets(
        runtime.store, (code.definition for code in runtime.fleets.values())
    )
    missing = announce_jobs(runtime)
    save_jobs(runtime, missing, declared=True, only="missing")
    if any(job.listener for job in missing):
        announce_jobs(runtime)  # Only a listener that is stored is given its lane.
    # A fleet that Redis had lost is refilled at once. A source that was just stored is due anyway.
    already_stored = runtime.jobs.keys() - {job.name for job in missing}
    if sources := [name for name in map(source_job, new_fleets) if name in already_stored]:
        for job in read_jobs(runtime.store, sources):
            start_manual_run(runtime, job)


def renew_definitions(runtime: Runtime, started: int) -> None:
    """Keep a worker's definitions stored. It runs twice a step, and `started` names the worker."""
    detect_data_loss(runtime)
    announce_definitions(runtime)
    _keep_definitions_in_force(runtime, started)


def detect_data_loss(runtime: Runtime) -> None:
    """Log an error, once for all workers, if Redis has come back empty."""
    if runtime.store.run("control/note_presence", first=False):
        logger.error(
            "Redis has lost acctsched's data. What code declares is being stored again, and sources"
            " refill their fleets. `acctsched restore` brings back the rest from a backup."
        )


def forget_data_loss(store: Connection) -> None:
    """Stop reporting a loss of data, as after a restore."""
    with store.translate_errors():
        store.client.hdel(root_key(store.key_prefix, "meta"), META_FIELDS["lost_at"])


def release_definitions(store: Connection, started: int) -> None:
    """Let the workers that stay put their own definitions back, as this one stops."""
    store.run("control/claim_definitions", started=started, leaving=True)


def create_missing_jobs(runtime: Runtime, names: Iterable[str]) -> None:
    """Store those of the names that code declares and Redis lacks, before acting on them."""
    save_jobs(runtime, missing_jobs(runtime, names), declared=True, only="missing")


def _keep_definitions_in_force(runtime: Runtime, started: int) -> None:
    """Store this worker's definitions again where a later worker has gone, as after a rollback."""
    fleets = [code.definition for code in runtime.fleets.values()]
    names = [f"job:{name}" for name in runtime.jobs]
    names += (f"fleet:{fleet.name}" for fleet in fleets)
    quotas = {each.quota.name for fleet in fleets for each in fleet.quotas}
    names += (f"quota:{name}" for name in quotas)
    own = set(runtime.store.run("control/claim_definitions", started=started, names=names))
    kept_quotas = {name for name in quotas if f"quota:{name}" not in own}
    for fleet in fleets:
        if f"fleet:{fleet.name}" in own:
            declare_fleet(runtime.store, fleet, overwrite=True, kept_quotas=kept_quotas)
    jobs = [job for job in runtime.jobs.values() if f"job:{job.name}" in own]
    save_jobs(runtime, jobs, declared=True, only="declared")
