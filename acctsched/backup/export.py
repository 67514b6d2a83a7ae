"""Reads the store into a backup's lines, while work goes on."""

import json
from collections.abc import Collection, Container, Iterable, Iterator
from pathlib import Path
from typing import Any

from acctsched.backup.contents import Contents
from acctsched.backup.file import LISTED_APART, VERSION, Line, write_backup
from acctsched.backup.losses import unless_much_is_lost
from acctsched.backup.moved import Member, read_moved
from acctsched.backup.quotas import fit_version_1, quota_lines, quota_names
from acctsched.core.chunks import in_chunks
from acctsched.core.spool import Spool
from acctsched.errors import AcctschedError
from acctsched.fleets.members.move import count_moved
from acctsched.fleets.members.reschedules import waiting_tokens
from acctsched.fleets.members.snapshots import (
    AccountSnapshot,
    Group,
    read_cursors,
    read_groups,
    read_snapshots,
)
from acctsched.fleets.stored import StoredFleet, find_fleet, fleet_names
from acctsched.fleets.stored_accounts import keys_with_records
from acctsched.jobs import table
from acctsched.storage.connection import Connection

# A backup keeps these fields of a fleet's hash, and those in _STATE.
_DEFINITION = (
    "timeout",
    "catch_up",
    "queue",
    "bulk",
    "concurrency",
    "breaker",
    "quota",
    "first_run",
    "paced",
)
_STATE = ("created", "refreshed", "failed", "moved_away", "paused", "paused_until")
_AT_ONCE = 100
_FORMAT_CHANGED = "The storage format changed meanwhile. Nothing was written. Try again."


def export_backup(store: Connection, path: Path, *, force: bool) -> Contents:
    contents = Contents()
    version = _version_for(store)
    lines = contents.count(_export_lines(store, version))
    header = {"version": version, "job_table": table.job_table_ids(store).own}
    write_backup(path, header, lines if force else unless_much_is_lost(store, path, lines))
    return contents


def _format_of(store: Connection) -> int:
    return int(store.read_meta("format")[0] or 1)


def _version_for(store: Connection) -> int:
    """Return the oldest backup version that can hold all that is stored.

    A store in format 1 may have pacing and overrides that release 0.1.0 would not restore.
    """
    if (version := _format_of(store)) > 1:
        return version
    definitions = [_definition_of(fleet) for fleet in _find_all(store, fleet_names(store))]
    names = quota_names(definitions)
    is_paced = any("paced" in each for each in definitions)
    return 1 if not is_paced and fit_version_1(quota_lines(store, names), names) else VERSION


def _export_lines(store: Connection, version: int) -> Iterator[Line]:
    yield from _fleet_lines(store, version)
    names = table.all_names(store)
    for some in in_chunks(names, _AT_ONCE):
        yield from map(_job_line, table.read_jobs(store, some))
    if _format_of(store) > version:
        raise AcctschedError(_FORMAT_CHANGED)


def _fleet_lines(store: Connection, version: int) -> Iterator[Line]:
    """Spool every fleet first, as a later move can change which accounts an earlier one has."""
    moved_before, headers, bodies, waiting = count_moved(store), {}, {}, {}
    with Spool() as spool:
        for fleet in _find_all(store, fleet_names(store)):
            headers[fleet.name], start = _fleet_line(fleet), spool.end
            waiting[fleet.name] = waiting_tokens(fleet)
            for line in _account_lines(fleet):
                spool.append(line)
            bodies[fleet.name] = spool.values(start, spool.end)
        moved = read_moved(store, moved_before, waiting)
        # A fleet that has been deleted since it was spooled would still list the moved accounts.
        spooled = {name: headers.pop(name) for name in moved.keys() & headers.keys()}
        for fleet in _find_all(store, moved):
            headers[fleet.name] = _fleet_line(fleet)
            if spooled.get(fleet.name, {}).get("ids") != fleet.fields["ids"]:
                bodies.pop(fleet.name, None)
        yield from _place_quotas(store, headers.values(), version)
        for name, header in sorted(headers.items()):
            yield header
            body = bodies.get(name, iter(()))
            yield from _with_moved(body, moved[name]) if name in moved else body


