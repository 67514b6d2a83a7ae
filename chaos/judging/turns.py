"""Matches calls with the turns that they serve. Every contender is counted by these rules."""

from bisect import bisect_left
from typing import NamedTuple

from chaos import plan
from chaos.judging import schedules

# No call starts later than this after its claim.
BATCH = 1.1


class Turn(NamedTuple):
    subject: tuple
    due: float
    # The first call that served it and ran to its end, if one began before the next turn.
    call: object


def owed_turns(history, subject, horizon=plan.PERIOD):
    """Those after which it surely stayed a member, and the run went on, for `horizon` seconds."""
    if subject[0] == "plans":
        yield from _owed_on_own_schedule(history, subject, horizon)
        return
    period, _ = history.grid(subject)
    if subject[0] == "recurring":
        spans = [(history.notes["series"][-1]["at"], history.over)]
    else:
        spans = history.spans(subject)[0]
    finished = [call for call in history.calls[subject] if call.ok is not None]
    ends = [call.end for call in finished]
    for start, end in spans:
        for due in history.turns(subject, start + 1, min(end, history.over) - horizon):
            # A turn merges with a call that still holds its lease.
            at = bisect_left(ends, due)
            if at == len(ends) or finished[at].start > due + plan.PERIOD / 2:
                at = min(at, bisect_left(ends, due - plan.LEASE))
            served = at < len(ends) and finished[at].start < due + max(period, plan.PERIOD)
            yield Turn(subject, due, finished[at] if served else None)


def _owed_on_own_schedule(history, subject, horizon):
    """A turn stays owed through a change of schedule, and must be served within one PERIOD."""
    finished = [call for call in history.calls[subject] if call.ok is not None]
    spans = [(start, min(end, history.over)) for start, end in history.spans(subject)[0]]
    for due, asked_by in schedules.sure_turns(history, subject):
        if not any(start + 1 <= due <= end - horizon for start, end in spans):
            continue
        if asked_by:
            calls = (call for call in finished if call.start > asked_by.start)
        else:
            # A turn merges with a call that still holds its lease.
            calls = (call for call in finished if call.end + _time_to_report(history, call) >= due)
        call = next(calls, None)
        yield Turn(subject, due, call if call and call.start < due + plan.PERIOD else None)


def _time_to_report(history, call):
    return plan.LEASE if history.faults_within(call.start, call.end + 2, pid=call.pid) else BATCH


def lateness(history, turn):
    """Of the first try at a turn that was served, though a death may have cut that try short."""
    starts = (call.start for call in history.calls[turn.subject] if call.start >= turn.due)
    return min(next(starts, turn.call.start), turn.call.start) - turn.due


def extra_calls(history, subject):
    """Yields each call that no turn, request or failure asked for, with the calls before it."""
    period, _ = history.grid(subject)
    calls, used = history.calls[subject], set()
    asked = [e.began for e in history.edits[subject] if e.action == "ask" for _ in range(e.tries)]
    own_turns = schedules.possible_turns(history, subject) if subject[0] == "plans" else None
    for at, call in enumerate(calls):
        # The turn before counts too: a catch-up may run into the next regular turn.
        if own_turns is None:
            unused = set(history.turns(subject, call.start - 2 * period, call.start)) - used
        else:
            unused = {t for t in own_turns if call.start - 2 * period < t[0] <= call.start} - used
        reason = next((a for a in asked if call.start - 2 * period < a <= call.start), None)
        if unused:
            used.add(max(unused))
        elif reason:
            asked.remove(reason)
        else:
            yield call, calls[:at]
        if call.ok is False:
            asked.append(call.start)
