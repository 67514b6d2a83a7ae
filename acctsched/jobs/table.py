"""The job table in Redis: saving, reading, pausing and cancelling jobs."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from acctsched.jobs.definition import CALL_PREFIX, Job, needs_format_2
from acctsched.jobs.lanes import lane_of, queue_of_lane
from acctsched.jobs.timing import Timing
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import Connection, by_name
from acctsched.storage.schema import JOB_KEYS, root_key

# One script stores at most this much, which keeps it within a few milliseconds.
_AT_ONCE = 250
_BYTES_AT_ONCE = 1_000_000
_SEQUENCE_LENGTH = 10
# The id of a job table that was begun before tables had ids.
UNNAMED_TABLE = "0"


class StoredJob(NamedTuple):
    """What lua/read.lua returns of a job, and when it was read."""

    name: str
    version: str
    timing: str
    policy: str
    arguments: str
    runs: int
    skipped: int
    paused: bool
    error: str | None
    traceback: str | None
    # This has each of its latest runs as JSON.
    history: list[str]
    pending: bool
    next_turn: int | None
    next_retry: int | None
    open_runs: int
    declared: bool
    is_abandoned: bool
    # This has, as JSON, each run that is still to be made or finished.
    unfinished: list[str]
    read_at: int


def save_jobs(
    runtime: Runtime,
    jobs: Sequence[Job],
    *,
    delay: int = 0,
    declared: bool = False,
    only: Literal["missing", "declared"] | None = None,
) -> None:
    """Store jobs, and then send their alarms. `delay` is for jobs with no timing of their own.

    `only` saves just the jobs that Redis lacks, or just those that it has as declared in code.
    """
    store, alarms = runtime.store, []
    for some in _portions(jobs):
        stored, texts = False, {text for job in some for text in job.texts[:2]}
        while not stored:
            # Any past reading of the clock will do, as the script refuses a turn that has gone by.
            known = store.last_reading if store.last_reading is not None else store.now()
            lines = [_line(job, known, delay) for job in some]
            reply = by_name(
                store.run(
                    "jobs/save",
                    *lines,
                    nonce=new_nonce(),
                    planned_at=known,
                    declared=declared or None,
                    only=only,
                    needs_format_2=any(map(needs_format_2, texts)) or None,
                )
            )
            store.last_reading, stored = reply["now"], reply["stored"]
        alarms.append(Alarm.load(reply["alarm"]))
    for alarm in alarms:
        runtime.send_alarm(alarm)


def announce_jobs(runtime: Runtime) -> list[Job]:
    """Note that a live worker has these jobs and tasks. Return the jobs that Redis lacks."""
    host, lanes = runtime.host, {}
    tasks = host.task_queues()
    for job in (each for each in runtime.jobs.values() if each.listener):
        policy = job.policy
        tasks[policy.task], lanes[job.name] = "", lane_of(policy, host.route_of(policy))
    missing = runtime.store.run(
        "jobs/announce", jobs=list(runtime.jobs), tasks=tasks, listeners=lanes
    )
    return [runtime.jobs[name] for name in missing]


def missing_jobs(runtime: Runtime, names: Iterable[str]) -> list[Job]:
    """Those of the named jobs that code declares and no worker has stored yet."""
    declared = [name for name in names if name in runtime.jobs]
    missing = runtime.store.run("jobs/read_missing", names=declared) if declared else []
    return [runtime.jobs[name] for name in missing]


def unsaved_job(job: Job, now: int) -> StoredJob:
    """What a declared job would be once stored, so that reading it need not write."""
    next_turn = now if job.timing.at_once else job.timing.first_due(now)
    return StoredJob(
        job.name,
        "",
        *job.texts,
        runs=0,
        skipped=0,
        paused=False,
        error=None,
        traceback=None,
        history=[],
        pending=next_turn is not None,
        next_turn=next_turn,
        next_retry=None,
        open_runs=0,
        declared=True,
        is_abandoned=False,
        unfinished=[],
        read_at=now,
    )


def halted_jobs(store: Connection) -> list[dict[str, Any]]:
    """Return the fields of HaltedJob for the first few."""
    return list(map(by_name, store.run("jobs/read_halted")))


def undispatched_since(store: Connection) -> int | None:
    return int(store.read_meta("undispatched_since")[0] or 0) or None


def announced_queues(store: Connection) -> dict[str, str]:
    """Return `announced_queue` for every task that has one."""
    with store.translate_errors():
        found = store.client.hgetall(store.root + JOB_KEYS["routes"])
    return {str(task): str(queue) for task, queue in found.items()}


def announced_queue(store: Connection, task: str) -> str | None:
    """The queue that a task's own code names, as told by the workers that have it."""
    with store.translate_errors():
        return str(store.client.hget(store.root + JOB_KEYS["routes"], task) or "") or None


def read_jobs(store: Connection, names: list[str]) -> list[StoredJob]:
    return _read(store, names=names)


def read_page(store: Connection, *, offset: int, limit: int) -> Iterator[StoredJob]:
    for start in range(offset, offset + limit, 100):
        page = _read(store, offset=start, limit=min(100, offset + limit - start))
        if not page:
            return
        yield from page


def names_in_due(members: list[str]) -> list[str]:
    return [member[_SEQUENCE_LENGTH:] for member in members]


def pending_names(store: Connection) -> list[str]:
    return [name for name in _due_names(store) if not name.startswith(CALL_PREFIX)]


