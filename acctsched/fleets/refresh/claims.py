"""A batch's requests to Redis: claiming it, renewing its lease, and storing its report."""

import functools
import json
import re
import secrets
import time
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, NamedTuple

from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.members import pages
from acctsched.fleets.records import UNREADABLE, Record
from acctsched.fleets.refresh.batch_sizes import MAX_AT_ONCE
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.fleets.stored import StoredFleet
from acctsched.limits.quota import name_and_key
from acctsched.runtime.lease import process_name
from acctsched.storage.brief_outages import retry_briefly
from acctsched.storage.connection import by_name
from acctsched.storage.schema import NAMESPACE_KEYS

# A claim has one of these in place of a slot if it is for a due set, or for a copy of the fleet.
INDIVIDUAL, COPY = -1, -2
REQUESTED, FIRST_RUN = NAMESPACE_KEYS["requested"], NAMESPACE_KEYS["first_runs"]
WAITLIST = NAMESPACE_KEYS["waitlist"]
# This matches one or more "last success,interval" entries of fleets/lua/lib/next_in.lua.
_SOUND_ENTRIES = re.compile(r"(?:(?:0|[1-9][0-9]*+),[1-9][0-9]*+(?:\x01|$))++")


class Outcome(NamedTuple):
    """What a report stores for one account."""

    key: str
    #: "skipped" leaves the account's history as it is. With "failed_apart", sweeps pass it over
    #: until its next try, as it fails slowly or is backing off.
    verdict: Literal["ok", "skipped", "failed", "failed_apart", "put_off", "waitlisted", "parked"]
    record: Record
    #: When to try again, why the account is parked, or what it needs of a bucket. For "ok", it is
    #: the step of any turn that the call stood for outside that turn's sweep.
    detail: int | str = ""
    #: A failure's cause. For "waitlisted", it is 1 if the call has had its turn.
    cause: int = 0


@dataclass
class Claim:
    """Leased work, with its accounts as parallel lists."""

    holder: str
    # `asked_at` is by this process's monotonic clock, and `claimed_at` by Redis's.
    asked_at: float
    claimed_at: int
    slot: int | None
    # This many processes have died while they had this work.
    deaths: int
    batch_size: int
    is_copy: bool
    #: The milliseconds by which a sweep or a `next_in` turn was overdue.
    late_by: int = 0
    #: The stored name of the due set that it is from, if any.
    due_set: str | None = None
    #: Whether more of the fleet's work was due.
    leaves_work: bool = False
    #: For accounts from the waitlist: their ids among each bucket's waiters.
    waiters: dict[str, list[str]] = field(default_factory=dict)
    #: The texts of its accounts' own schedules, by number.
    schedules: dict[int, str] = field(default_factory=dict)
    #: When the sweep began that a range is part of. It is None for an extra sweep.
    sweep_began: int | None = None
    #: For accounts that have called `next_in`: the step of their turn, and their intervals.
    turn: int | None = None
    intervals: list[int] = field(default_factory=list)
    ids: list[Any] = field(default_factory=list)
    has_corrupt_ids: bool = False
    last_successes: list[int | None] = field(default_factory=list)
    # Only some accounts have a record or a cursor, so these two are by position.
    records: dict[int, Record] = field(default_factory=dict)
    cursors: dict[int, str] = field(default_factory=dict)
    # These individual accounts have joined since their slot's last turn.
    unswept: set[int] = field(default_factory=set)
    # For rescheduled accounts: the turn that their old schedule owes them, and the change's step.
    owed_turns: dict[int, tuple[int | None, int]] = field(default_factory=dict)
    skipped: list[Outcome] = field(default_factory=list)
    # This is the key after which a range begins. It is None for individual accounts.
    low: str | None = None
    # These are keys for individual accounts, and page entries for a range.
    entries: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._prefix = "" if self.slot is None else pages.slot_prefix(self.slot)
        self.record_of_success = Record(self.claimed_at)

    @property
    def starts_with_crasher(self) -> bool:
        """Whether its first account has killed or blocked a process since it last succeeded."""
        return 0 in self.records and self.records[0].alone

    @functools.cached_property
    def passes(self) -> Literal["none", "quotas", "all"]:
        """Which waitlists its calls need not join, for `Taker.passes`. Requests join none."""
        if self.due_set != WAITLIST:
            return "all" if self.due_set == REQUESTED else "none"
        is_for_quotas = self.waiters and all(name_and_key(each)[1] is None for each in self.waiters)
        return "quotas" if is_for_quotas else "all"

    def key(self, at: int) -> str:
        """Return the key of the account at this position."""
        return self._prefix + self.entries[at][:-1] if self._prefix else self.entries[at]

    def record(self, at: int) -> Record:
        """Return the account's record: its own, or the one that its last success implies."""
        interval = self.intervals[at] if self.intervals else 0
        return self.records.get(at) or Record(self.last_successes[at], interval=interval)

    def was_failing(self, at: int) -> bool:
        """Whether the account's last call before this claim failed."""
        return at in self.records and self.records[at].failures > 0


