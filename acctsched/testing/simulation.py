"""A scheduler on a manual clock."""

import contextlib
import dataclasses
import heapq
import secrets
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import redis

from acctsched.api.scheduler import Scheduler
from acctsched.celery_integration.internals import real_current_app
from acctsched.celery_integration.job_tasks import wrap_tasks
from acctsched.control.definitions import detect_data_loss, publish_definitions
from acctsched.control.tick import Tick, run_tick
from acctsched.core.durations import Duration, duration_ms, instant_ms, to_datetime
from acctsched.errors import AcctschedError
from acctsched.fleets.refresh.wakeups import wake_fleets
from acctsched.storage.clients import connect
from acctsched.storage.clock import Clock
from acctsched.storage.connection import Connection
from acctsched.storage.schema import META_FIELDS, root_key
from acctsched.testing.host import InlineHost
from acctsched.testing.idle import find_idle

_DAY, _MOMENT_SECONDS = 86_400_000, 0.004


class _ManualClock(Clock):
    """It is exact, and stands still while a process works or sleeps, unless that is in `take`."""

    stands_still = True

    def __init__(self, now: Callable[[], int], move: Callable[[int], None]) -> None:
        self._now, self._move = now, move

    def reading(self) -> dict[str, int]:
        return {"now": self._now(), "rounding": 0, "longest_wait": 0, "shortest_expiry": _DAY}

    def later(self, instant: int, seconds: float) -> int:
        return self._now()

    def estimate(self) -> int:
        return self._now()

    def monotonic(self) -> float:
        return self._now() / 1000

    def wait(self, seconds: float, receive: Callable[[float], bool]) -> None:
        # Calls that have just been granted get a moment to start, at the time of their grant.
        if seconds > 0 and not receive(_MOMENT_SECONDS):
            self._move(max(1, round(seconds * 1000)))


