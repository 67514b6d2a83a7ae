"""Reads the store into a backup's lines, while work goes on."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from acctsched.backup.contents import Contents
from acctsched.backup.file import Line, write_backup
from acctsched.backup.losses import unless_much_is_lost
from acctsched.fleets.members.snapshots import History, read_cursors, read_groups, read_histories
from acctsched.fleets.members.spool import Spool
from acctsched.fleets.stored import StoredFleet, find_fleet, fleet_names
from acctsched.fleets.stored_accounts import flagged_keys
from acctsched.jobs import table
from acctsched.limits.stored import read_quota
from acctsched.storage.connection import Connection

_DEFINITION = ("timeout", "catch_up", "queue", "bulk", "concurrency", "breaker", "quota")
_STATE = ("created", "refreshed", "failed", "moved_away", "paused", "paused_until")
_LIMITS = ("calls", "window", "in_flight")
_AT_ONCE = 100


def export_backup(store: Connection, path: Path, *, force: bool) -> Contents:
    contents = Contents()
    lines = contents.count(_export_lines(store))
    header = {"job_table": table.job_table_ids(store).own}
    write_backup(path, header, lines if force else unless_much_is_lost(store, path, lines))
    return contents


def _export_lines(store: Connection) -> Iterator[Line]:
    for name in fleet_names(store):
        if fleet := find_fleet(store, name):
            yield from _fleet_lines(fleet)
    names = iter(table.all_names(store))
    while some := list(islice(names, _AT_ONCE)):
        yield from map(_job_line, table.read_jobs(store, some))


def _fleet_lines(fleet: StoredFleet) -> Iterator[Line]:
    yield _fleet_line(fleet)
    with Spool() as earlier:
        # One that is removed once it is listed must not come back with its slot's last success.
        for histories in _histories(fleet):
            earlier.put([json.dumps(histories)])
        yield from ({"kind": "accounts", **group._asdict()} for group in read_groups(fleet))
        current: set[object] = set()
        for histories in _histories(fleet):
            current.update(each for each, _ in histories)
            yield _history_line(histories)
        for _, [text] in earlier.blocks():
            if gone := [
                (each, History(*its)) for each, its in json.loads(text) if each not in current
            ]:
                yield _history_line(gone)
    yield from map(_history_line, read_cursors(fleet, _AT_ONCE))
    read_histories(fleet, [])  # raises if the layout was swapped under the reads above


def _fleet_line(fleet: StoredFleet) -> Line:
    fields = fleet.fields
    quota = read_quota(fleet.store, fields["quota"])[1]
    return {
        "kind": "fleet",
        "name": fleet.name,
        "ids": fields["ids"],
        "every": fleet.slots * fleet.store.tick,
        "placement": fleet.placement,
        "definition": {name: fields[name] for name in _DEFINITION},
        "state": {name: fields[name] for name in _STATE if name in fields},
        "limits": {name: quota[name] for name in _LIMITS if name in quota},
        "overrides": {name: quota[f"set_{name}"] for name in _LIMITS if f"set_{name}" in quota},
    }


def _histories(fleet: StoredFleet) -> Iterator[list[tuple[Any, History]]]:
    asked = sorted(fleet.members("asked"))
    requests = (asked[start : start + _AT_ONCE] for start in range(0, len(asked), _AT_ONCE))
    for source in (flagged_keys(fleet), requests):
        for keys in source:
            histories = (each._replace(cursor=None) for each in read_histories(fleet, keys))
            yield list(zip(fleet.ids_of(keys), histories, strict=True))


def _history_line(histories: list[tuple[Any, History]]) -> Line:
    """`began` stands apart, as version 1 of the file allows no further field in a history."""
    accounts = [(each, history.dump()) for each, history in histories]
    began = [(each, fields.pop("began")) for each, fields in accounts if "began" in fields]
    return {"kind": "histories", "accounts": accounts} | ({"began": began} if began else {})


def _job_line(job: table.StoredJob) -> Line:
    state = {
        "runs": job.runs,
        "skipped": job.skipped,
        "paused": bool(job.paused),
        "error": job.error,
    }
    line = {
        "kind": "job",
        "name": job.name,
        "timing": job.timing,
        "policy": job.policy,
        "arguments": job.arguments,
        "state": {name: value for name, value in state.items() if value},
        "history": [json.dumps(run) for run in job.history],
        "pending": bool(job.pending),
        "next_turn": job.next_turn,
        "next_retry": job.next_retry,
        "unfinished": bool(job.open_runs),
        "open_runs": [json.loads(run) for run in job.unfinished],
        "declared": bool(job.declared),
    }
    return {name: value for name, value in line.items() if value is not None}
