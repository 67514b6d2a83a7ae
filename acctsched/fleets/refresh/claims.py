"""Claims batches of accounts under a lease, and reports how they went."""

import secrets
import time
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, NamedTuple

from acctsched.control.workers import process_name
from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.members import pages
from acctsched.fleets.records import Record
from acctsched.fleets.refresh.batch_sizes import MAX_AT_ONCE
from acctsched.fleets.refresh.wakeups import COPY, INDIVIDUAL, Wakeups
from acctsched.fleets.stored import StoredFleet


class Outcome(NamedTuple):
    key: str
    verdict: Literal["ok", "skipped", "failed", "failed_slowly", "deferred", "parked"]
    record: Record
    # When to try again, or why it is parked.
    detail: int | str = ""
    cause: int = 0


@dataclass
class Claim:
    """The accounts to call, as parallel lists."""

    holder: str
    # By this process's monotonic clock, and by the store's.
    asked_at: float
    claimed_at: int
    slot: int | None
    # Processes that have died holding this work.
    deaths: int
    batch_size: int
    is_copy: bool
    ids: list[Any] = field(default_factory=list)
    has_corrupt_ids: bool = False
    last_successes: list[int | None] = field(default_factory=list)
    # By position, for the accounts that have one.
    records: dict[int, Record] = field(default_factory=dict)
    cursors: dict[int, str] = field(default_factory=dict)
    skipped: list[Outcome] = field(default_factory=list)
    # Where a range begins; None for individual accounts.
    low: str | None = None
    # Keys for individual accounts, page entries for a range.
    entries: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._prefix = "" if self.slot is None else pages.slot_prefix(self.slot)
        self.record_of_success = Record(self.claimed_at)

    @property
    def starts_with_crasher(self) -> bool:
        """Whether its first account has killed or blocked a process since it last succeeded."""
        return 0 in self.records and self.records[0].alone

    def key(self, at: int) -> str:
        return self._prefix + self.entries[at][:-1] if self._prefix else self.entries[at]

    def record(self, at: int) -> Record:
        return self.records.get(at) or Record(self.last_successes[at])

    def was_failing(self, at: int) -> bool:
        return at in self.records and self.records[at].failures > 0


@dataclass(kw_only=True)
class Report:
    number: int
    outcomes: list[Outcome] = field(default_factory=list)
    cursors: dict[str, str] = field(default_factory=dict)
    succeeded: int = 0
    failed: int = 0
    put_off: int = 0
    # For the breaker: counts of calls, where a list is one, and the key of the last success.
    calls_ok: int = 0
    first_failures: int = 0
    repeat_failures: int = 0
    canary: str | None = None
    stalls: int = 0
    calls: int = 0
    busy_us: int = 0
    tracebacks: dict[int, str] = field(default_factory=dict)
    batch_size: int
    resume_after: str | None = None
    unstarted: list[str] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)
    deaths: int = 0


def claim_batch(
    fleet: StoredFleet,
    definition: FleetDefinition,
    *,
    ticket: int,
    room: int,
    like: Claim | None = None,
) -> tuple[Claim | None, Wakeups]:
    """Lease the oldest due work; after `like`, only if that is more of the same slot.

    `room` is how many calls could start now. With none, it only passes the wake-up on.
    """
    holder, asked_at, bulk = secrets.token_hex(8), time.monotonic(), definition.bulk or 1
    reply = fleet.run(
        "fleets/claim_batch",
        holder=holder,
        ticket=ticket,
        worker=process_name(),
        room=min(room * bulk, MAX_AT_ONCE),
        group=definition.group,
        bulk=bulk,
        only=like and (INDIVIDUAL if like.slot is None else like.slot),
    )
    wakeups = Wakeups.load(fleet.name, reply[0])
    if len(reply) == 1:
        return None, wakeups
    now, slot, deaths, batch_size, has_cursors = reply[1]
    claim = Claim(
        holder, asked_at, now, None if slot < 0 else slot, deaths, batch_size, slot == COPY
    )
    if slot == INDIVIDUAL:
        _fill_with_individuals(claim, fleet, *reply[2][:3])
    elif slot != COPY:
        _fill_with_range(claim, fleet, reply[2], *reply[3])
    claim.has_corrupt_ids = fleet.id_type is int and str in set(map(type, claim.ids))
    if has_cursors and claim.ids:
        _fill_with_cursors(claim, fleet)
    return claim, wakeups