class Simulation:
    """A scheduler's workers, beat and clock, under a test's control. `simulate` makes one."""

    def __init__(self, scheduler: Scheduler, client: redis.Redis, start: int) -> None:
        settings = scheduler.settings
        self._now = start
        # A take that waits can move the clock into a step, which then has yet to get its tick.
        self._is_tick_owed = False
        self._host = InlineHost(lambda: self._now)
        self._deployed = contextlib.ExitStack()
        self._store = Connection(
            client,
            key_prefix=f"acctsched-simulation-{secrets.token_hex(6)}",
            tick=duration_ms(settings.tick),
            lease=duration_ms(settings.lease),
            clock=_ManualClock(lambda: self._now, self._move_clock),
        )

    @property
    def now(self) -> datetime:
        """The time on the manual clock."""
        return to_datetime(self._now)

    def tick(self) -> Tick:
        """Move to the next step, and run what is due. `.jobs` has all that started on the way."""
        started = self._host.started = []
        following = self._next_step()
        self._run_until(following - 1)
        self._now, self._is_tick_owed = max(self._now, following), False
        detect_data_loss(self._runtime)
        tick = run_tick(self._runtime)
        started += tick.jobs
        self._host.run_messages(self._runtime)
        self._run_until(self._now)
        return dataclasses.replace(tick, jobs=started)

    def advance(self, duration: Duration) -> None:
        """Let time pass with everything running. Steps with nothing to do take no tick."""
        end = self._now + duration_ms(duration)
        while self._next_step() <= end:
            self.tick()
            self._pass_idle_steps(last_step=end // self._store.tick)
        self._run_until(end)
        self._now = max(self._now, end)

    def skip(self, duration: Duration) -> None:
        """Let time pass with nothing running, as in an outage."""
        self._now, self._is_tick_owed = self._now + duration_ms(duration), False
        self._host.messages.clear()
        self._store.client.zremrangebyscore(
            root_key(self._store.key_prefix, "alarms"), "-inf", self._now
        )
        self._host.timers[:] = sorted(each for each in self._host.timers if each[0] > self._now)

    def deploy(self, scheduler: Scheduler) -> None:
        """Restart the workers with the code that `scheduler` declares, keeping what is stored."""
        self._runtime = self._deployed.enter_context(
            scheduler._mount.running_on(self._store, self._host)
        )
        app = scheduler.app

        def tasks() -> dict[str, Any]:
            wrap_tasks(app, scheduler._runtime)  # a test may define more at any time
            return app.tasks

        self._host.app, self._host.tasks = app, tasks
        self._deployed.callback(setattr, app.conf, "task_always_eager", app.conf.task_always_eager)
        app.conf.task_always_eager = True
        # The app is made current, as in a worker, so that a @shared_task belongs to it.
        self._deployed.callback(real_current_app().set_current)
        app.set_current()
        publish_definitions(self._runtime)

    def _move_clock(self, milliseconds: int) -> None:
        self._is_tick_owed |= self._now + milliseconds >= self._next_step()
        self._host.waited_until = self._now = self._now + milliseconds

    def _next_step(self) -> int:
        return (self._now // self._store.tick + (not self._is_tick_owed)) * self._store.tick

    def _pass_idle_steps(self, last_step: int) -> None:
        """Move the clock on, to just before the next step that needs a tick.

        The last step and any with a timer get one, as whatever runs or reads in a step relies on
        that step's announcements.
        """
        tick, timers = self._store.tick, self._host.timers
        needs_tick = min(last_step, timers[0][0] // tick) if timers else last_step
        steps = range(self._now // tick + 1, needs_tick)
        if not steps or self._host.messages or self._is_tick_owed:
            return
        idle = find_idle(self._runtime, steps)
        if instants := idle.instants_in_history(tick, last_step):
            for name in idle.fleets:
                self._take_readings(name, instants)
        if idle.steps:
            self._now = idle.steps[-1] * tick
            # Without this, the next tick would take the idle steps for an outage.
            meta = root_key(self._store.key_prefix, "meta")
            self._store.client.hset(meta, META_FIELDS["last_tick"], str(self._now))

    def _take_readings(self, name: str, instants: list[int]) -> None:
        self._now, *later = instants
        wake_fleets(self._runtime, [name])
        self._now = instants[-1]
        if later and not self._store.run("testing/repeat_reading", fleet=name, instants=later):
            for instant in later:
                self._now = instant
                wake_fleets(self._runtime, [name])

    def _run_until(self, end: int) -> None:
        timers = self._host.timers
        self._host.run_messages(self._runtime, end)
        while timers and timers[0][0] <= end and self._host.waited_until <= end:
            at, _, deliver = heapq.heappop(timers)
            self._now = max(self._now, at)
            deliver(self._runtime)
            self._host.run_messages(self._runtime, end)

    def _close(self) -> None:
        self._deployed.close()
        client = self._store.client
        with self._store.translate_errors():
            for key in client.scan_iter(f"{self._store.key_prefix}:*", count=1000):
                client.unlink(key)
        client.close()


@contextlib.contextmanager
def simulate(
    scheduler: Scheduler, start: datetime | None = None, redis_url: str | None = None
) -> Iterator[Simulation]:
    """Run `scheduler` on fakeredis, or on `redis_url` under a throwaway key prefix.

    The clock stands at step 0 or at `start`, which counts as already ticked.
    """
    now = 0 if start is None else instant_ms(start, "start")
    simulation = Simulation(scheduler, connect(redis_url) if redis_url else _in_memory(), now)
    try:
        simulation.deploy(scheduler)
        yield simulation
    finally:
        simulation._close()


def _in_memory() -> redis.Redis:
    try:
        from acctsched.testing.in_memory import connect_in_memory
    except ImportError:
        raise AcctschedError(
            'simulate() needs fakeredis: pip install "fakeredis[lua]", or pass redis_url.'
        ) from None
    return connect_in_memory()
