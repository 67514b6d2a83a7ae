"""What the app's own tasks and acctsched's calls must not do to each other."""

from collections import defaultdict

from chaos import plan
from chaos.judging.history import CUTS, KILLS


def sent_in_a_calm(history, seconds):
    """A handler that kills its own process is running in it, so no task of the app's is."""
    for note in history.notes["sent"]:
        faults = history.faults_within(note["at"] - seconds, note["at"] + seconds)
        if all(fault.kind == "own death" for fault in faults):
            yield note


def hard_limits(history):
    """The process and the instant of each hard time limit that a task lived to reach."""
    for note in history.notes["start"]:
        if note.get("kind") == "hard limit":
            limit = note["at"] + plan.HARD_LIMIT
            # Celery's clock starts before the task's first line, and exits are seen late.
            if history.calls["guest", note["id"]][-1].end > limit - 0.3:
                yield note["pid"], limit


def calls_killed_by_hard_limits(history):
    limits = defaultdict(list)
    for pid, at in hard_limits(history):
        limits[pid].append(at)
    for subject in history.accounts():
        for call in history.calls[subject]:
            reached = (at for at in limits[call.pid] if call.start - 30 < at < call.end + 0.3)
            if any(reached) and _was_ended_without_a_fault(history, call):
                yield f"{subject} was killed at {call.end} by a time limit of the app's own task"


def accounts_blamed_for_hard_limits(history):
    limits = [at for _, at in hard_limits(history)]
    for note in history.notes["flagged"]:
        subject, end = (note["group"], note["id"]), note["failed_at"]
        start = end - plan.PERIOD
        is_suspect = subject not in plan.BROKEN and any(start < at < end for at in limits)
        if is_suspect and not _may_have_lost_a_lease(history, subject, start, end):
            yield f"sound account {subject} was flagged at {end}: {note['error']}"


def _was_ended_without_a_fault(history, call):
    if call.error == "CancelledError":
        causes = KILLS | CUTS
    elif call.ok is None and call.process_exited:
        # A process that was frozen past its lease ends itself when it wakes.
        causes = KILLS | {"freeze worker"}
    else:
        return False
    return not history.faults_within(call.end - 1, call.end + 0.3, causes, call.pid)


def _may_have_lost_a_lease(history, subject, start, end):
    pids = {call.pid for call in history.calls[subject] if start < call.start < end}
    faults = history.faults_within(start, end, KILLS | CUTS)
    return any(fault.kind != "own death" or pids & set(fault.pids) for fault in faults)
