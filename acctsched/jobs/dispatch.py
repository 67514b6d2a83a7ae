"""A tick's work on jobs: opens the runs that are due, and publishes those there is room for."""

import functools
import time
from typing import Any, Literal, NamedTuple

from acctsched.core.secrets import describe_error, safe_traceback
from acctsched.jobs.definition import (
    CALL_PREFIX,
    CORRUPT,
    MAX_OPEN_RUNS,
    Policy,
    load_arguments,
    load_policy,
    load_timing,
)
from acctsched.jobs.table import StoredJob, new_nonce
from acctsched.jobs.timing import Timing, take_turns
from acctsched.runtime.alarms import Alarm, book_alarm
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import logger
from acctsched.storage.connection import Connection, by_name

# Runs with track=False have this in place of a queue, as nothing reports their arrival.
UNTRACKED = ""

# A run that a script has chosen to publish: a row from lua/lib/sending.lua, which `publish` reads.
ReadyRun = list[Any]


class DueJob(NamedTuple):
    name: str
    version: str
    score: str
    timing: str
    policy: str
    runs: int
    paused: bool
    open_runs: int


class Plan(NamedTuple):
    """What lua/dispatch.lua is to do for one due job."""

    name: str
    version: str
    score: str
    runs: int
    skipped: int
    next_turn: int | Literal["end", "on_resume", "failed"]
    queue: str = UNTRACKED
    overlaps: int = 0
    error: str = ""


class RunRef(NamedTuple):
    """What a run's message carries in a header, and a worker claims the run with."""

    run_id: str
    ticket: int
    queue: str

    def dump(self) -> str:
        return f"{self.run_id} {self.ticket} {self.queue}"

    @classmethod
    def load(cls, text: str) -> "RunRef":
        run_id, ticket, queue = text.split(" ", 2)
        return cls(run_id, int(ticket), queue)


class RunMessage(NamedTuple):
    """A run that is ready to publish, with its policy and arguments decoded."""

    ref: RunRef
    retries: int
    policy: Policy
    args: list[Any]
    kwargs: dict[str, Any]


def dispatch_jobs(runtime: Runtime) -> list[str]:
    """Return the names of the jobs started. Work beyond the time slice is left to an alarm."""
    store = runtime.store
    names: list[str] = []
    ends, may_send_extra = time.monotonic() + runtime.time_slice, True
    while True:
        due = by_name(store.run("jobs/collect_due"))
        plans = [_plan(runtime, DueJob._make(row), due["now"]) for row in due["jobs"]]
        reply = by_name(
            store.run(
                "jobs/dispatch", nonce=new_nonce(), plans=plans, may_send_extra=may_send_extra
            )
        )
        names += (name for name in reply["started"] if not name.startswith(CALL_PREFIX))
        runtime.send_alarm(Alarm.load(reply["alarm"]))
        sends = reply["sends"]
        if not publish(runtime, sends) or not (due["more"] or plans or sends):
            return names
        if time.monotonic() > ends:
            runtime.send_alarm(book_alarm(store, at=due["now"]))
            return names
        may_send_extra = False


def publish(runtime: Runtime, sends: list[ReadyRun]) -> bool:
    """Return False if the broker failed. Those runs are sent again, like any unclaimed run."""
    while sends:
        messages: list[RunMessage] = []
        failed: dict[RunRef, str] = {}
        for run_id, ticket, queue, retries, policy, arguments in sends:
            ref = RunRef(run_id, ticket, queue)
            try:
                args, kwargs = load_arguments(arguments)
                messages.append(RunMessage(ref, retries, load_policy(policy), args, kwargs))
            except Exception:
                failed[ref] = CORRUPT
        try:
            failed |= runtime.host.send_runs(messages)
        except Exception as error:
            logger.warning(
                "Could not publish jobs; they will be sent again. %s", describe_error(error)
            )
            return False
        sends = []
        for ref, reason in failed.items():
            sends += end_runs(runtime.store, [ref], error=reason)
        only_sent = [m.ref for m in messages if not m.policy.track and m.ref not in failed]
        if only_sent:
            sends += end_runs(runtime.store, only_sent, error=None)
    return True


def publish_in_background(runtime: Runtime, sends: list[ReadyRun]) -> None:
    if sends:
        runtime.host.send_in_background(functools.partial(publish, runtime, sends))


def start_manual_run(runtime: Runtime, job: StoredJob) -> bool:
    """Open a run outside the schedule. Return False if the job has changed since it was read."""
    policy = load_policy(job.policy)
    reply = runtime.store.run(
        "jobs/run_now",
        nonce=new_nonce(),
        name=job.name,
        version=job.version,
        queue=queue_for(runtime, policy),
        overlaps=policy.overlap == "allow",
    )
    if reply:
        publish(runtime, by_name(reply)["sends"])
    return bool(reply)


def end_runs(
    store: Connection, refs: list[RunRef], *, error: str | None, unknown_task: str | None = None
) -> list[ReadyRun]:
    """End runs that no process will report on. Return the runs that now have room."""
    return list(store.run("jobs/end_runs", runs=refs, error=error, task=unknown_task))


def queue_for(runtime: Runtime, policy: Policy) -> str:
    return runtime.host.queue_of(policy) if policy.track else UNTRACKED


def _plan(runtime: Runtime, job: DueJob, now: int) -> Plan:
    failed = Plan(job.name, job.version, job.score, 0, 0, "failed")
    try:
        timing, policy = load_timing(job.timing), load_policy(job.policy)
    except Exception:
        return failed._replace(error=CORRUPT)
    try:
        return _plan_turns(runtime, job, timing, policy, now)
    except Exception as error:
        logger.error("Job %r could not be planned.\n%s", job.name, safe_traceback(error))
        return failed._replace(error=f"It could not be planned. {describe_error(error)}")


def _plan_turns(runtime: Runtime, job: DueJob, timing: Timing, policy: Policy, now: int) -> Plan:
    tick = runtime.store.tick
    due, overlaps = round(float(job.score) * tick), policy.overlap == "allow"
    runs, skipped = 0, 0
    if due > now:  # The clock has been put back.
        next_due = timing.after(now, due)
    elif job.paused and not (timing.every or timing.cron):
        return Plan(job.name, job.version, job.score, 0, 0, "on_resume")
    else:
        skips_turns = job.paused or (job.open_runs and not overlaps)
        most = 0 if skips_turns else min(policy.max_missed, max(0, MAX_OPEN_RUNS - job.open_runs))
        runs, skipped, next_due = take_turns(
            timing,
            due=due,
            now=now,
            tick=tick,
            missed=policy.missed,
            most=most,
            runs_so_far=job.runs,
        )
    next_turn: int | Literal["end"] = "end" if next_due is None else next_due
    queue = queue_for(runtime, policy)
    return Plan(job.name, job.version, job.score, runs, skipped, next_turn, queue, int(overlaps))