@dataclass(kw_only=True)
class Report:
    """What report_batch.lua stores, and what it hands back to be claimed again."""

    #: A batch's reports are numbered from 1, so that a repeat of one changes nothing.
    number: int
    outcomes: list[Outcome] = field(default_factory=list)
    cursors: dict[str, str] = field(default_factory=dict)
    #: The parallel lists `keys`, `intervals` and `turns` of the successes that called `next_in`.
    next_in: dict[str, list[str]] = field(default_factory=lambda: {"keys": []})
    succeeded: int = 0
    failed: int = 0
    put_off: int = 0
    # The breaker counts calls, where a bulk list is one. `canary` is the last success's key.
    calls_ok: int = 0
    first_failures: int = 0
    repeat_failures: int = 0
    canary: str | None = None
    #: This is 1 if a healthy account's call has timed out and blocked its process meanwhile.
    stalls: int = 0
    calls: int = 0
    busy_us: int = 0
    #: By cause: a traceback, and as JSON where it was raised and its status.
    tracebacks: dict[int, tuple[str, str]] = field(default_factory=dict)
    batch_size: int
    # The rest of a range begins after this key. Individual accounts are listed in `unstarted`.
    resume_after: str | None = None
    unstarted: list[str] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)
    # The batch's count of deaths is raised to at least this.
    deaths: int = 0


def claim_batch(
    fleet: StoredFleet,
    definition: FleetDefinition,
    *,
    ticket: int,
    room: int,
    may_copy: bool = True,
    only_reruns: bool = False,
) -> tuple[Claim | None, Wakeups]:
    """Lease the oldest due work.

    `room` is how many calls could start now. With none, it only passes the wake-up on.
    """
    bulk, holders = definition.bulk or 1, list[str]()

    def claim_as_new_holder(_: bool) -> tuple[Claim | None, Wakeups]:
        # An earlier try may have leased work though its reply was lost. This one hands that back.
        abandoned, holder = holders.copy(), secrets.token_hex(8)
        holders.append(holder)
        asked_at = time.monotonic()
        reply = fleet.run(
            "fleets/claim_batch",
            holder=holder,
            abandoned=abandoned or None,
            ticket=ticket,
            worker=process_name(),
            room=min(room * bulk, MAX_AT_ONCE),
            group=definition.group,
            bulk=bulk,
            may_copy=may_copy,
            only_reruns=only_reruns,
        )
        return _load_claim(fleet, holder, asked_at, reply)

    return retry_briefly(fleet.store, claim_as_new_holder)


