"""Puts what code declares into the store."""

from acctsched.engine.runtime import Runtime
from acctsched.rules.jobs import Job
from acctsched.store.fleets import announce_fleets, declare_fleet
from acctsched.store.jobs import announce_jobs, save_jobs


def publish_definitions(runtime: Runtime) -> None:
    """Once, when a worker starts: the latest start wins."""
    for code in runtime.fleets.values():
        declare_fleet(runtime.store, code.definition, overwrite=True)
    _save_declared(runtime, list(runtime.jobs.values()), keep=False)
    announce_definitions(runtime)


def announce_definitions(runtime: Runtime) -> None:
    """Each step: says that a worker has the code, and restores only what is missing."""
    announce_fleets(runtime.store, (code.definition for code in runtime.fleets.values()))
    missing = announce_jobs(runtime.store, jobs=runtime.jobs, tasks=runtime.host.task_queues())
    _save_declared(runtime, [runtime.jobs[name] for name in missing], keep=True)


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
