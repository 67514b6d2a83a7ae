"""Reads a backup into a store, whatever its tick length. Each fleet is swapped in whole."""

import contextlib
import secrets
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from acctsched.backup.comparing import Difference, compare_fleets
from acctsched.backup.contents import Contents
from acctsched.backup.file import Line, check_backup, read_backup
from acctsched.control.definitions import forget_data_loss
from acctsched.core.durations import whole_steps
from acctsched.errors import InvalidInput
from acctsched.fleets.members import pages
from acctsched.fleets.members.relayout import Copy, keep_copy_lease
from acctsched.fleets.members.snapshots import AccountSnapshot, write_snapshots
from acctsched.fleets.members.token_spool import TokenSpool
from acctsched.fleets.slots import next_turn, place_all
from acctsched.fleets.status.survey import Survey
from acctsched.fleets.stored import StoredFleet, find_fleet, store_definition
from acctsched.jobs.definition import load_policy
from acctsched.jobs.lanes import UNTRACKED, lane_of
from acctsched.jobs.table import UNNAMED_TABLE, restore_jobs
from acctsched.limits.stored import override_limits, read_quota
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import Connection, FleetChanged

_REPLACE = "To put the backup's in their place, use --replace (in Python, the replace argument)."
_PAUSE = ("paused", "paused_until")


def restore_backup(runtime: Runtime, path: Path, *, replace: bool, dry_run: bool) -> Contents:
    store, contents = runtime.store, Contents()
    table = check_backup(path).get("job_table") or UNNAMED_TABLE
    with contextlib.ExitStack() as spools:
        for fleet in compare_fleets(store, contents.count(read_backup(path)), spools).values():
            _check_fleet(store, fleet, replace=replace)
            live = fleet.stored.number("accounts") if fleet.stored else 0
            contents.accounts_dropped += fleet.only_in_redis.count
            contents.accounts_replaced += max(0, live - fleet.only_in_redis.count)

    lines = read_backup(path)
    line = next(lines, None)
    while line and line["kind"] == "fleet" and not dry_run:
        line = _restore_fleet(store, line, lines, replace=replace)
    jobs = (_job(runtime, each) for each in chain([line], lines) if each and each["kind"] == "job")
    live_jobs = 0
    while some := list(islice(jobs, 50)):
        live_jobs += restore_jobs(store, some, table, replace=replace, dry_run=dry_run)
    contents.jobs_replaced, contents.jobs_kept = (live_jobs, 0) if replace else (0, live_jobs)
    if not dry_run:
        forget_data_loss(store)
    return contents


def _check_fleet(store: Connection, fleet: Difference, *, replace: bool) -> None:
    header, stored, name = fleet.header, fleet.stored, fleet.header["name"]
    _slots(store, header)
    if stored and stored.fields["ids"] != header["ids"]:
        raise InvalidInput(
            f"Fleet {name!r} has ids={header['ids']} in the backup, but"
            f" ids={stored.fields['ids']} in Redis. Delete it first: `acctsched forget`."
        )
    if stored and (accounts := stored.number("accounts")) and not replace:
        raise InvalidInput(
            f"Fleet {name!r} has {accounts:,} accounts already. A restore would revert them,"
            f" and drop the {fleet.only_in_redis.count:,} that the backup lacks. {_REPLACE}"
        )


def _restore_fleet(
    store: Connection, header: Line, lines: Iterator[Line], *, replace: bool
) -> Line | None:
    """Returns the first line that is not about this fleet."""
    name, holder = header["name"], secrets.token_hex(8)
    layout = {
        "ids": header["ids"],
        "slots": str(_slots(store, header)),
        "placement": header["placement"],
    }
    store_definition(store, name, layout, header["definition"], header["limits"], overwrite=False)
    if (fleet := find_fleet(store, name)) is None:
        raise FleetChanged(f"Fleet {name!r} was deleted meanwhile. Try again.")
    copy = Copy(fleet, holder, layout)
    # Edits wait from here on, but a source may have filled the fleet since it was checked.
    if not replace and _current(fleet).number("accounts"):
        raise InvalidInput(f"Fleet {name!r} has gained accounts during the restore. {_REPLACE}")
    accounts = _Accounts(copy)
    with keep_copy_lease(fleet, holder):
        line = accounts.add_from(lines)
        while line and line["kind"] == "histories":
            began = dict(line.get("began", ()))
            write_snapshots(
                copy.fleet,
                {
                    each: AccountSnapshot(**its, began=began.get(each))
                    for each, its in line["accounts"]
                },
            )
            line = next(lines, None)
        _wait_for_calls(fleet)
        state = header["state"] if replace else _with_live_pause(header["state"], _current(fleet))
        copy.swap_in(inherited=None, restored=state)
    quota = header["definition"]["quota"]
    if header["overrides"] and (replace or not read_quota(store, quota).overrides):
        override_limits(store, quota, header["overrides"])
    return line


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


class _Accounts:
    """Fills a copy. Each slot takes the earliest times of its accounts, which is safe for all."""

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._following: Line | None = None
        self._turns: dict[int, int] = {}
        self._shared: dict[int, int] = {}

    def add_from(self, lines: Iterator[Line]) -> Line | None:
        fleet = self._copy.fleet
        with TokenSpool() as new:
            self._copy.add(self._that_succeeded(lines, new), have_succeeded=True)
            new_ids = (
                each for _, tokens in new.blocks() for each in pages.to_ids(tokens, fleet.id_type)
            )
            self._copy.add(new_ids, have_succeeded=False)
        fleet.write_slots(self._turns, self._shared)
        return self._following

    def _that_succeeded(self, lines: Iterator[Line], new: TokenSpool) -> Iterable[Any]:
        for line in lines:
            if line["kind"] != "accounts":
                self._following = line
                return
            self._note_times(line)
            if line["last_success"] is None:
                new.put(pages.to_tokens(line["ids"], self._copy.fleet.id_type))
            else:
                yield from line["ids"]

    def _note_times(self, line: Line) -> None:
        fleet, since = self._copy.fleet, line["last_success"]
        turn = line["next_due"] // fleet.store.tick
        for slot in set(place_all(line["ids"], fleet.slots, fleet.placement)):
            # With another tick, its turn is the slot's first from that instant on.
            its_turn = next_turn(slot, turn - 1, fleet.slots)
            self._turns[slot] = min(its_turn, self._turns.get(slot, its_turn))
            if since is not None:
                self._shared[slot] = min(int(since), self._shared.get(slot, int(since)))


def _slots(store: Connection, header: Line) -> int:
    period = timedelta(milliseconds=header["every"])
    return whole_steps(period, store.tick, f"The period of fleet {header['name']!r} in the backup")


def _job(runtime: Runtime, line: Line) -> Line:
    """Prepare a job for lua/restore.lua. A line with no `open_runs` has at most one."""
    retry = {"retry_at": line["next_retry"]} if "next_retry" in line else {}
    runs = line.get("open_runs", [retry] if retry or line["unfinished"] else [])
    return line | {"open_runs": runs, "lane": _lane(runtime, line) if runs else UNTRACKED}


def _lane(runtime: Runtime, job: Line) -> str:
    with contextlib.suppress(Exception):  # a corrupt job is restored as it is, and flagged
        policy = load_policy(job["policy"])
        return lane_of(policy, runtime.host.route_of(policy))
    return UNTRACKED
