"""The tick: starts whatever is due now. Running it late, twice or at once elsewhere is harmless."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from acctsched.control.definitions import announce_definitions, create_missing_jobs
from acctsched.fleets.refresh.wakeups import Wakeups, slots_by_fleet, wake_fleets
from acctsched.jobs.dispatch import dispatch_jobs
from acctsched.runtime.alarms import book_alarm
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import by_name

# A tick of beat's that comes within this time of its step's start needs no alarm for the next step.
_IN_PHASE_MS = 500


@dataclass(frozen=True)
class Tick:
    """What one tick started."""

    step: int
    #: The names of the jobs that it started.
    jobs: list[str] = field(default_factory=list)
    #: For each fleet that it woke, the slots that it sent a refresh for.
    slots: dict[str, list[int]] = field(default_factory=dict)


def run_tick(
    runtime: Runtime,
    *,
    from_beat: bool = False,
    alarm: int | None = None,
    is_repeat: bool = False,
    on_late_reruns: Callable[[list[Wakeups]], object] | None = None,
) -> Tick:
    """Wake fleets and start jobs. `alarm` is the instant that an alarm's tick was sent for.

    `is_repeat` says that this tick has just failed, perhaps with wake-ups planned and not sent.
    For a step after ticks come back from an outage, `on_late_reruns` gets the fleets with reruns.
    """
    store = runtime.store
    if not runtime.host.is_worker():
        create_missing_jobs(runtime, runtime.jobs)
    elif alarm is None:
        announce_definitions(runtime)
    begun = by_name(store.run("control/begin_tick", alarm=alarm))
    now, names = begun["now"], sorted(begun["fleets"])
    step, into_step = divmod(now, store.tick)
    rounds, jobs = dispatch_jobs(runtime), list[str]()
    try:
        # Fleets go before jobs, but a run whose process has died is late already. After an outage
        # many ticks run at once, and another may have taken such a run back and not yet sent it.
        if begun["has_lost_runs"] or begun.get("is_resuming"):
            jobs += next(rounds)
    finally:
        woken = wake_fleets(runtime, names, is_repeat=is_repeat)
    tick = Tick(step, [*jobs, *chain.from_iterable(rounds)], slots_by_fleet(woken))
    if on_late_reruns and begun.get("is_resuming"):
        on_late_reruns([wakeups for wakeups in woken if wakeups.has_reruns])

    if alarm is not None and alarm > now:
        # The alarm came early, as the worker's clock is ahead of Redis's.
        runtime.send_alarm(book_alarm(store, at=alarm, exactly=True))
    elif from_beat and into_step > min(store.tick // 4, _IN_PHASE_MS):
        # Beat is out of phase with Redis's clock. Without this, work that is due as a step
        # begins would wait for beat, which may take almost the whole step.
        runtime.send_alarm(book_alarm(store, at=(step + 1) * store.tick, exactly=True))
    return tick
