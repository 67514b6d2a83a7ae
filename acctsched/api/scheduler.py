"""The scheduler: acctsched mounted on a Celery app."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from celery import Celery, signals

from acctsched.api.fleet import Fleet
from acctsched.api.status import Status
from acctsched.engine.runtime import FleetCode, Handler, Host, Runtime
from acctsched.engine.tick import Tick, run_tick
from acctsched.errors import InvalidInput, NotFound, unknown_name
from acctsched.glue.beat import add_beat_entry
from acctsched.glue.host import CeleryHost
from acctsched.glue.settings import Settings, read_tick
from acctsched.glue.tasks import add_tasks
from acctsched.glue.worker import Presence
from acctsched.rules.definition import FleetDefinition
from acctsched.rules.durations import Duration, duration_ms, to_datetime
from acctsched.rules.ids import IdType
from acctsched.rules.slots import Placement
from acctsched.store.clock import read_clock
from acctsched.store.connection import Connection, connect
from acctsched.store.fleets import fleet_names

_MOUNT = "_acctsched"


class Scheduler:
    """Adds acctsched's tasks and one beat entry to `app`, and changes nothing else."""

    def __init__(self, app: Celery, *, owns_app: bool = False) -> None:
        if hasattr(app, _MOUNT):
            raise InvalidInput("This Celery app has a Scheduler already. Import that one.")
        setattr(app, _MOUNT, self)
        self.app = app
        self.declared_fleets: dict[str, Fleet] = {}
        self._fleet_code: dict[str, FleetCode] = {}
        self._current_runtime: Runtime | None = None
        self._presence = Presence(app, self._new_runtime, owns_app=owns_app)
        add_tasks(app, self._runtime)
        # As late as can be: an earlier entry is lost if the user then assigns beat_schedule.
        app.on_after_finalize.connect(self._add_beat_entry)
        signals.import_modules.connect(self._add_beat_entry, sender=app)
        if app.finalized:  # type: ignore[attr-defined]
            self._add_beat_entry()

    @staticmethod
    def of(app: Celery) -> "Scheduler":
        if (mounted := getattr(app, _MOUNT, None)) is None:
            raise NotFound("This Celery app has no scheduler. Add `scheduler = Scheduler(app)`.")
        return mounted  # type: ignore[no-any-return]

    @property
    def settings(self) -> Settings:
        return Settings.of(self.app)

    @property
    def step(self) -> int:
        """Whole ticks since the Unix epoch, by Redis's clock."""
        store = self._runtime().store
        return store.now() // store.tick

    def fleet(
        self,
        name: str,
        *,
        every: Duration,
        ids: IdType = int,
        placement: Placement = "modulo",
        timeout: Duration = "60s",
        retries: int = 2,
        catch_up: int = 2,
        queue: str | None = None,
    ) -> Callable[[Handler], Fleet]:
        """Declare a fleet: its handler is called for each account once `every`."""
        definition = FleetDefinition(
            name=name,
            every=every,
            ids=ids,
            placement=placement,
            timeout=timeout,
            retries=retries,
            catch_up=catch_up,
            queue=queue,
        )
        definition.slots(read_tick(self.app))
        return functools.partial(self._declare_fleet, definition)

    def get_fleet(self, name: str) -> Fleet:
        """A fleet that is declared here, or else stored in Redis."""
        if name in self.declared_fleets:
            return self.declared_fleets[name]
        fleets = {fleet.name: fleet for fleet in self.fleets()}
        if name not in fleets:
            advice = "Import the module that declares it (on the command line: -I MODULE)."
            raise unknown_name("fleet", name, fleets, advice)
        return fleets[name]

    def fleets(self) -> list[Fleet]:
        stored = {
            name: Fleet(name, self._runtime, None) for name in fleet_names(self._runtime().store)
        }
        return [fleet for _, fleet in sorted((stored | self.declared_fleets).items())]

    def queues(self) -> list[str]:
        """The queues that workers must consume, for ticks and the declared fleets."""
        settings = self.settings
        wanted = [code.definition.queue or settings.queue for code in self._fleet_code.values()]
        default = self.app.conf.task_default_queue
        return sorted({queue or default for queue in (settings.tick_queue, None, *wanted)})

    def status(self) -> Status:
        store = self._runtime().store
        now, last_tick = read_clock(store)
        return Status(
            now=to_datetime(now),
            step=now // store.tick,
            tick=timedelta(milliseconds=store.tick),
            last_tick=to_datetime(last_tick),
            fleets=[fleet.status() for fleet in self.fleets()],
        )

    def tick(self) -> Tick:
        """Start whatever is due now, as beat's task does. It never moves the clock."""
        return run_tick(self._runtime())

    def _declare_fleet(self, definition: FleetDefinition, handler: Handler) -> Fleet:
        name = definition.name
        if name in self.declared_fleets:
            raise InvalidInput(f"A fleet named {name!r} is declared already. Use another name.")
        if isinstance(handler, Fleet) and handler.name in self._fleet_code:
            handler = self._fleet_code[handler.name].handler
        if not callable(handler) or inspect.iscoroutinefunction(handler):
            raise InvalidInput(f"The handler of fleet {name!r} must be a plain function.")
        code = self._fleet_code[name] = FleetCode(definition, handler)
        fleet = self.declared_fleets[name] = Fleet(name, self._runtime, code)
        return fleet

    def _add_beat_entry(self, **_: Any) -> None:
        add_beat_entry(self.app)

    def _runtime(self) -> Runtime:
        # Made on first use: declaring opens no connection, and settings may still change.
        self._current_runtime = self._current_runtime or self._new_runtime()
        return self._current_runtime

    def _new_runtime(self) -> Runtime:
        settings = self.settings
        store = Connection(
            connect(settings.redis_url),
            key_prefix=settings.key_prefix,
            tick=duration_ms(settings.tick),
            lease=duration_ms(settings.lease),
        )
        return Runtime(store, CeleryHost(self.app, settings), self._fleet_code)

    @contextlib.contextmanager
    def _running_on(self, store: Connection, host: Host) -> Iterator[Runtime]:
        """For simulations."""
        real = self._current_runtime
        self._current_runtime = Runtime(store, host, self._fleet_code)
        try:
            yield self._current_runtime
        finally:
            self._current_runtime = real