def report_batch(fleet: StoredFleet, holder: str, report: Report) -> Wakeups | None:
    """Safe to repeat. None means that the lease is lost and the report rejected."""
    bulk: list[str | int] = []
    for key, verdict, record, detail, cause in report.outcomes:
        bulk += key, verdict, record.dump(), detail, cause
    bulk += chain.from_iterable(report.cursors.items())
    named = vars(report) | {"outcomes": len(report.outcomes), "cursors": None}
    reply = fleet.run("fleets/report_batch", *bulk, holder=holder, **named)
    return Wakeups.load(fleet.name, reply) if reply else None


def renew_batch(fleet: StoredFleet, holder: str) -> Literal["go", "stop"] | None:
    """Whether calls may go on starting, or None if the lease is lost."""
    reply = fleet.run("fleets/renew_batch", holder=holder)
    return None if reply is None else "go" if reply == 1 else "stop"


def save_checkpoint(fleet: StoredFleet, claim: Claim, at: int, cursor: str) -> bool:
    return bool(
        fleet.run("fleets/checkpoint", holder=claim.holder, key=claim.key(at), cursor=cursor)
    )


def _fill_with_cursors(claim: Claim, fleet: StoredFleet) -> None:
    """Outside the claim's script, as the lease already keeps others from writing them."""
    if claim.slot is None:
        tokens = [key[pages.PREFIX_LENGTH :] for key in claim.entries]
    else:
        tokens = [entry[:-1] for entry in claim.entries]
    with fleet.store.clear_errors():
        stored = fleet.store.client.hmget(fleet.cursors_key, tokens)
    claim.cursors = {at: str(cursor) for at, cursor in enumerate(stored) if cursor}


def _fill_with_individuals(
    claim: Claim,
    fleet: StoredFleet,
    keys: list[str],
    records: list[str | None],
    parked: list[str | None],
) -> None:
    for key, stored, park_reason in zip(keys, records, parked, strict=True):
        record = Record.load(stored or "")
        if stored and park_reason is None and record.not_before <= claim.claimed_at:
            claim.records[len(claim.entries)] = record
            claim.entries.append(key)
            claim.last_successes.append(record.last_success)
    claim.ids = fleet.ids_of(claim.entries)


def _fill_with_range(
    claim: Claim,
    fleet: StoredFleet,
    flagged: list[list[Any]],
    sweep: int,
    shared: int | None,
    low: str,
    high: str,
    fences: list[str],
    texts: list[str],
) -> None:
    entries: list[str] = []
    all_settled = True
    for fence, text in zip(map(pages.Fence.load, fences), texts, strict=True):
        entries += pages.read_entries(text, sweep - fence.sweep)
        all_settled &= sweep - fence.sweep > 1
    if high_token := high[pages.PREFIX_LENGTH :]:
        del entries[pages.position_after(entries, high_token) :]
    del entries[: pages.position_after(entries, low[pages.PREFIX_LENGTH :])]
    if not all_settled:
        entries = [entry for entry in entries if entry[-1] != pages.WAITING]

    # Keys come in order, so dropping an entry never moves one that was placed before it.
    for key, stored, park_reason, elsewhere in zip(*flagged, strict=True):
        at = pages.find(entries, key[pages.PREFIX_LENGTH :])
        if at is None:
            continue
        record = Record.load(stored or "")
        if park_reason is None and elsewhere is None and record.not_before <= claim.claimed_at:
            claim.records[at] = record
            continue
        if stored is None:
            # The slot's time is about to move on without it.
            last_success = shared if entries[at][-1] == pages.SETTLED else None
            claim.skipped.append(Outcome(key, "skipped", Record(last_success)))
        del entries[at]

    claim.low, claim.entries, claim.ids = low, entries, pages.to_ids(entries, fleet.id_type)
    if all_settled:
        claim.last_successes = [shared] * len(entries)
    else:
        claim.last_successes = [shared if each[-1] == pages.SETTLED else None for each in entries]
    for at, record in claim.records.items():
        claim.last_successes[at] = record.last_success
