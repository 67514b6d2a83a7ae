"""Judges one worker from its local file. A liveness check fails only if a restart would help."""

import time
from dataclasses import dataclass
from datetime import timedelta

from acctsched.celery_integration.vitals import Vitals, live_workers
from acctsched.celery_integration.worker_files import folder
from acctsched.diagnosis.wording import listed, span

_PHASES = {
    "starting": "is starting, and has yet to reach its broker",
    "connecting": "has lost its broker, and is connecting again",
    "stopping": "is shutting down",
}


@dataclass(frozen=True)
class Probe:
    worker: str | None
    alive: bool
    ready: bool
    reason: str


def probe_worker(name: str | None, timeout: timedelta) -> Probe:
    """`name` is a node name or either side of its @. A worker is hung after `timeout`."""
    running = live_workers()
    found = [each for each in running if name in (None, each.name, *each.name.split("@", 1))]
    if len(found) == 1:
        return _judge(found[0], timeout)
    names = listed([each.name for each in found or running]) if running else ""
    if found:
        reason = f"Several workers are running here: {names}. Choose one with --worker."
    elif running:
        reason = f"No worker named {name} is running here, only {names}."
    else:
        reason = f"No worker is running here: none that is alive has its files in {folder()}."
    return Probe(None, alive=False, ready=False, reason=reason)


def _judge(vitals: Vitals, timeout: timedelta) -> Probe:
    silence = timedelta(seconds=time.monotonic() - vitals.pulse_at)
    alive, ready = True, False
    if silence > timeout and not (vitals.is_in_task or vitals.phase == "stopping"):
        alive, state = False, f"has hung: its main loop has not run for {span(silence)}"
    elif vitals.phase != "consuming":
        state = _PHASES[vitals.phase]
    elif not vitals.has_definitions:
        state = "is consuming, but cannot store its definitions in Redis. Its log says why"
    else:
        ready, state = True, "is running a task" if vitals.is_in_task else "is consuming"
    return Probe(vitals.name, alive, ready, f"Worker {vitals.name} {state}.")
