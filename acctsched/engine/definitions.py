"""Puts what code declares into the store."""

from acctsched.engine.dispatch import start_by_hand
from acctsched.engine.runtime import Runtime, logger
from acctsched.rules.jobs import Job, source_job
from acctsched.store.clock import note_presence
from acctsched.store.declaring import announce_fleets, declare_fleet
from acctsched.store.jobs import announce_jobs, read_jobs, save_jobs


def publish_definitions(runtime: Runtime) -> None:
    """Once, when a worker starts: the latest start wins."""
    for code in runtime.fleets.values():
        declare_fleet(runtime.store, code.definition, overwrite=True)
    _save_declared(runtime, list(runtime.jobs.values()), keep=False)
    announce_definitions(runtime)
    note_presence(runtime.store, first=True)


def announce_definitions(runtime: Runtime) -> None:
    """Each step: says that a worker has the code, and restores only what is missing."""
    new_fleets = announce_fleets(
        runtime.store, (code.definition for code in runtime.fleets.values())
    )
    missing = announce_jobs(runtime.store, jobs=runtime.jobs, tasks=runtime.host.task_queues())
    _save_declared(runtime, [runtime.jobs[name] for name in missing], keep=True)
    # A source that was just stored is due anyway.
    if sources := [
        name for name in map(source_job, new_fleets) if name in runtime.jobs and name not in missing
    ]:
        for job in read_jobs(runtime.store, sources):
            start_by_hand(runtime, job)


def stay_present(runtime: Runtime) -> None:
    """For a worker that has published its definitions."""
    note_loss(runtime)
    announce_definitions(runtime)


def note_loss(runtime: Runtime) -> None:
    if note_presence(runtime.store, first=False):
        logger.error(
            "Redis has lost acctsched's data. What code declares is being stored again, and sources"
            " refill their fleets. `acctsched restore` brings back the rest from a backup."
        )


def create_missing_jobs(runtime: Runtime) -> None:
    """For a process that is no worker, so that it finds what its own code declares."""
    if unseen := runtime.jobs.keys() - runtime.jobs_stored:
        names = [name for name in runtime.jobs if name in unseen]
        missing = announce_jobs(runtime.store, jobs=names, tasks={})
        _save_declared(runtime, [runtime.jobs[name] for name in missing], keep=True)
        runtime.jobs_stored.update(unseen)


def _save_declared(runtime: Runtime, jobs: list[Job], *, keep: bool) -> None:
    for alarm in save_jobs(runtime.store, jobs, declared=True, keep=keep):
        runtime.set_alarm(alarm)
