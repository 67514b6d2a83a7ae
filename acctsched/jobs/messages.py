"""Publishes the runs that a script has made room for, and ends those that cannot be sent."""

import functools
from typing import Any, NamedTuple

from acctsched.core.secrets import describe_error
from acctsched.jobs.definition import CORRUPT, Policy, load_arguments, load_policy
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import logger
from acctsched.storage.connection import Connection

# A script's `sends` are rows with the fields of ReadyRun.
Sends = list[list[Any]]


class ReadyRun(NamedTuple):
    """A message to publish. A batch's message is routed as its lane's first run, which this has."""

    due: int
    run_id: str
    ticket: int
    lane: str
    is_batch: bool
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


def publish(runtime: Runtime, sends: Sends) -> bool:
    """Publish the messages. Return False if the broker failed: a tick then sends them again."""
    while sends:
        messages: list[RunMessage] = []
        failed: dict[RunRef, str] = {}
        # Run ids begin with the job's sequence number, so ties go in order of first scheduling.
        for run in sorted(map(ReadyRun._make, sends), key=lambda run: (run.due, run.run_id)):
            ref = RunRef(run.run_id, run.ticket, run.lane)
            try:
                policy, arguments = load_policy(run.policy), load_arguments(run.arguments)
                messages.append(RunMessage(ref, run.retries, policy, *arguments, run.is_batch))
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
        if only_sent := [m.ref for m in messages if not m.policy.track and m.ref not in failed]:
            sends += end_runs(runtime.store, only_sent)
    return True


def publish_in_background(runtime: Runtime, sends: Sends) -> None:
    if sends:
        runtime.host.send_in_background(functools.partial(publish, runtime, sends))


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
