"""Reads a backup into a store, whatever its tick length. Each fleet is swapped in whole."""

import contextlib
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from acctsched.backup.file import Line, read_backup
from acctsched.engine.dispatch import queue_for
from acctsched.engine.lease import kept_lease
from acctsched.engine.runtime import Runtime
from acctsched.errors import InvalidInput
from acctsched.rules.durations import whole_steps
from acctsched.rules.jobs import load_policy
from acctsched.rules.slots import place_all
from acctsched.store import pages
from acctsched.store.clock import forget_loss
from acctsched.store.connection import Connection, FleetChanged
from acctsched.store.declaring import store_definition
from acctsched.store.fleets import StoredFleet, find_fleet
from acctsched.store.jobs import restore_jobs
from acctsched.store.quotas import override_limits
from acctsched.store.relayout import Copy, renew_copy
from acctsched.store.spool import Spool
from acctsched.store.survey import read_leases
from acctsched.store.transfer import History, write_histories


@dataclass(frozen=True)
class Contents:
    fleets: int = 0
    accounts: int = 0
    jobs: int = 0

    def plus(self, line: Line) -> "Contents":
        kind = line["kind"]
        accounts = len(line["ids"]) if kind == "accounts" else 0
        return Contents(
            self.fleets + (kind == "fleet"), self.accounts + accounts, self.jobs + (kind == "job")
        )


def check_backup(store: Connection, path: Path, *, replace: bool) -> Contents:
    contents, fleets = Contents(), []
    for line in read_backup(path):
        contents = contents.plus(line)
        fleets += [line] if line["kind"] == "fleet" else []
    for line in fleets:
        _slots(store, line)
        stored = find_fleet(store, name := line["name"])
        if stored and stored.fields["ids"] != line["ids"]:
            raise InvalidInput(
                f"Fleet {name!r} has ids={line['ids']} in the backup, but"
                f" ids={stored.fields['ids']} in Redis. Delete it first: `acctsched forget`."
            )
        if stored and stored.number("accounts") and not replace:
            raise InvalidInput(
                f"Fleet {name!r} has accounts already. To put the backup's in their place, pass"
                " replace=True (on the command line: --replace)."
            )
    return contents


def restore_backup(runtime: Runtime, path: Path) -> None:
    lines = read_backup(path)
    line = next(lines, None)
    while line and line["kind"] == "fleet":
        line = _restore_fleet(runtime.store, line, lines)
    while line:
        jobs = [line, *islice(lines, 49)]
        restore_jobs(runtime.store, [job | {"queue": _queue(runtime, job)} for job in jobs])
        line = next(lines, None)
    forget_loss(runtime.store)


def _restore_fleet(store: Connection, header: Line, lines: Iterator[Line]) -> Line | None:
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
    accounts = _Accounts(copy)
    with kept_lease(store.lease, lambda: renew_copy(fleet, holder)):
        line = accounts.add_from(lines)
        while line and line["kind"] == "histories":
            write_histories(
                copy.fleet, {each: History(**history) for each, history in line["accounts"]}
            )
            line = next(lines, None)
        _wait_for_calls(fleet)
        copy.swap_in(inherited=None, restored=header["state"])
    if header["overrides"]:
        override_limits(store, header["definition"]["quota"], header["overrides"])
    return line


def _wait_for_calls(fleet: StoredFleet) -> None:
    """None has started since the copy began. The swap would lose track of those in flight."""
    ends = time.monotonic() + (fleet.number("timeout") + fleet.store.lease) / 1000
    while any(read_leases(fleet.store, [fleet.name])) and time.monotonic() < ends:
        time.sleep(0.05)


class _Accounts:
    """A slot takes the earliest times of the accounts that land in it, which is safe for all."""

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._following: Line | None = None
        self._turns: dict[int, int] = {}
        self._shared: dict[int, int] = {}

    def add_from(self, lines: Iterator[Line]) -> Line | None:
        fleet = self._copy.fleet
        with Spool() as new:
            self._copy.add(self._that_succeeded(lines, new), have_succeeded=True)
            new_ids = (
                each for _, tokens in new.blocks() for each in pages.to_ids(tokens, fleet.id_type)
            )
            self._copy.add(new_ids, have_succeeded=False)
        fleet.write_slots(self._turns, self._shared)
        return self._following

    def _that_succeeded(self, lines: Iterator[Line], new: Spool) -> Iterable[Any]:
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
            its_turn = turn + (slot - turn) % fleet.slots
            self._turns[slot] = min(its_turn, self._turns.get(slot, its_turn))
            if since is not None:
                self._shared[slot] = min(int(since), self._shared.get(slot, int(since)))


def _slots(store: Connection, header: Line) -> int:
    period = timedelta(milliseconds=header["every"])
    return whole_steps(period, store.tick, f"The period of fleet {header['name']!r} in the backup")


def _queue(runtime: Runtime, job: Line) -> str:
    with contextlib.suppress(Exception):  # a corrupt job is restored as it is, and flagged
        return queue_for(runtime, load_policy(job["policy"]))
    return ""
