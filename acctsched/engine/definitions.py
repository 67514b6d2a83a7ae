"""Puts what a worker's code declares into the store."""

from acctsched.engine.runtime import Runtime
from acctsched.store.fleets import announce_fleets, declare_fleet


def publish_definitions(runtime: Runtime) -> None:
    """Once, when a worker starts: the latest start wins."""
    runtime.store.now()  # refuses a store that does not match, even if nothing is declared
    for code in runtime.fleets.values():
        declare_fleet(runtime.store, code.definition, overwrite=True)
    announce_definitions(runtime)


def announce_definitions(runtime: Runtime) -> None:
    """Each step: says that the code is alive, and restores only what is missing."""
    announce_fleets(runtime.store, (code.definition for code in runtime.fleets.values()))
