"""A job's run on a worker: it is claimed once, kept under a lease, timed and reported."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from acctsched.core.durations import format_ms
from acctsched.core.retries import retry_step
from acctsched.jobs.definition import load_policy, timeout_of
from acctsched.jobs.dispatch import ReadyRun, RunRef, publish_in_background
from acctsched.runtime.heartbeat import on_each_heartbeat
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import Lease, process_name
from acctsched.runtime.outbox import log_without_waiting
from acctsched.runtime.retirement import retire_process
from acctsched.runtime.timeouts import GRACE_SECONDS, Interrupter
from acctsched.runtime.watchdog import watchdog
from acctsched.storage.connection import Connection, by_name

Ending = Literal["done", "error", "stuck", "again", "interrupted"]


class Started(NamedTuple):
    """What lua/start_run.lua returns of a run that it has let this process claim."""

    at: int
    name: str
    policy: str
    failures: int
    next_turn: int | None


def start_run(
    store: Connection, ref: RunRef, *, holder: str, task_id: str, retries: int
) -> tuple[Started | None, list[ReadyRun]]:
    """Claim a run. A start also makes room in its queue, so more runs may be there to send."""
    claimant = {"holder": holder, "task_id": task_id, "retries": retries}
    reply = by_name(store.run("jobs/start_run", **ref._asdict(), **claimant))
    claim = reply.get("claim")
    return Started(**by_name(claim)) if claim else None, reply["sends"]


class JobRun:
    def __init__(
        self,
        runtime: Runtime,
        run_id: str,
        holder: str,
        started: Started,
        lease: Lease,
        limit: float | None,
    ) -> None:
        self._runtime, self._run_id, self._holder = runtime, run_id, holder
        self._started, self._lease = started, lease
        self._policy = load_policy(started.policy)
        self._timeout = timeout_of(self._policy, limit)
        self._began = time.monotonic()
        self._replaceable = runtime.host.replaces_process()
        self._reporting = threading.Lock()
        self._reported: Ending | None = None
        #: The error, once its time has run out. It stands whatever the body does after that.
        self.timed_out: str | None = None

    @classmethod
    def start(
        cls,
        runtime: Runtime,
        ref: RunRef,
        *,
        task_id: str,
        retries: int,
        time_limit: float | None,
    ) -> "JobRun | None":
        """Claim it. Return None for a duplicate, or a cancelled, replaced or paused job."""
        holder, asked_at = secrets.token_hex(6), time.monotonic()
        started, sends = start_run(
            runtime.store, ref, holder=holder, task_id=task_id, retries=retries
        )
        publish_in_background(runtime, sends)
        lease = Lease(runtime.store.lease, asked_at)
        if started is None or time.monotonic() > lease.deadline:
            return None
        return cls(runtime, ref.run_id, holder, started, lease, time_limit)

    def call(self, body: Callable[[], Any]) -> Any:
        on_each_heartbeat(self._watch)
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
        """Keep the run open, as Celery will deliver it again."""
        self._report("again", at=self._now() + int(seconds * 1000), retries=retries)

    def give_up(self) -> None:
        """Hand the run back, because this process has been told to exit."""
        if self.timed_out:
            self.end(None)
        else:
            self._report("interrupted")

    def _now(self) -> int:
        return self._runtime.store.clock.later(self._started.at, time.monotonic() - self._began)

    def _time_left(self) -> float:
        return self._began + self._timeout / 1000 - time.monotonic()

    def _time_out(self) -> None:
        self.timed_out = f"Timed out after {format_ms(self._timeout)}."

    def _watch(self) -> bool:
        """Run on each heartbeat: report the run if it is stuck, and renew its lease."""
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
                self._lease.renew_if_due(lambda: self._run_script("jobs/renew_run"))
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
                lambda: self._run_script(
                    "jobs/finish_run",
                    worker=process_name() if outcome == "stuck" else None,
                    outcome=outcome,
                    error=error,
                    at=self._retry_at() if error else at,
                    retries=retries,
                )
            )
        if reply:
            publish_in_background(self._runtime, by_name(reply)["sends"])

    def _run_script(self, script: str, **named: Any) -> Any:
        return self._runtime.store.run(script, run_id=self._run_id, holder=self._holder, **named)


def _call(body: Callable[[], Any]) -> Any:
    """Give the Interrupter a frame by which to tell that the body is running."""
    return body()
