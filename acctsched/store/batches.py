"""Claims batches of accounts under a lease, and reports how they went."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from acctsched.rules.records import Record
from acctsched.store import pages
from acctsched.store.fleets import StoredFleet
from acctsched.store.wakeups import INDIVIDUAL, Wakeups


class Outcome(NamedTuple):
    key: str
    verdict: Literal["ok", "failed", "skipped"]
    record: Record
    retry_at: int | None = None


@dataclass
class Claim:
    """The accounts to call, as parallel lists."""

    holder: str
    claimed_at: int
    slot: int | None
    # Processes that have died holding this work. From one on, a claim is a single account.
    deaths: int
    batch_size: int
    ids: list[Any] = field(default_factory=list)
    last_successes: list[int | None] = field(default_factory=list)
    # By position, for the accounts that have one.
    records: dict[int, Record] = field(default_factory=dict)
    skipped: list[Outcome] = field(default_factory=list)
    # Where a range begins; None for individual accounts.
    low: str | None = None
    # Keys for individual accounts, page entries for a range.
    entries: list[str] = field(default_factory=list)

    def key(self, position: int) -> str:
        entry = self.entries[position]
        return entry if self.slot is None else pages.slot_prefix(self.slot) + entry[:-1]


@dataclass(kw_only=True)
class Report:
    number: int
    outcomes: list[Outcome]
    succeeded: int
    failed: int
    batch_size: int
    resume_after: str | None
    unstarted: list[str]
    running: list[str]
    stuck: list[str]
    alone: bool


def claim_batch(
    fleet: StoredFleet, *, ticket: int, like: Claim | None
) -> tuple[Claim | None, Wakeups]:
    """Lease the oldest due work; after `like`, only if that is more of the same slot."""
    holder = secrets.token_hex(8)
    only = like and (INDIVIDUAL if like.slot is None else like.slot)
    reply = fleet.run("fleets/claim_batch", holder=holder, ticket=ticket, only=only)
    wakeups = Wakeups.load(fleet.name, reply[0])
    if len(reply) == 1:
        return None, wakeups
    now, slot, deaths, batch_size = reply[1]
    claim = Claim(holder, now, None if slot == INDIVIDUAL else slot, deaths, batch_size)
    if claim.slot is None:
        _fill_with_individuals(claim, fleet, *reply[2][:3])
    else:
        _fill_with_range(claim, fleet, reply[2], *reply[3])
    return claim, wakeups


def report_batch(fleet: StoredFleet, holder: str, report: Report) -> Wakeups | None:
    """Safe to repeat. None means that the lease is lost and the report rejected."""
    bulk: list[str | int] = []
    for key, verdict, record, retry_at in report.outcomes:
        bulk += key, verdict, record.dump(), "" if retry_at is None else retry_at
    named = {name: value for name, value in vars(report).items() if name != "outcomes"}
    reply = fleet.run("fleets/report_batch", *bulk, holder=holder, **named)
    return Wakeups.load(fleet.name, reply) if reply else None


def renew_batch(fleet: StoredFleet, holder: str) -> bool:
    return bool(fleet.run("fleets/renew_batch", holder=holder))


def _fill_with_individuals(
    claim: Claim,
    fleet: StoredFleet,
    keys: list[str],
    records: list[str | None],
    parked: list[str | None],
) -> None:
    for key, stored, park_reason in zip(keys, records, parked, strict=True):
        if stored and park_reason is None:
            record = claim.records[len(claim.entries)] = Record.load(stored)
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
    for key, stored, park_reason, holder in zip(*flagged, strict=True):
        at = pages.find(entries, key[pages.PREFIX_LENGTH :])
        if at is None:
            continue
        if park_reason is None and holder is None:
            claim.records[at] = Record.load(stored or "")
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
