"""Reads a backup into a store, whatever its tick length. Each fleet is swapped in whole."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from acctsched.backup.comparing import Difference, compare_fleets
from acctsched.backup.contents import Contents
from acctsched.backup.file import LISTED_APART, Line, check_backup, read_backup
from acctsched.backup.quotas import restore_quota
from acctsched.control.definitions import forget_data_loss
from acctsched.core.chunks import in_chunks
from acctsched.errors import InvalidInput
from acctsched.fleets.members.relayout import Copy, keep_copy_lease
from acctsched.fleets.members.snapshots import AccountSnapshot, Group, write_snapshots
from acctsched.fleets.schedules import Schedule, load_schedule
from acctsched.fleets.status.survey import Survey
from acctsched.fleets.stored import StoredFleet, find_fleet, store_definition
from acctsched.jobs.definition import load_policy
from acctsched.jobs.lanes import UNTRACKED, lane_of
from acctsched.jobs.table import UNNAMED_TABLE, restore_jobs
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import Connection, FleetChanged

_REPLACE = "To put the backup's in their place, use --replace (in Python, the replace argument)."
_PAUSE = ("paused", "paused_until")


def restore_backup(runtime: Runtime, path: Path, *, replace: bool, dry_run: bool) -> Contents:
    store, contents = runtime.store, Contents()
    table = check_backup(path).get("job_table") or UNNAMED_TABLE
    with contextlib.ExitStack() as spools:
        checked = _with_checked_schedules(store, contents.count(read_backup(path)))
        for fleet in compare_fleets(store, checked, spools).values():
            _check_fleet(store, fleet, replace=replace)
            live = fleet.stored.number("accounts") if fleet.stored else 0
            contents.accounts_dropped += fleet.only_in_redis.count
            contents.accounts_replaced += max(0, live - fleet.only_in_redis.count)

    lines = read_backup(path)
    line = next(lines, None)
    # Limits come first, so that no restored account is called without them.
    while line and line["kind"] == "quota" and not dry_run:
        restore_quota(store, line, replace=replace)
        line = next(lines, None)
    while line and line["kind"] == "fleet" and not dry_run:
        line = _restore_fleet(store, line, lines, replace=replace)
    jobs = (_job(runtime, each) for each in chain([line], lines) if each and each["kind"] == "job")
    live_jobs = 0
    for some in in_chunks(jobs, 50):
        live_jobs += restore_jobs(store, some, table, replace=replace, dry_run=dry_run)
    contents.jobs_replaced, contents.jobs_kept = (live_jobs, 0) if replace else (0, live_jobs)
    if not dry_run:
        forget_data_loss(store)
    return contents


def _check_fleet(store: Connection, fleet: Difference, *, replace: bool) -> None:
    header, stored, name = fleet.header, fleet.stored, fleet.header["name"]
    _schedule(store, header)
    if stored and stored.fields["ids"] != header["ids"]:
        raise InvalidInput(
            f"Fleet {name!r} has ids={header['ids']} in the backup, but"
            f" ids={stored.fields['ids']} in Redis. Delete it first: `acctsched forget`."
        )
    if stored and (accounts := stored.number("accounts")) and not replace:
        dropped = fleet.only_in_redis.count
        and_drop = f", and drop the {dropped:,} that the backup lacks" if dropped else ""
        raise InvalidInput(
            f"Fleet {name!r} has {accounts:,} accounts already."
            f" A restore would revert them{and_drop}. {_REPLACE}"
        )


def _restore_fleet(
    store: Connection, header: Line, lines: Iterator[Line], *, replace: bool
) -> Line | None:
    """Fill a copy from the fleet's lines, swap it in, and return the first line after those."""
    name, holder = header["name"], secrets.token_hex(8)
    layout = {
        "ids": header["ids"],
        "slots": str(_schedule(store, header).slots),
        "cron": header.get("cron", ""),
        "placement": header["placement"],
    }
    # In version 1, a fleet's line has the limits and overrides of its one quota.
    if header.get("limits"):
        restore_quota(store, header | {"name": header["definition"]["quota"]}, replace=replace)
    store_definition(store, name, layout, header["definition"], {}, overwrite=False)
    if (fleet := find_fleet(store, name)) is None:
        raise FleetChanged(f"Fleet {name!r} was deleted meanwhile. Try again.")
    copy = Copy(fleet, holder, layout)
    # Edits wait from here on, but a source may have filled the fleet since it was checked.
    if not replace and _current(fleet).number("accounts"):
        raise InvalidInput(f"Fleet {name!r} has gained accounts during the restore. {_REPLACE}")
    line: Line | None = None

    def groups() -> Iterator[Group]:
        nonlocal line
        while (line := next(lines, None)) and line["kind"] == "accounts":
            yield Group._make(map(line.get, Group._fields))

    with keep_copy_lease(fleet, holder):
        copy.fill(groups(), sets_home_times=True)
        while line and line["kind"] == "histories":
            write_snapshots(copy.fleet, _snapshots_in(line))
            line = next(lines, None)
        _wait_for_calls(fleet)
        state = header["state"] if replace else _with_live_pause(header["state"], _current(fleet))
        copy.swap_in(inherited=None, restored=state)
    return line


def _snapshots_in(line: Line) -> dict[Any, AccountSnapshot]:
    snapshots = dict(line["accounts"])
    for field in LISTED_APART:
        for each, value in line.get(field, ()):
            snapshots[each][field] = value
    return {each: AccountSnapshot(**fields) for each, fields in snapshots.items()}


def _current(fleet: StoredFleet) -> StoredFleet:
    return find_fleet(fleet.store, fleet.name) or fleet


def _with_live_pause(state: dict[str, str], live: StoredFleet) -> dict[str, str]:
    """Keep an operator's pause or resume, as it is newer than the backup."""
    if not live.fields.keys() & {"paused", "resumed"}:
        return state
    kept = {name: value for name, value in state.items() if name not in _PAUSE}
    return kept | {name: live.fields[name] for name in _PAUSE if name in live.fields}


def _wait_for_calls(fleet: StoredFleet) -> None:
    """Wait for the calls from before the copy began, as the swap would lose track of them."""
    ends = time.monotonic() + (fleet.number("timeout") + fleet.store.lease) / 1000
    while Survey(fleet.store, [fleet.name]).running()[fleet.name] and time.monotonic() < ends:
        time.sleep(0.05)


def _schedule(store: Connection, header: Line) -> Schedule:
    subject = f"fleet {header['name']!r} in the backup"
    return load_schedule(header.get("cron") or str(header["every"]), store.tick, subject)


def _with_checked_schedules(store: Connection, lines: Iterator[Line]) -> Iterator[Line]:
    for line in lines:
        if text := line.get("schedule"):
            load_schedule(text, store.tick, f"account {line['ids'][0]!r} in the backup")
        yield line


def _job(runtime: Runtime, line: Line) -> Line:
    """Prepare a job for lua/restore.lua. An older line has no `open_runs`, and at most one run."""
    retry = {"retry_at": line["next_retry"]} if "next_retry" in line else {}
    runs = line.get("open_runs", [retry] if retry or line["unfinished"] else [])
    return line | {"open_runs": runs, "lane": _lane(runtime, line) if runs else UNTRACKED}


def _lane(runtime: Runtime, job: Line) -> str:
    with contextlib.suppress(Exception):  # a corrupt job is restored as it is, and flagged
        policy = load_policy(job["policy"])
        return lane_of(policy, runtime.host.route_of(policy))
    return UNTRACKED