def _load_claim(
    fleet: StoredFleet, holder: str, asked_at: float, reply: list[Any]
) -> tuple[Claim | None, Wakeups]:
    found = by_name(reply)
    wakeups = Wakeups.load(fleet.name, found["wakeups"])
    if "claim" not in found:
        return None, wakeups
    head = by_name(found["claim"])
    claim = Claim(
        holder=holder,
        asked_at=asked_at,
        claimed_at=head["now"],
        slot=None if head["slot"] < 0 else head["slot"],
        deaths=head["deaths"],
        batch_size=head["batch_size"],
        is_copy=head["slot"] == COPY,
        late_by=head["now"] - head.get("due_at", head["now"]),
        due_set=head.get("due_set"),
        leaves_work=wakeups.has_work,
        schedules=dict(by_name(head.get("schedules", ()))),  # type: ignore[arg-type]
    )
    for bucket, waiter in head.get("waiters", ()):
        claim.waiters.setdefault(bucket, []).append(waiter)
    if "next_in" in found:
        _fill_with_next_in(claim, fleet, **by_name(found["next_in"]))
    elif head["slot"] == INDIVIDUAL:
        _fill_with_individuals(claim, fleet, **by_name(found["irregular"]))
    elif not claim.is_copy:
        _fill_with_range(claim, fleet, by_name(found["irregular"]), by_name(found["range"]))
    claim.has_corrupt_ids = fleet.id_type is int and str in set(map(type, claim.ids))
    if head.get("has_cursors") and claim.ids:
        _fill_with_cursors(claim, fleet)
    return claim, wakeups


def report_batch(fleet: StoredFleet, holder: str, report: Report) -> Wakeups | None:
    """Store a report. Repeating it is safe. Return None if the lease is lost."""
    bulk: list[str | int] = []
    for key, verdict, record, detail, cause in report.outcomes:
        last_success = -1 if record.last_success is None else record.last_success
        bulk += key, verdict, record.dump(), detail, cause, last_success
    bulk += chain.from_iterable(report.cursors.items())
    named = vars(report) | {"outcomes": len(report.outcomes), "cursors": None}
    reply = fleet.run("fleets/report_batch", *bulk, holder=holder, **named)
    return Wakeups.load(fleet.name, reply) if reply else None


def renew_batch(fleet: StoredFleet, holder: str) -> Literal["go", "stop"] | None:
    """Return whether calls may go on starting, or None if the lease is lost."""
    reply: Literal["go", "stop"] | None = fleet.run("fleets/renew_batch", holder=holder)
    return reply


def save_checkpoint(fleet: StoredFleet, claim: Claim, at: int, cursor: str) -> bool:
    """Store an account's cursor. Return False if the lease is lost."""
    return bool(
        fleet.run("fleets/checkpoint", holder=claim.holder, key=claim.key(at), cursor=cursor)
    )


def _fill_with_cursors(claim: Claim, fleet: StoredFleet) -> None:
    """Read cursors outside the claim's script. The lease already keeps others from writing them."""
    if claim.slot is None:
        tokens = list(map(pages.token_of_key, claim.entries))
    else:
        tokens = [entry[:-1] for entry in claim.entries]
    with fleet.store.translate_errors():
        stored = fleet.store.client.hmget(fleet.cursors_key, tokens)
    claim.cursors = {at: str(cursor) for at, cursor in enumerate(stored) if cursor}


def _fill_with_next_in(
    claim: Claim, fleet: StoredFleet, keys: str, entries: str, turn: int
) -> None:
    claim.entries, claim.turn = keys.split(pages.SEPARATOR), turn
    claim.ids = fleet.ids_of(claim.entries)
    if not _SOUND_ENTRIES.fullmatch(entries):
        each = entries.split(pages.SEPARATOR)
        for at in (at for at, entry in enumerate(each) if not _SOUND_ENTRIES.fullmatch(entry)):
            claim.records[at], each[at] = Record(error=UNREADABLE), "null,0"
        entries = pages.SEPARATOR.join(each)
    numbers = json.loads(f"[{entries.replace(pages.SEPARATOR, ',')}]")
    claim.last_successes, claim.intervals = numbers[::2], numbers[1::2]