def all_names(store: Connection) -> list[str]:
    """Return every job but the listeners: the pending ones first, in order of first scheduling."""
    with store.translate_errors():
        listeners = set(store.client.hkeys(root_key(store.key_prefix, "listeners")))
    return list(dict.fromkeys([*_due_names(store), *sorted(_scan(store, "ended") - listeners)]))


def restore_jobs(
    store: Connection, jobs: list[dict[str, Any]], table_id: str, *, replace: bool, dry_run: bool
) -> int:
    """Store a backup's jobs. Return how many have a live namesake, which `replace` overwrites."""
    is_newer = any(needs_format_2(job[part]) for job in jobs for part in ("timing", "policy"))
    options = {"replace": replace, "dry_run": dry_run, "needs_format_2": is_newer}
    return int(
        store.run("jobs/restore", nonce=new_nonce(), jobs=jobs, table_id=table_id, **options)
    )


class TableIds(NamedTuple):
    """The ids by which an export tells whether a backup came from this job table."""

    #: None until a job is stored.
    own: str | None
    #: That of the backup that was restored last.
    restored: str | None


def job_table_ids(store: Connection) -> TableIds:
    own, counter, restored = store.read_meta("job_table", "job_counter", "restored_job_table")
    return TableIds(
        str(own or UNNAMED_TABLE) if counter else None, str(restored) if restored else None
    )


def some_names(store: Connection) -> list[str]:
    """Return the names if there are few, to suggest the one that a typo meant."""
    table = store.root + JOB_KEYS["table"]
    with store.translate_errors():
        return list(map(str, store.client.hkeys(table))) if store.client.hlen(table) <= 200 else []


def abandoned_names(store: Connection) -> list[str]:
    return sorted(by_name(store.run("jobs/read_counts"))["abandoned"])


def failing_jobs(store: Connection) -> Iterator[StoredJob]:
    """Yield the failing and abandoned jobs, in order of name within each thousand."""
    scanned = chain(abandoned_names(store), _members(store, "failing"))
    seen: set[str] = set()
    while found := set(islice(scanned, 1000)):
        names = sorted(found - seen)
        seen |= found
        for start in range(0, len(names), 100):
            yield from read_jobs(store, names[start : start + 100])


def waiting_queues(store: Connection, *, idle: bool) -> dict[str, int]:
    """Return, by queue, since when a run has been due there with none of its lane started.

    With `idle`, a queue that has any run in progress is left out.
    """
    reply = by_name(store.run("jobs/read_waits"))
    busy = set(map(queue_of_lane, reply["busy"])) if idle else set()
    waits: dict[str, int] = {}
    for lane, since in by_name(reply["since"]).items():
        if (queue := queue_of_lane(lane)) not in busy:
            waits[queue] = min(since, waits.get(queue, since))
    return waits


def running_jobs(store: Connection) -> list[StoredJob]:
    return read_jobs(store, sorted(set(store.run("jobs/read_running"))))


def count_jobs(store: Connection) -> dict[str, Any]:
    counts = by_name(store.run("jobs/read_counts"))
    del counts["abandoned"]
    return counts


def pause_job(runtime: Runtime, *, name: str, paused: bool) -> bool:
    """Pause or resume a job, and return whether there is one."""
    if reply := runtime.store.run("jobs/pause", name=name, paused=paused):
        runtime.send_alarm(Alarm.load(by_name(reply)["alarm"]))
    return bool(reply)


def cancel_job(store: Connection, *, name: str) -> bool:
    return bool(store.run("jobs/cancel", name=name))


def new_nonce() -> str:
    """Return a part for run ids, so that no message from before a data loss matches a new run."""
    return secrets.token_hex(5)


def _line(job: Job, known: int, delay: int) -> str:
    """Write a job as lua/save.lua reads it."""
    until = "" if job.timing.until is None else str(job.timing.until)
    return "\x01".join((job.name, _first_turn(job.timing, known, delay), until, *job.texts))


def _first_turn(timing: Timing, known: int, delay: int) -> str:
    """Write a job's first turn in the notation that lua/save.lua describes."""
    if timing.cron or timing.on or timing.at is not None:
        first = timing.first_due(known)
        return "" if first is None else f"{'c' if timing.cron else ''}{first}"
    if timing.at_once:
        return "+0"
    return f"{'s' if timing.on_step else '+'}{(timing.every or delay) + timing.offset}"


def _portions(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    portion: list[Job] = []
    size = 0
    for job in jobs:
        portion.append(job)
        size += len(job.texts[2])
        if len(portion) == _AT_ONCE or size > _BYTES_AT_ONCE:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion


def _due_names(store: Connection) -> list[str]:
    return names_in_due(sorted(_scan(store, "due")))


def _scan(store: Connection, kind: str) -> set[str]:
    store.now()  # A script refuses a store of another format or tick, and a scan would not.
    return set(_members(store, kind))


def _members(store: Connection, kind: str) -> Iterator[str]:
    """Scan a sorted set. A member may come twice."""
    with store.translate_errors():
        for member, _ in store.client.zscan_iter(store.root + JOB_KEYS[kind], count=1000):
            yield member


def _read(store: Connection, **which: Any) -> list[StoredJob]:
    reply = by_name(store.run("jobs/read", **which))
    return [StoredJob._make((*row, reply["now"])) for row in reply["jobs"]]
