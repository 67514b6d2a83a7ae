"""What the engine needs from its surroundings: a store, declared code, and a way to send."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from acctsched.core.secrets import describe_error
from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.jobs.definition import Job, Policy
from acctsched.jobs.runs import Ticket
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.outbox import logger as logger
from acctsched.storage.connection import Connection

Handler = Callable[[Any], object]


class FleetCode(NamedTuple):
    definition: FleetDefinition
    handler: Handler


@dataclass
class Hooks:
    startup: list[Callable[[], object]] = field(default_factory=list)
    shutdown: list[Callable[[], object]] = field(default_factory=list)


class Message(NamedTuple):
    """A run of a job, ready to publish."""

    ticket: Ticket
    retries: int
    policy: Policy
    args: list[Any]
    kwargs: dict[str, Any]


class Host(Protocol):
    """Celery, or a simulation of it."""

    def send_wakeups(self, fleets: list[Wakeups]) -> None:
        """Logs what it cannot send."""

    def send_alarm(self, alarm: Alarm) -> None: ...

    def send_runs(self, messages: list[Message]) -> dict[Ticket, str]:
        """Returns why any were refused. Raises if the broker fails."""

    def send_in_background(self, send: Callable[[], object]) -> None:
        """Call `send` so that a frozen broker cannot cost the caller its lease."""

    def run_messages(self, runtime: "Runtime") -> None:
        """Run what has been sent, where no worker will."""

    def queue_of(self, policy: Policy) -> str: ...

    def refresh_queue(self) -> str:
        """For a fleet that names none."""

    def task_queues(self) -> dict[str, str]:
        """Each task that this process has, with the queue that its own code names, or ""."""

    def is_stopping(self) -> bool:
        """Whether the worker, or this process of it, is to start no more work."""

    def tidy(self, *, after_failure: bool) -> None:
        """Let a framework look after this thread's database connections, between calls."""

    async def tidy_async(self, *, after_failure: bool) -> None: ...

    def protect_calls(self, any_in_flight: Callable[[], bool]) -> None:
        """Keep the process's later tasks from harming calls that outlive the current one."""

    def is_running_app_task(self) -> bool:
        """Whether this process is in a task that is not a tick or a refresh."""

    def is_worker(self) -> bool:
        """Whether this process runs handlers."""

    def replaces_process(self) -> bool:
        """Whether this process may be ended to stop a call, as another will take its place."""

    def has_too_many_retiring(self) -> bool:
        """Whether no call may start that could keep one more process from exiting."""

    def stop_taking_tasks(self) -> None:
        """Ask the pool to replace this process."""

    def exit_if_idle(self) -> None:
        """Begin this process's orderly exit, unless it has accepted a task."""

    def crash_log(self) -> int:
        """A file descriptor that never blocks, for the stacks of a process that has frozen."""


@dataclass(frozen=True)
class Runtime:
    store: Connection
    host: Host
    fleets: Mapping[str, FleetCode]
    jobs: Mapping[str, Job]
    hooks: Hooks
    # What lasts as long as the process, by its class.
    process_state: dict[type, Any] = field(default_factory=dict)

    @property
    def turn_seconds(self) -> float:
        """How long a task keeps its process before ticks and other fleets get theirs."""
        return min(self.store.tick / 6000, 10)

    def close(self) -> None:
        """When the process is about to exit."""
        for each in list(self.process_state.values()):
            each.close()

    def wake(self, *fleets: Wakeups) -> None:
        for wakeups in fleets:
            self.set_alarm(wakeups.alarm)
        if sending := [wakeups for wakeups in fleets if wakeups.slots]:
            self.host.send_wakeups(sending)

    def wake_in_background(self, wakeups: Wakeups) -> None:
        if wakeups.slots or wakeups.alarm:
            self.host.send_in_background(functools.partial(self.wake, wakeups))

    def set_alarm(self, alarm: Alarm | None) -> None:
        if alarm:
            with may_fail_to_send():
                self.host.send_alarm(alarm)


@contextlib.contextmanager
def may_fail_to_send() -> Iterator[None]:
    """The work stays due in Redis, so a failed send only costs time."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not wake a worker; the next tick will. %s", describe_error(error))
