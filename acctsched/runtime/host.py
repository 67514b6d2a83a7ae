"""The Runtime gives fleets and jobs their store, the declared code, and a host that sends."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from acctsched.core.secrets import describe_error
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.log import Throttle
from acctsched.runtime.outbox import logger
from acctsched.runtime.tracing.spans import flush_traces
from acctsched.storage.connection import Connection

if TYPE_CHECKING:
    from acctsched.fleets.definition import FleetCode
    from acctsched.fleets.refresh.resources import ProcessResources
    from acctsched.fleets.refresh.wakeups import Wakeups
    from acctsched.fleets.refresh.wrappers import Wrapper
    from acctsched.jobs.definition import Job, Policy, TimeLimits
    from acctsched.jobs.lanes import Route
    from acctsched.jobs.messages import RunMessage, Unsent
    from acctsched.limits.requests import TakeRequests


@dataclass
class Hooks:
    """The functions that the app has given to `on_startup`, `on_shutdown` and `around_call`."""

    startup: list[Callable[[], object]] = field(default_factory=list)
    shutdown: list[Callable[[], object]] = field(default_factory=list)
    wrappers: list[Wrapper] = field(default_factory=list)


class CallsInFlight(Protocol):
    """A process's calls that may outlive their task, and may still end in time."""

    def has_live_calls(self) -> bool:
        """Whether a handler or a listener has such a call."""

    def has_live_refreshes(self) -> bool:
        """Whether a handler has such a call."""


class Host(Protocol):
    """What carries messages and runs processes: Celery, or the simulation.

    The methods with a default matter only where there are worker processes.
    """

    def send_wakeups(self, fleets: list[Wakeups]) -> None:
        """Send refresh tasks. A failure is logged, not raised."""

    def send_alarm(self, alarm: Alarm) -> None:
        """Send a tick that is to run at the alarm's time."""

    def send_runs(self, messages: list[RunMessage]) -> Unsent:
        """Send the runs' messages, and return those that may not have gone."""

    def send_in_background(self, send: Callable[[], object]) -> None:
        """Call `send` so that a frozen broker cannot cost the caller its lease."""

    def run_messages(self, runtime: Runtime) -> None:
        """Run what has been sent, if this host has no workers to do that."""

    def route_of(self, policy: Policy, announced: Mapping[str, str] | None = None) -> Route:
        """Return where a job's runs go. Giving the `announced` queues saves a read of Redis."""

    def time_limits_of(self, policy: Policy) -> TimeLimits:
        """Return the time limits that Celery would give a job's task."""

    def refresh_queue(self) -> str:
        """Return the queue of a fleet that names none."""

    def task_queues(self) -> dict[str, str]:
        """Return each task of this process, with the queue that its own code names or ""."""

    def is_stopping(self) -> bool:
        """Whether the worker, or this process of it, is to start no more work."""
        return False

    def is_shutting_down(self) -> bool:
        """Whether the whole worker is stopping, rather than this process being replaced."""
        return False

    def prepare_context(self) -> None:
        """Put a framework's connections in the current context, for the calls that copy it."""
        return

    def needs_tidying(self) -> bool:
        """Whether `tidy` has anything to do."""
        return False

    def tidy(self, *, after_failure: bool) -> None:
        """Let a framework look after this thread's database connections, between calls."""
        return

    async def tidy_async(self, *, after_failure: bool) -> None:
        """Like `tidy`, for the connections of async calls."""
        return

    def protect_calls(self, calls: CallsInFlight) -> None:
        """Keep the process's later tasks from harming calls that outlive the current one."""
        return

    def is_running_app_task(self) -> bool:
        """Whether this process is in a task that is not a tick or a refresh."""
        return False

    def is_worker(self) -> bool:
        """Whether this process runs handlers."""

    def replaces_process(self) -> bool:
        """Whether this process may be ended to stop a call, as another will take its place."""
        return False

    def may_extend_time_slice(self) -> bool:
        """Whether overdue work may keep this process past its time slice."""
        return True

    def has_too_many_retiring(self, *, for_listeners: bool = False) -> bool:
        """Whether so many processes are waiting to exit that no call may outlive its task."""
        return False

    def stop_taking_tasks(self) -> None:
        """Ask the pool to replace this process."""
        return

    def exit_if_idle(self) -> None:
        """Begin this process's orderly exit, unless it has accepted a task."""
        return

    def crash_log(self) -> int:
        """A file descriptor that never blocks, for the stacks of a process that has frozen."""
        return 2


@dataclass
class Runtime:
    """All that fleets and jobs need of the app and of this process."""

    store: Connection
    host: Host
    fleets: Mapping[str, FleetCode]
    jobs: Mapping[str, Job]
    hooks: Hooks
    #: None until this process has run a refresh task.
    resources: ProcessResources | None = None
    #: None until this process has used `take`.
    takes: TakeRequests | None = None
    #: It bounds this process's log lines and error reports over time.
    throttle: Throttle = field(init=False)

    def __post_init__(self) -> None:
        self.throttle = Throttle(self.store.clock)

    @property
    def time_slice(self) -> float:
        """The seconds that a task keeps its process before it makes way for other tasks."""
        return min(self.store.tick / 6000, 10)

    def close(self) -> None:
        """Finish the calls in flight and run the shutdown hooks, before the process exits."""
        if self.resources:
            self.resources.close()
        flush_traces()

    def send_alarm(self, alarm: Alarm | None) -> None:
        """Send an alarm, if there is one. A failure is logged, not raised."""
        if alarm:
            with may_fail_to_send():
                self.host.send_alarm(alarm)


@contextlib.contextmanager
def may_fail_to_send() -> Iterator[None]:
    """Log a failed send and go on. The work stays due in Redis, so it is only delayed."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not wake a worker; the next tick will. %s", describe_error(error))