def _fill_with_individuals(
    claim: Claim,
    fleet: StoredFleet,
    keys: list[str],
    records: list[str | None],
    parked: list[str | None],
    unswept: list[int | None],
    owed_turns: list[str | None],
) -> None:
    columns = zip(keys, records, parked, unswept, owed_turns, strict=True)
    for key, stored, park_reason, is_unswept, owed in columns:
        record = Record.load(stored or "")
        # A sweep or a request may have made a newcomer's first run since it was listed.
        is_served = claim.due_set == FIRST_RUN and record != Record()
        if (
            stored
            and park_reason is None
            and record.not_before <= claim.claimed_at
            and not is_served
        ):
            claim.records[len(claim.entries)] = record
            if owed:
                turn, changed_in = map(int, owed.split(","))
                claim.owed_turns[len(claim.entries)] = turn or None, changed_in
            if is_unswept:
                claim.unswept.add(len(claim.entries))
            claim.entries.append(key)
            claim.last_successes.append(record.last_success)
    claim.ids = fleet.ids_of(claim.entries)


def _fill_with_range(
    claim: Claim, fleet: StoredFleet, irregular: dict[str, Any], part: dict[str, Any]
) -> None:
    """Cut the range out of its pages, and drop the accounts that the sweep must skip."""
    low, shared = part["low"], part.get("shared")
    entries, all_swept = _entries_in(part)

    # Keys come in order, so dropping an entry never moves one that was placed before it.
    columns = (irregular[name] for name in ("keys", "records", "parked", "elsewhere"))
    for key, stored, park_reason, elsewhere in zip(*columns, strict=True):
        at = pages.find(entries, pages.token_of_key(key))
        if at is None:
            continue
        if stored and elsewhere is not None:
            del entries[at]
            continue
        record = Record.load(stored or "")
        # An extra sweep has no need to call an account that has succeeded since it was asked for.
        is_served = (
            part.get("asked_at") is not None and (record.last_success or 0) > part["asked_at"]
        )
        is_free = park_reason is None and elsewhere is None
        if is_free and record.not_before <= claim.claimed_at and not is_served:
            claim.records[at] = record
            continue
        if stored is None:
            # This sweep skips the account. It needs its own record, or it would inherit the slot's
            # new last_success.
            last_success = pages.implied_last_success(entries[at], shared)
            claim.skipped.append(Outcome(key, "skipped", Record(last_success)))
        del entries[at]

    claim.sweep_began = part.get("began")
    claim.low, claim.entries, claim.ids = low, entries, pages.to_ids(entries, fleet.id_type)
    if all_swept:
        claim.last_successes = [shared] * len(entries)
    else:
        claim.last_successes = [pages.implied_last_success(each, shared) for each in entries]
    for at, record in claim.records.items():
        claim.last_successes[at] = record.last_success


def _entries_in(part: dict[str, Any]) -> tuple[list[str], bool]:
    """Return the entries of a range that its sweep is for, and whether none is new to sweeps."""
    entries, sweep, all_swept = list[str](), part["sweep"], True
    index = map(pages.PageIndexEntry.load, part["entries"])
    for indexed, text in zip(index, part["pages"], strict=True):
        entries += pages.read_entries(text, sweep - indexed.sweep)
        all_swept &= sweep - indexed.sweep > 1
    if high_token := pages.token_of_key(part["high"]):
        del entries[pages.position_after(entries, high_token) :]
    del entries[: pages.position_after(entries, pages.token_of_key(part["low"]))]
    if not all_swept:
        entries = [entry for entry in entries if entry[-1] != pages.NEW]
    if part["left_out"]:
        left_out = set(part["left_out"].split(pages.SEPARATOR))
        entries = [entry for entry in entries if entry[:-1] not in left_out]
    return entries, all_swept
