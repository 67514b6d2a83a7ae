"""Checks that listeners heard of all that the ledger shows, and of each thing once."""

from collections import defaultdict
from itertools import pairwise

from chaos import plan

# An event may take this long to be delivered, so the last ones of a run are not judged.
_DELIVERY = 2 * plan.PERIOD
# Redis rounds its clock down to the millisecond.
_ROUNDING = 0.002


def lost_events(history):
    heard = {note["event_id"]: note for note in history.notes["heard"]}
    if not heard:
        yield "no listener heard of anything"
        return
    by_subject = defaultdict(list)
    for note in sorted(heard.values(), key=lambda note: note["event_id"]):
        by_subject[note["group"], note["id"]].append(note)
    yield from _gaps(history, heard)
    for subject, kind, earliest, latest in _expected(history):
        told = (note["happened"] for note in by_subject[subject] if note["kind"] == kind)
        is_told = any(earliest - _ROUNDING <= at <= latest + _ROUNDING for at in told)
        if not is_told and latest < history.over - _DELIVERY:
            yield f"no listener heard of {kind} for {subject} between {earliest} and {latest}"
    yield from _repeats(history, by_subject)


def _gaps(history, heard):
    """Every kind has a listener, and events are numbered, so a missing number is a lost event."""
    times = {int(each.partition("-")[2]): note["happened"] for each, note in heard.items()}
    for earlier, later in pairwise([0, *sorted(times)]):
        if later > earlier + 1 and times[later] < history.over - _DELIVERY:
            yield f"events {earlier + 1} to {later - 1}, before {times[later]}, were never heard"


def _expected(history):
    """Yield each event that must have been recorded, with the times between which that was."""
    for subject in history.accounts():
        parks = (edit for edit in history.edits[subject] if edit.action == "park")
        yield from ((subject, "account_parked", edit.began, edit.ended) for edit in parks)
    for subject in _steady(history):
        # A handler is told how many failures are stored, so a change shows that a report was.
        calls = history.calls[subject]
        for at, (call, following) in enumerate(pairwise(calls)):
            if bool(call.failures) != bool(following.failures):
                kind = "account_failing" if following.failures else "account_recovered"
                yield subject, kind, calls[max(0, at - 1)].start, following.start
    for call in history.calls["recurring", "failing"]:
        if call.ok is False and not history.faults_within(call.start, call.end + 2, pid=call.pid):
            yield ("job", "failing"), "job_failed", call.start, call.end + 2


def _repeats(history, by_subject):
    for subject in _steady(history):
        for first, second in pairwise(by_subject[subject]):
            if first["kind"] == second["kind"] and second["happened"] < history.over - _DELIVERY:
                yield f"{subject} had {first['kind']} twice in a row, at {second['happened']}"


def _steady(history):
    return [(name, each) for name, each in history.accounts() if each in plan.FLEETS[name].steady]
