"""A tick's work on jobs: opens the runs that are due, and publishes those there is room for."""

import functools
import time
from typing import Literal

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
from acctsched.jobs.runs import (
    UNTRACKED,
    DueJob,
    Plan,
    Send,
    Ticket,
    collect_due,
    dispatch,
    end_runs,
    open_manual_run,
)
from acctsched.jobs.table import StoredJob
from acctsched.jobs.timing import Timing, take_turns
from acctsched.runtime.alarms import set_alarm
from acctsched.runtime.host import Message, Runtime, logger


def dispatch_jobs(runtime: Runtime) -> list[str]:
    """Returns the names that it started. What its turn has no time for is left to an alarm."""
    store = runtime.store
    names: list[str] = []
    ends, may_probe = time.monotonic() + runtime.turn_seconds, True
    while True:
        now, more, due = collect_due(store)
        plans = [_plan(runtime, job, now) for job in due]
        started, sends, alarm = dispatch(store, plans, may_probe=may_probe)
        names += (name for name in started if not name.startswith(CALL_PREFIX))
        runtime.set_alarm(alarm)
        if not publish(runtime, sends) or not (more or due or sends):
            return names
        if time.monotonic() > ends:
            runtime.set_alarm(set_alarm(store, at=now))
            return names
        may_probe = False


def publish(runtime: Runtime, sends: list[Send]) -> bool:
    """False if the broker failed. Those runs are sent again, like any that nobody claims."""
    while sends:
        messages: list[Message] = []
        failed: dict[Ticket, str] = {}
        for send in sends:
            try:
                arguments = load_arguments(send.arguments)
                messages.append(
                    Message(send.ticket, send.retries, load_policy(send.policy), *arguments)
                )
            except Exception:
                failed[send.ticket] = CORRUPT
        try:
            failed |= runtime.host.send_runs(messages)
        except Exception as error:
            logger.warning(
                "Could not publish jobs; they will be sent again. %s", describe_error(error)
            )
            return False
        sends = []
        for ticket, reason in failed.items():
            sends += end_runs(runtime.store, [ticket], error=reason)
        only_sent = [m.ticket for m in messages if not m.policy.track and m.ticket not in failed]
        if only_sent:
            sends += end_runs(runtime.store, only_sent, error=None)
    return True


def publish_in_background(runtime: Runtime, sends: list[Send]) -> None:
    if sends:
        runtime.host.send_in_background(functools.partial(publish, runtime, sends))


def start_by_hand(runtime: Runtime, job: StoredJob) -> bool:
    """False if the job has changed since it was read."""
    policy = load_policy(job.policy)
    sends = open_manual_run(
        runtime.store,
        name=job.name,
        version=job.version,
        queue=queue_for(runtime, policy),
        overlaps=policy.overlap == "allow",
    )
    publish(runtime, sends or [])
    return sends is not None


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
    if due > now:  # the clock has fallen back
        next_due = timing.after(now, due)
    elif job.paused and not (timing.every or timing.cron):
        return Plan(job.name, job.version, job.score, 0, 0, "hold")
    else:
        blocked = job.paused or (job.open_runs and not overlaps)
        most = 0 if blocked else min(policy.max_missed, max(0, MAX_OPEN_RUNS - job.open_runs))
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
