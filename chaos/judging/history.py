"""A ledger, read into calls, faults and edits."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from chaos import plan

KILLS = {"kill child", "kill worker", "outage", "own death", "worker exited"}
# The process lives on, but may not reach the store. A fault of the broker alone is no such cut.
CUTS = {
    *("freeze worker", "cut off worker", "kill redis", "fail over"),
    *("drop connections", "lose replies", "fill memory"),
}
# Notes of these events are about the main environment, unless they name another owner.
_OWNED = {"start", "claim", "edit", "planned", "series", "status"}


@dataclass
class Call:
    start: float
    pid: int
    since: float | None
    # For a call that never ended, the last that is known of its process.
    end: float = math.inf
    ok: bool | None = None
    # The name of what it raised.
    error: str | None = None
    process_exited: bool = False
    # It called `checkpoint`, and that returned. A kill in between leaves the outcome unknown.
    may_have_checkpointed: bool = False
    checkpointed: bool = False
    # The seconds that it gave to `next_in`.
    next_in: int | None = None
    # The failures that its account had stored.
    failures: int = 0


class Fault(NamedTuple):
    kind: str
    began: float
    ended: float
    pids: list | None


class Edit(NamedTuple):
    """It took effect at some time between the two."""

    action: str
    began: float
    ended: float
    tries: int = 1
    # The name of the schedule that an addition or a change gave.
    schedule: str | None = None


class History:
    """What concerns one environment's work, in whichever process it ran.

    Calls and edits are by subject: (fleet, id) for an account, (kind, name) for a job.
    """

    def __init__(self, notes, owner=plan.MAIN):
        self._ledger, self.owner = notes, owner
        self.notes, self.calls, self.edits = defaultdict(list), defaultdict(list), defaultdict(list)
        self._times_by_pid = defaultdict(list)
        for note in notes:
            self._times_by_pid[note["pid"]].append(note["at"])
            if _concerns(note, owner):
                self.notes[note["event"]].append(note)
        self.over = self.notes["over"][0]["at"]
        self.faults = sorted(map(self._to_fault, self.notes["fault"]), key=lambda each: each.began)
        self._latest_ends = list(accumulate((fault.ended for fault in self.faults), max))
        for note in self.notes["edit"]:
            tries, schedule = note.get("tries", 1), note.get("schedule")
            edit = Edit(note["action"], note["began"], note["at"], tries, schedule)
            for member in note["ids"]:
                self.edits[note["group"], member].append(edit)
        self._read_calls()

    @cached_property
    def staging(self):
        return History(self._ledger, plan.STAGING)

    def faults_within(self, start, end, kinds=None, pid=None):
        found = []
        for fault in self.faults[bisect_left(self._latest_ends, start) :]:
            if fault.began > end:
                break
            hits = pid is None or fault.pids is None or pid in fault.pids
            if fault.ended >= start and hits and (kinds is None or fault.kind in kinds):
                found.append(fault)
        return found

    def accounts(self):
        return [key for key in self.edits if key[0] in plan.FLEETS and key[1] is not None]

    def is_member(self, subject):
        """By its last edit."""
        edits = [edit.action for edit in self.edits[subject] if edit.action in ("add", "remove")]
        return edits[-1:] == ["add"]

    def spans(self, subject):
        """When it was surely to be called, and when surely not: two lists of (from, to)."""
        on, off, state, since = [], [], None, 0
        for edit in self.edits[subject]:
            if edit.action not in ("ask", "reschedule"):
                (on if state else off).append((since, edit.began))
                state, since = edit.action in ("add", "unpark", "resume"), edit.ended
        (on if state else off).append((since, math.inf))
        return on, off

    def turns(self, subject, start, end):
        """The instants between the two at which an account or a recurring job falls due."""
        period, phase = self.grid(subject)
        first, last = math.ceil((start - phase) / period), math.floor((end - phase) / period)
        return [phase + period * count for count in range(first, last + 1)]

    def grid(self, subject):
        """Its period, and any one of its turns."""
        group, member = subject
        if group in plan.FLEETS:
            return plan.FLEETS[group].period, plan.FLEETS[group].slot(member)
        due = next(note["due"] for note in self.notes["series"] if note["id"] == member)
        return plan.RECURRING[member][0], due

    def _to_fault(self, note):
        ended = note["at"]
        if note["kind"] == "outage":  # it lasts until the new workers have started
            ended = next((n["at"] for n in self.notes["start"] if n["at"] >= ended), self.over)
        return Fault(note["kind"], note["began"], ended, note["pids"])

    def _last_sighting(self, call):
        for note in self.notes["last seen"]:
            if note["process"] == call.pid and note["first_seen"] - 5 < call.start <= note["at"]:
                return note
        return None

    def _end_with_process(self, call):
        last = self._last_sighting(call)
        # A process may die too young to be seen. Much later, another may have the same id.
        until = last["at"] if last else call.start + 30
        if deaths := self.faults_within(call.start, until, KILLS, call.pid):
            until = deaths[0].ended
        alive = [*self._times_by_pid[call.pid], *([last["alive_at"]] if last else [])]
        seen = (at for at in alive if at <= until)
        call.end = max([*seen, *(death.began for death in deaths[:1])])
        call.process_exited = bool(deaths or (last and last["exited"]))

    def _read_calls(self):
        ends = {note["token"]: note for note in self.notes["end"]}
        checkpoints = {note["token"] for note in self.notes["checkpoint"]}
        tries = checkpoints | {note["token"] for note in self.notes["checkpointing"]}
        for note in sorted(self.notes["start"], key=lambda note: note["at"]):
            subject = note["group"], note["id"]
            call = Call(note["at"], note["pid"], note.get("since"), next_in=note.get("next_in"))
            call.failures = note.get("failures", 0)
            call.checkpointed = note["token"] in checkpoints
            call.may_have_checkpointed = note["token"] in tries
            if end := ends.get(note["token"]):
                call.end, call.ok, call.error = end["at"], end["ok"], end.get("error")
            else:
                self._end_with_process(call)
                # A call that had timed out has failed, though its thread ended with its process.
                timed_out = subject[0] == "stuck" and call.end - call.start > plan.STUCK_TIMEOUT
                if timed_out and call.process_exited:
                    call.ok = False
            self.calls[subject].append(call)


def _concerns(note, owner):
    if note["event"] in _OWNED or note.get("kind") == "outage":
        return note.get("owner", plan.MAIN) == owner
    return note.get("owner", owner) == owner
