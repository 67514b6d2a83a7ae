"""A tick's work on jobs: opens the runs that are due, and publishes those there is room for."""

import itertools
import json
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from acctsched.core.secrets import describe_error, safe_traceback
from acctsched.jobs.definition import (
    CALL_PREFIX,
    CORRUPT,
    MAX_OPEN_RUNS,
    Policy,
    load_policy,
    load_timing,
)
from acctsched.jobs.lanes import UNTRACKED, lane_of
from acctsched.jobs.messages import publish
from acctsched.jobs.table import StoredJob, new_nonce
from acctsched.jobs.timing import Timing, take_turns
from acctsched.runtime.alarms import Alarm, book_alarm
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import logger
from acctsched.storage.connection import by_name

# While more jobs are due, a tick looks only this often for runs to publish.
_ROUNDS_PER_SEND = 5
# If none of this many plans applies, another tick has taken the jobs: edits would not change all.
_MANY_PLANS = 100


class DueJob(NamedTuple):
    """What lua/collect_due.lua returns of a job."""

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
    turns: list[int]
    skipped: int
    next_turn: int | Literal["end", "on_resume", "failed"]
    lane: str = UNTRACKED
    overlaps: bool = False
    #: The milliseconds within which each run must start.
    lifetime: int | Literal[False] = False
    error: str = ""
    #: A turn that is skipped as an overlap, and is to run if the open run is given up.
    skipped_turn: int | Literal[False] = False


def dispatch_jobs(runtime: Runtime) -> Iterator[list[str]]:
    """Start the due jobs, and yield their names by round. An alarm goes on after the time slice."""
    store, planner = runtime.store, _Planner(runtime)
    ends, may_send_extra = time.monotonic() + runtime.time_slice, True
    for rounds in itertools.count(1):
        due = by_name(store.run("jobs/collect_due"))
        plans, is_last = planner.plan_all(due), time.monotonic() > ends
        is_piling_up = bool(due["more"]) and not is_last
        may_send = not is_piling_up or rounds % _ROUNDS_PER_SEND == 0
        sending = {"may_send": may_send, "may_send_extra": may_send_extra}
        reply = _apply(runtime, plans, is_piling_up=is_piling_up, **sending)
        has_progressed = publish(runtime, reply["sends"])
        yield [name for name in json.loads(reply["started"]) if not name.startswith(CALL_PREFIX)]
        has_more = due["more"] or plans or reply["more"] or (reply["sends"] and has_progressed)
        # Another tick has taken these jobs and goes on, so two would only do its work twice.
        is_overtaken = is_piling_up and len(plans) >= _MANY_PLANS and not reply["applied"]
        # A broker that is down may take long to fail, and would fail the alarm too.
        has_waited_in_vain = not has_progressed and time.monotonic() > ends
        if not has_more or is_overtaken or has_waited_in_vain:
            break
        if is_last:
            runtime.send_alarm(book_alarm(store, at=due["now"]))
            break
        # Extra messages make up for lost ones, so one whole pass over the lanes sends enough.
        may_send_extra = may_send_extra and (reply["more"] or not may_send)


def skip_paused_turns(runtime: Runtime, name: str) -> None:
    """Skip the turns of a paused job that no tick has got to, or they would run once it resumes."""
    due = by_name(runtime.store.run("jobs/collect_due", name=name))
    if plans := [plan for plan in _Planner(runtime).plan_all(due) if not plan.turns]:
        _apply(runtime, plans)


def start_manual_run(runtime: Runtime, job: StoredJob) -> bool:
    """Open a run outside the schedule. Return False if the job has changed since it was read."""
    policy = load_policy(job.policy)
    reply = runtime.store.run(
        "jobs/run_now",
        nonce=new_nonce(),
        name=job.name,
        version=job.version,
        lane=lane_of(policy, runtime.host.route_of(policy)),
        overlaps=policy.overlap == "allow",
    )
    if reply:
        publish(runtime, by_name(reply)["sends"])
    return bool(reply)


def _apply(runtime: Runtime, plans: list[Plan], **sending: bool) -> dict[str, Any]:
    reply = by_name(runtime.store.run("jobs/dispatch", nonce=new_nonce(), plans=plans, **sending))
    runtime.send_alarm(Alarm.load(reply["alarm"]))
    return reply


class _Planner:
    """Makes the plans of one tick, and routes each policy only once."""

    def __init__(self, runtime: Runtime) -> None:
        self._host, self._tick = runtime.host, runtime.store.tick
        # This has the `lane`, `overlaps` and `lifetime` of a Plan, by the text of its policy.
        self._sending: dict[str, tuple[str, bool, int | Literal[False]]] = {}

    def plan_all(self, due: dict[str, Any]) -> list[Plan]:
        return [self._plan(DueJob._make(row), due["now"]) for row in json.loads(due["jobs"])]

    def _plan(self, job: DueJob, now: int) -> Plan:
        try:
            timing, policy = load_timing(job.timing), load_policy(job.policy)
        except Exception:
            return Plan(job.name, job.version, job.score, [], 0, "failed", error=CORRUPT)
        try:
            return self._plan_turns(job, timing, policy, now)
        except Exception as error:
            logger.error("Job %r could not be planned.\n%s", job.name, safe_traceback(error))
            reason = f"It could not be planned. {describe_error(error)}"
            return Plan(job.name, job.version, job.score, [], 0, "failed", error=reason)

    def _plan_turns(self, job: DueJob, timing: Timing, policy: Policy, now: int) -> Plan:
        due, skipped = round(float(job.score) * self._tick), 0
        turns: list[int] = []
        if due > now:  # The clock has been put back.
            next_due = timing.after(now, due)
        elif job.paused and not timing.repeats:
            return Plan(job.name, job.version, job.score, [], 0, "on_resume")
        else:
            grace = (policy.grace or self._tick) if policy.missed == "skip" else None
            most = _most_runs(job, policy)
            turns, skipped, next_due = take_turns(
                timing, due=due, now=now, grace=grace, most=most, runs_so_far=job.runs
            )
        if job.policy not in self._sending:
            route = self._host.route_of(policy)
            lifetime = policy.track and route.expires is not None and round(route.expires * 1000)
            self._sending[job.policy] = lane_of(policy, route), policy.overlap == "allow", lifetime
        next_turn: int | Literal["end"] = "end" if next_due is None else next_due
        sending = self._sending[job.policy]
        plan = Plan(job.name, job.version, job.score, turns, skipped, next_turn, *sending)
        # A turn that may expire, or that would count towards `max_runs`, stays skipped.
        may_wait = policy.missed != "skip" and not (plan.lifetime or timing.max_runs)
        if skipped and job.open_runs and may_wait and not (job.paused or plan.overlaps):
            return plan._replace(skipped_turn=timing.turns_between(due, now, 1)[1][0])
        return plan


def _most_runs(job: DueJob, policy: Policy) -> int:
    """Return how many of the job's due turns may run. The others are skipped."""
    if job.paused or (job.open_runs and policy.overlap != "allow"):
        return 0
    wanted = policy.max_missed if policy.missed == "all" else 1
    return max(0, min(wanted, MAX_OPEN_RUNS - job.open_runs))
