"""Publishes the runs that a script has made room for, and settles those that do not arrive."""

import functools
import logging
import time
from typing import Any, NamedTuple, cast

from acctsched.core.secrets import describe_error
from acctsched.jobs.definition import CORRUPT, Policy, load_arguments, load_policy
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import Lease
from acctsched.runtime.outbox import hand_back_outbox
from acctsched.storage.connection import Connection

# A script's `sends` are rows with the fields of ReadyRun.
Sends = list[list[Any]]

# The caller waits this long for a hand-back, as its process may be about to exit.
_HAND_BACK_SECONDS = 0.2


class ReadyRun(NamedTuple):
    """A message to publish. A batch's message is routed as its lane's first run, which this has."""

    due: int
    run_id: str
    ticket: int
    lane: str
    is_batch: bool
    is_rerun: bool
    retries: int
    policy: str
    arguments: str


class RunRef(NamedTuple):
    """What a message carries, and a worker claims runs with."""

    run_id: str
    ticket: int
    lane: str

    def dump(self) -> str:
        return f"{self.run_id} {self.ticket} {self.lane}"

    @classmethod
    def load(cls, text: str) -> "RunRef":
        run_id, ticket, lane = text.split(" ", 2)
        return cls(run_id, int(ticket), lane)


class RunMessage(NamedTuple):
    """A ReadyRun with its policy and arguments decoded."""

    ref: RunRef
    retries: int
    policy: Policy
    args: list[Any]
    kwargs: dict[str, Any]
    is_batch: bool = False
    #: Whether the run has lost a process.
    is_rerun: bool = False


# A run that is refused has the reason, and fails. One that has an exception is sent again.
Unsent = dict[RunRef, str | Exception]


def publish(runtime: Runtime, sends: Sends) -> bool:
    """Publish the messages. Return False if all of them met a fault: a tick sends those again."""
    has_progressed = not sends
    while sends:
        messages, unsent = _load_messages(sends)
        unsent |= runtime.host.send_runs(messages)
        if faulty := [each for each in messages if isinstance(unsent.get(each.ref), Exception)]:
            _log_fault(runtime, faulty[0].policy.task, cast(Exception, unsent[faulty[0].ref]))
            hand_back(runtime.store, [(each.ref, each.retries) for each in faulty])
        has_progressed |= len(faulty) < len(sends)
        sends = []
        for ref, why in unsent.items():
            if isinstance(why, str):
                sends += end_runs(runtime.store, [ref], error=why)
        if only_sent := [m.ref for m in messages if not m.policy.track and m.ref not in unsent]:
            sends += end_runs(runtime.store, only_sent)
    return has_progressed


def _log_fault(runtime: Runtime, task: str, error: Exception) -> None:
    line = "Could not publish jobs, the first of them of task %r; they will be sent again. %s"
    runtime.throttle.log(("publish", task), logging.WARNING, line, task, describe_error(error))


def _load_messages(sends: Sends) -> tuple[list[RunMessage], Unsent]:
    """Return the messages in the order to send them, and the runs that are corrupt."""
    messages: list[RunMessage] = []
    corrupt: Unsent = {}
    # Run ids begin with the job's sequence number, so ties go in order of first scheduling.
    for run in sorted(map(ReadyRun._make, sends), key=lambda run: (run.due, run.run_id)):
        ref = RunRef(run.run_id, run.ticket, run.lane)
        try:
            policy, arguments = load_policy(run.policy), load_arguments(run.arguments)
            flags = run.is_batch, run.is_rerun
            messages.append(RunMessage(ref, run.retries, policy, *arguments, *flags))
        except Exception:
            corrupt[ref] = CORRUPT
    return messages, corrupt


def publish_in_background(runtime: Runtime, sends: Sends) -> None:
    if sends:
        runtime.host.send_in_background(functools.partial(publish, runtime, sends))


def hand_back(
    store: Connection, messages: list[tuple[RunRef, int]], *, holder: str | None = None
) -> None:
    """Have the next step's tick send these messages' runs, which would otherwise wait for a lease.

    Each message comes with Celery's count of retries. `holder` has failed to claim with the one
    message. Waiting for Redis would use up a task's time limits, so an outbox does that.
    """
    rows = [(*ref, retries) for ref, retries in messages]
    script = functools.partial(store.run, "jobs/hand_back", messages=rows, holder=holder)
    # The tries end after a lease, as the runs are then sent again anyway.
    keep_trying = functools.partial(Lease(store.lease, time.monotonic()).use, script)
    hand_back_outbox.put(keep_trying, wait=_HAND_BACK_SECONDS)


def end_runs(
    store: Connection,
    refs: list[RunRef],
    *,
    error: str | None = None,
    expired: bool = False,
    unknown_task: str | None = None,
) -> Sends:
    """End runs of one lane that no process will report on. Return those that now have room."""
    return list(
        store.run("jobs/end_runs", runs=refs, error=error, expired=expired, task=unknown_task)
    )
