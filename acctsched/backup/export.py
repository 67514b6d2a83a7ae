"""Reads the store into a backup's lines, while work goes on."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from acctsched.backup.contents import Contents
from acctsched.backup.file import Line, write_backup
from acctsched.backup.losses import unless_much_is_lost
from acctsched.fleets.members.snapshots import (
    AccountSnapshot,
    read_cursors,
    read_groups,
    read_snapshots,
)
from acctsched.fleets.members.spool import Spool
from acctsched.fleets.stored import StoredFleet, find_fleet, fleet_names
from acctsched.fleets.stored_accounts import irregular_keys
from acctsched.jobs import table
from acctsched.limits.stored import read_quota
from acctsched.storage.connection import Connection

_DEFINITION = ("timeout", "catch_up", "queue", "bulk", "concurrency", "breaker", "quota")
_STATE = ("created", "refreshed", "failed", "moved_away", "paused", "paused_until")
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
        # Snapshots are read before and after the accounts. One that is removed in between would
        # otherwise be restored with its slot's last success, which may be too late.
        for snapshots in _snapshots(fleet):
            earlier.put([json.dumps(snapshots)])
        yield from ({"kind": "accounts", **group._asdict()} for group in read_groups(fleet))
        current: set[object] = set()
        for snapshots in _snapshots(fleet):
            current.update(each for each, _ in snapshots)
            yield _history_line(snapshots)
        for _, [text] in earlier.blocks():
            if gone := [
                (each, AccountSnapshot(*its))
                for each, its in json.loads(text)
                if each not in current
            ]:
                yield _history_line(gone)
    yield from map(_history_line, read_cursors(fleet, _AT_ONCE))
    # This raises if a copy was swapped in during the reads above.
    read_snapshots(fleet, [])


def _fleet_line(fleet: StoredFleet) -> Line:
    fields = fleet.fields
    quota = read_quota(fleet.store, fields["quota"])
    return {
        "kind": "fleet",
        "name": fleet.name,
        "ids": fields["ids"],
        "every": fleet.slots * fleet.store.tick,
        "placement": fleet.placement,
        "definition": {name: fields[name] for name in _DEFINITION if name in fields},
        "state": {name: fields[name] for name in _STATE if name in fields},
        "limits": quota.declared,
        "overrides": quota.overrides,
    }


def _snapshots(fleet: StoredFleet) -> Iterator[list[tuple[Any, AccountSnapshot]]]:
    requested = sorted(fleet.members("requested"))
    requests = (requested[start : start + _AT_ONCE] for start in range(0, len(requested), _AT_ONCE))
    for source in (irregular_keys(fleet), requests):
        for keys in source:
            snapshots = (each._replace(cursor=None) for each in read_snapshots(fleet, keys))
            yield list(zip(fleet.ids_of(keys), snapshots, strict=True))


def _history_line(snapshots: list[tuple[Any, AccountSnapshot]]) -> Line:
    """`began` is a separate list, as backup version 1 allows no further field in a snapshot."""
    accounts = [(each, snapshot.dump()) for each, snapshot in snapshots]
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
        "history": job.history,
        "pending": bool(job.pending),
        "next_turn": job.next_turn,
        "next_retry": job.next_retry,
        "unfinished": bool(job.open_runs),
        "open_runs": [json.loads(run) for run in job.unfinished],
        "declared": bool(job.declared),
    }
    return {name: value for name, value in line.items() if value is not None}