def _place_quotas(store: Connection, headers: Collection[Line], version: int) -> list[Line]:
    """Return the quotas' lines. Version 1 has none, so there each goes into its fleets' lines."""
    names = quota_names(header["definition"] for header in headers)
    lines = list(quota_lines(store, names))
    if version > 1:
        return lines
    if _format_of(store) > 1 or not fit_version_1(lines, names):
        raise AcctschedError(_FORMAT_CHANGED)
    quotas = {line["name"]: line for line in lines}
    for header in headers:
        quota = quotas.get(header["definition"]["quota"], {})
        header.update({part: quota.get(part, {}) for part in ("limits", "overrides")})
    return []


def _find_all(store: Connection, names: Iterable[str]) -> Iterator[StoredFleet]:
    return (fleet for name in names if (fleet := find_fleet(store, name)) is not None)


def _account_lines(fleet: StoredFleet) -> Iterator[Line]:
    with Spool() as earlier:
        # Snapshots are read before and after the accounts. One that is removed in between would
        # otherwise be restored with its slot's last success, which may be too late.
        for snapshots in _snapshots(fleet):
            earlier.append(_history_line(snapshots))
        yield from map(_group_line, read_groups(fleet))
        current: set[object] = set()
        for snapshots in _snapshots(fleet):
            current.update(each for each, _ in snapshots)
            yield _history_line(snapshots)
        yield from _without(earlier.values(), current)
    yield from map(_history_line, read_cursors(fleet, _AT_ONCE))
    # This raises if a copy was swapped in during the reads above.
    read_snapshots(fleet, [])


def _with_moved(lines: Iterator[Line], moved: dict[Any, Member | None]) -> Iterator[Line]:
    """Yield a fleet's lines with its moved accounts as they were read last, not as spooled."""
    members = [(each, member) for each, member in moved.items() if member]
    # The last success is left to the snapshot, as a group's would be shared by its whole slot.
    for each, member in members:
        yield _group_line(Group([each], None, member.next_due, member.schedule))
    yield from _without(lines, moved)
    snapshots = ((each, member.snapshot) for each, member in members)
    for some in in_chunks(snapshots, _AT_ONCE):
        yield _history_line(some)


def _without(lines: Iterator[Line], ids: Container[object]) -> Iterator[Line]:
    """Take these accounts out of each line, and drop a line that is left with none."""
    for line in lines:
        if line["kind"] == "accounts":
            kept = {"ids": [each for each in line["ids"] if each not in ids]}
        else:
            names = line.keys() & {"accounts", *LISTED_APART}
            kept = {name: [pair for pair in line[name] if pair[0] not in ids] for name in names}
        if any(kept.values()):
            yield line | kept


def _group_line(group: Group) -> Line:
    line = {"kind": "accounts", **group._asdict()}
    if not group.schedule:
        del line["schedule"]
    return line


def _fleet_line(fleet: StoredFleet) -> Line:
    fields = fleet.fields
    return {
        "kind": "fleet",
        "name": fleet.name,
        "ids": fields["ids"],
        "every": fleet.slots * fleet.store.tick,
        **({"cron": fields["cron"]} if fields.get("cron") else {}),
        "placement": fleet.placement,
        "definition": _definition_of(fleet),
        "state": {name: fields[name] for name in _STATE if name in fields},
    }


def _definition_of(fleet: StoredFleet) -> Line:
    # Release 0.1.0 knows no pacing, so the zero that means none is left out.
    names = (name for name in _DEFINITION if name != "paced" or fleet.number("paced"))
    return {name: fleet.fields[name] for name in names if name in fleet.fields}


def _snapshots(fleet: StoredFleet) -> Iterator[list[tuple[Any, AccountSnapshot]]]:
    requested = sorted(fleet.members("requested"))
    requests = (requested[start : start + _AT_ONCE] for start in range(0, len(requested), _AT_ONCE))
    for source in (keys_with_records(fleet), requests):
        for keys in source:
            snapshots = (each._replace(cursor=None) for each in read_snapshots(fleet, keys))
            yield list(zip(fleet.ids_of(keys), snapshots, strict=True))


def _history_line(snapshots: list[tuple[Any, AccountSnapshot]]) -> Line:
    accounts = [(each, snapshot.dump()) for each, snapshot in snapshots]
    line: Line = {"kind": "histories", "accounts": accounts}
    for name in LISTED_APART:
        if found := [(each, fields.pop(name)) for each, fields in accounts if name in fields]:
            line[name] = found
    return line


def _job_line(job: table.StoredJob) -> Line:
    state = {
        "runs": job.runs,
        "skipped": job.skipped,
        "paused": bool(job.paused),
        "error": job.error,
        "traceback": job.traceback,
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
