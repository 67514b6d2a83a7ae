"""The tick: starts whatever is due now. Running it late, twice or at once elsewhere is harmless."""

from dataclasses import dataclass, field

from acctsched.control.definitions import announce_definitions, create_missing_jobs
from acctsched.errors import AcctschedError
from acctsched.fleets.refresh.wakeups import tick_fleets
from acctsched.jobs.dispatch import dispatch_jobs
from acctsched.runtime.alarms import begin_tick, set_alarm
from acctsched.runtime.host import Runtime, logger


@dataclass(frozen=True)
class Tick:
    step: int
    #: The names of the jobs that it started.
    jobs: list[str] = field(default_factory=list)
    #: For each fleet that it woke, the slots that it sent a refresh for.
    slots: dict[str, list[int]] = field(default_factory=dict)


def run_tick(runtime: Runtime, *, from_beat: bool = False, alarm: int | None = None) -> Tick:
    store = runtime.store
    if not runtime.host.is_worker():
        create_missing_jobs(runtime, runtime.jobs)
    elif alarm is None:
        announce_definitions(runtime)
    now, names = begin_tick(store, alarm=alarm)
    step, into_step = divmod(now, store.tick)
    slots = wake_fleets(runtime, names)
    tick = Tick(step, dispatch_jobs(runtime), slots)

    if alarm is not None and alarm > now:
        runtime.set_alarm(set_alarm(store, at=alarm, exactly=True))
    elif from_beat and into_step > store.tick // 4:
        # Beat is out of phase with Redis's clock. Without this, a tick that came a moment before
        # its step would leave that step's slot waiting for the next one.
        runtime.set_alarm(set_alarm(store, at=(step + 1) * store.tick, exactly=True))
    return tick


def wake_fleets(runtime: Runtime, names: list[str]) -> dict[str, list[int]]:
    planned = []
    for name, wakeups in tick_fleets(runtime.store, names, declared=runtime.fleets).items():
        if isinstance(wakeups, AcctschedError):
            logger.error("Fleet %r was passed over. %s", name, wakeups)
        else:
            planned.append(wakeups)
    runtime.wake(*planned)
    return {
        wakeups.fleet: list(dict.fromkeys(slot for slot in wakeups.slots if slot is not None))
        for wakeups in planned
        if wakeups.slots
    }
