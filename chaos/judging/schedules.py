"""The turns of an account of the fleet "plans", by its edits and by what its calls asked for.

The ledger cannot show the instant at which a change took effect. So there are turns that an
account surely had, which must be served, and a few more that it possibly had, which excuse a call.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from chaos import plan
from chaos.judging.history import CUTS, KILLS, Call, Edit

# acctsched's start of a call, from which `next_in` counts, may be this far from the ledger's.
_START_ERROR = 0.5


class _Stretch(NamedTuple):
    """A schedule, from the edit that gave it to the one that replaced it."""

    schedule: plan.AccountSchedule
    given: Edit
    replaced: Edit


class _Wait(NamedTuple):
    """After a success that called `next_in`, until the next call or an edit that ends it."""

    call: Call
    next_start: float
    # The first edit during or after the call, but for a request.
    edit: Edit
    # When the first request began that the call may not have served.
    asked_at: float
    # An earlier change may have waited for this call, or its outcome may not have been stored.
    is_in_doubt: bool

    def turn(self, error):
        return math.ceil(self.call.start + error + self.call.next_in)


_NEVER = Edit("none", math.inf, math.inf)


def sure_turns(history, subject):
    """Yield each with the call that asked for it with `next_in`, or with None."""
    waits, before, back_at = _waits(history, subject), None, 0
    removals = [edit.ended for edit in history.edits[subject] if edit.action == "remove"]
    for schedule, given, replaced in _stretches(history, subject):
        start, held_up = given.ended + 1, _longest_sweep(history, given.began, given.ended)
        # A change waits while the account's old slot is leased, even if that makes no call for it.
        if before and before.turns(subject[1], given.began - held_up, given.ended):
            start += held_up
        # One that comes back in mid-call on another schedule waits until that call has timed out.
        if any(given.began - held_up < removed <= given.ended for removed in removals):
            start += plan.TIMEOUT + plan.LEASE
        back_at = max(start, back_at) if given.action == "reschedule" else start
        for due in schedule.turns(subject[1], back_at, min(replaced.began, history.over)):
            if not any(w.call.start < due < min(w.next_start, w.edit.ended + 1) for w in waits):
                yield due, None
        before = schedule
    for wait in waits:
        if not wait.is_in_doubt and (due := wait.turn(_START_ERROR)) < wait.edit.began:
            yield due, wait.call


def possible_turns(history, subject):
    """Return each as its instant and what it comes from, as two may fall in one step."""
    waits, turns = _waits(history, subject), set()
    for number, (schedule, start, end) in enumerate(_widened_stretches(history, subject)):
        for due in schedule.turns(subject[1], start, end):
            if not any(_surely_replaces(history, wait, due) for wait in waits):
                turns.add((due, number))
    for wait in waits:
        due, edit = wait.turn(-_START_ERROR), wait.edit
        if edit is _NEVER or due < edit.ended + _longest_sweep(history, edit.began, edit.ended):
            turns.add((due, -wait.call.start))
    return turns


def earliest_sweep(history, subject, claimed):
    """Return when the sweep can have begun of a call that was claimed then."""
    last_turns = (
        schedule.turns(subject[1], claimed - schedule.period, claimed)[-1]
        for schedule, start, end in _widened_stretches(history, subject)
        if start <= claimed <= end
    )
    return min([claimed - _longest_sweep(history, claimed, claimed), *last_turns])


def last_given(history, subject):
    return _stretches(history, subject)[-1].schedule


def _stretches(history, subject):
    edits = [edit for edit in history.edits[subject] if edit.action in ("add", "reschedule")]
    return [
        _Stretch(plan.SCHEDULES[given.schedule], given, replaced)
        for given, replaced in pairwise([*edits, _NEVER])
    ]


def _widened_stretches(history, subject):
    """An account may join a slot whose sweep is late, and may wait for a lease to leave one."""
    for schedule, given, replaced in _stretches(history, subject):
        start = given.began - _longest_sweep(history, given.began, given.ended)
        end = replaced.ended + _longest_sweep(history, replaced.began, replaced.ended)
        yield schedule, start, min(end, history.over)


def _waits(history, subject):
    edits = [edit for edit in history.edits[subject] if edit.action != "ask"]
    requests = [edit for edit in history.edits[subject] if edit.action == "ask"]
    calls, waits = history.calls[subject], []
    for call, following in pairwise([*calls, None]):
        if call.ok and call.next_in:
            since = call.start - _longest_sweep(history, call.start, call.start)
            is_in_doubt = any(
                edit.action != "add" and since < edit.ended and edit.began <= call.start
                for edit in edits
            ) or bool(history.faults_within(call.start, call.end + 2, KILLS | CUTS, call.pid))
            edit = next((edit for edit in edits if edit.began > call.start), _NEVER)
            asked_at = next((each.began for each in requests if each.ended > since), math.inf)
            next_start = following.start if following else math.inf
            waits.append(_Wait(call, next_start, edit, asked_at, is_in_doubt))
    return waits


def _surely_replaces(history, wait, due):
    """A late sweep may still call an account whose `next_in` has ended since its turn."""
    ends = min(wait.turn(-_START_ERROR), wait.edit.began, wait.asked_at)
    is_within = wait.call.end < due < ends - _longest_sweep(history, due, due)
    return is_within and not wait.is_in_doubt


def _longest_sweep(history, start, end):
    """How long a slot may stay due or leased about then. A handler's own death costs one lease."""
    faults = history.faults_within(start - plan.PERIOD, end + plan.LEASE)
    return plan.PERIOD if any(each.kind != "own death" for each in faults) else plan.LEASE + 2
