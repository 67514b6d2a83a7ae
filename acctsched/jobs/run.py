"""One run of a job, around its task's body: claimed once, kept under a lease, and timed."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

from acctsched.core.durations import format_ms
from acctsched.fleets.records import retry_step
from acctsched.jobs.definition import load_policy, timeout_of
from acctsched.jobs.dispatch import publish_in_background
from acctsched.jobs.runs import Ending, Started, Ticket, finish_run, renew_run, start_run
from acctsched.runtime.heartbeat import on_each_pulse
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import Lease
from acctsched.runtime.outbox import log_without_waiting
from acctsched.runtime.retirement import retire_process
from acctsched.runtime.timeouts import GRACE_SECONDS, Interrupter
from acctsched.runtime.watchdog import watchdog


class JobRun:
    def __init__(
        self,
        runtime: Runtime,
        token: str,
        holder: str,
        started: Started,
        lease: Lease,
        limit: float | None,
    ) -> None:
        self._runtime, self._token, self._holder = runtime, token, holder
        self._started, self._lease = started, lease
        self._policy = load_policy(started.policy)
        self._timeout = timeout_of(self._policy, limit)
        self._began = time.monotonic()
        self._replaceable = runtime.host.replaces_process()
        self._reporting = threading.Lock()
        self._reported: Ending | None = None
        #: Set once its time has run out, whatever the body does after that.
        self.timed_out: str | None = None

    @classmethod
    def start(
        cls,
        runtime: Runtime,
        ticket: Ticket,
        *,
        task_id: str,
        retries: int,
        time_limit: float | None,
    ) -> "JobRun | None":
        """None if the message is a duplicate, or its job was cancelled, replaced or paused."""
        holder, asked_at = secrets.token_hex(6), time.monotonic()
        started, sends = start_run(
            runtime.store, ticket, holder=holder, task_id=task_id, retries=retries
        )
        publish_in_background(runtime, sends)
        lease = Lease(runtime.store.lease, asked_at)
        if started is None or time.monotonic() > lease.deadline:
            return None
        return cls(runtime, ticket.token, holder, started, lease, time_limit)

    def call(self, body: Callable[[], Any]) -> Any:
        on_each_pulse(self._watch)
        interrupter = Interrupter(self._time_left, _call.__code__, self._time_out)
        store, host = self._runtime.store, self._runtime.host
        try:
            with (
                watchdog.guarding(store.lease, host.crash_log())
                if self._replaceable
                else contextlib.nullcontext(),
                interrupter.armed(),
            ):
                return _call(body)
        finally:
            if interrupter.has_raised and self._replaceable:
                reason = f"Job {self._started.name!r} was interrupted by its timeout."
                retire_process(self._runtime, reason)

    def end(self, error: str | None) -> None:
        error = self.timed_out or error
        self._report("error" if error else "done", error)

    def expect_again(self, *, seconds: float, retries: int) -> None:
        """Celery will deliver it again, so the run stays open."""
        self._report("again", at=self._now() + int(seconds * 1000), retries=retries)

    def give_up(self) -> None:
        """The process is told to exit, so another must run it."""
        if self.timed_out:
            self.end(None)
        else:
            self._report("interrupted")

    def _now(self) -> int:
        return self._runtime.store.later(self._started.at, time.monotonic() - self._began)

    def _time_left(self) -> float:
        return self._began + self._timeout / 1000 - time.monotonic()

    def _time_out(self) -> None:
        self.timed_out = f"Timed out after {format_ms(self._timeout)}."

    def _watch(self) -> bool:
        if self._time_left() < -GRACE_SECONDS and not self._reported:
            self._time_out()
            self._report("stuck", self.timed_out)
            reason = f"Job {self._started.name!r} has not ended after its timeout."
            if self._replaceable:
                retire_process(self._runtime, reason, lambda: self._reported == "stuck")
            else:
                log_without_waiting(logging.ERROR, "%s This pool cannot stop it.", reason)
        with self._reporting:
            if self._reported in (None, "stuck"):
                store = self._runtime.store
                self._lease.renew_if_due(
                    lambda: renew_run(store, token=self._token, holder=self._holder)
                )
            return self._reported in (None, "stuck")

    def _retry_at(self) -> int | None:
        tick, turn = self._runtime.store.tick, self._started.next_turn
        regular_turn = None if turn is None else -(-turn // tick)
        retry = retry_step(
            self._started.failures + 1, self._policy.retries, self._now() // tick, regular_turn
        )
        return None if retry is None else retry * tick

    def _report(
        self,
        outcome: Ending,
        error: str | None = None,
        at: int | None = None,
        retries: int | None = None,
    ) -> None:
        with self._reporting:
            if self._reported not in (None, "stuck"):
                return
            self._reported = outcome
            reply = self._lease.use(
                lambda: finish_run(
                    self._runtime.store,
                    token=self._token,
                    holder=self._holder,
                    outcome=outcome,
                    error=error,
                    at=self._retry_at() if error else at,
                    retries=retries,
                )
            )
        if reply:
            publish_in_background(self._runtime, reply[0])


def _call(body: Callable[[], Any]) -> Any:
    return body()
