"""Runs of jobs: planning them, claiming one from its message, and recording how it ended."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from acctsched.control.workers import process_name
from acctsched.jobs.table import new_nonce
from acctsched.runtime.alarms import Alarm, to_alarm
from acctsched.storage.connection import Connection

# The queue of runs that are only sent.
UNTRACKED = ""
# Lifts the number of runs that may wait in a broker queue whatever its pace. For benchmarks.
LEAST_UNDER_WAY: int | None = None

Ending = Literal["done", "error", "stuck", "again", "interrupted"]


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
    name: str
    version: str
    score: str
    runs: int
    skipped: int
    next_turn: int | Literal["end", "hold", "failed"]
    queue: str = UNTRACKED
    overlaps: int = 0
    error: str = ""


class Ticket(NamedTuple):
    """What a run's message carries, to claim the run with."""

    token: str
    number: int
    queue: str

    def dump(self) -> str:
        return f"{self.token} {self.number} {self.queue}"

    @classmethod
    def load(cls, text: str) -> "Ticket":
        token, number, queue = text.split(" ", 2)
        return cls(token, int(number), queue)


class Send(NamedTuple):
    ticket: Ticket
    retries: int
    policy: str
    arguments: str


class Started(NamedTuple):
    at: int
    name: str
    policy: str
    failures: int
    next_turn: int | None


def collect_due(store: Connection) -> tuple[int, bool, list[DueJob]]:
    """Now, whether to come back for more, and the first jobs that are due."""
    now, more, found = store.run("jobs/collect_due")
    return now, bool(more), list(map(DueJob._make, found))


def dispatch(
    store: Connection, plans: list[Plan], *, may_probe: bool
) -> tuple[list[str], list[Send], Alarm | None]:
    started, sends, alarm = store.run(
        "jobs/dispatch",
        nonce=new_nonce(),
        plans=plans,
        may_probe=may_probe,
        least=LEAST_UNDER_WAY,
    )
    return started, _to_sends(sends), to_alarm(alarm)


def start_run(
    store: Connection, ticket: Ticket, *, holder: str, task_id: str, retries: int
) -> tuple[Started | None, list[Send]]:
    sends, *started = store.run(
        "jobs/start_run",
        token=ticket.token,
        ticket=ticket.number,
        queue=ticket.queue,
        holder=holder,
        task_id=task_id,
        retries=retries,
    )
    return Started._make(started) if started else None, _to_sends(sends)


def renew_run(store: Connection, *, token: str, holder: str) -> bool:
    return bool(store.run("jobs/renew_run", token=token, holder=holder))


def finish_run(
    store: Connection,
    *,
    token: str,
    holder: str,
    outcome: Ending,
    error: str | None,
    at: int | None,
    retries: int | None,
) -> tuple[list[Send]] | None:
    """None means that the lease is lost and the report rejected."""
    reply = store.run(
        "jobs/finish_run",
        token=token,
        holder=holder,
        outcome=outcome,
        error=error,
        at=at,
        worker=process_name() if outcome == "stuck" else None,
        retries=retries,
    )
    return (_to_sends(reply[0]),) if reply else None


def end_runs(
    store: Connection,
    tickets: Iterable[Ticket],
    *,
    error: str | None,
    unknown_task: str | None = None,
) -> list[Send]:
    return _to_sends(
        store.run("jobs/end_runs", runs=list(tickets), error=error, task=unknown_task)[0]
    )


def open_manual_run(
    store: Connection, *, name: str, version: str, queue: str, overlaps: bool
) -> list[Send] | None:
    reply = store.run(
        "jobs/run_now",
        nonce=new_nonce(),
        name=name,
        version=version,
        queue=queue,
        overlaps=overlaps,
    )
    return _to_sends(reply[0]) if reply else None


def _to_sends(reply: list[list[Any]]) -> list[Send]:
    return [Send(Ticket(*each[:3]), *each[3:]) for each in reply]
