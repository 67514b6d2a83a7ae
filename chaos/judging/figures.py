"""What a run lost and repeated, and how soon it recovered."""

import math
import statistics
from collections import Counter, defaultdict

from chaos import plan
from chaos.judging import guarantees, limits, own_tasks
from chaos.judging.turns import extra_calls, lateness, owed_turns

COMPARED = [("plain", member) for member in plan.FLEETS["plain"].steady]
# Faults that the rig did not make.
_SUFFERED = ("own death", "worker exited", "beat exited")


def side_by_side(history):
    """Of the accounts that every contender has."""
    turns = [turn for subject in COMPARED for turn in owed_turns(history, subject)]
    return {
        "faults": sum(fault.kind not in _SUFFERED for fault in history.faults),
        "minutes": round((history.over - history.notes["seed"][0]["at"]) / 60, 1),
        "refreshes due": len(turns),
        "missed": sum(not turn.call for turn in turns),
        "repeated": _repeats(history, COMPARED),
        "overlaps": sum(subject in COMPARED for subject, *_ in guarantees.overlaps(history)),
        "seconds late": _spread([t.call.start - t.due for t in turns if t.call]),
    }


def in_all(history):
    calm = list(guarantees.calm_turns(history))
    heard = history.notes["heard"]
    one_offs = [history.calls["once", note["id"]] for note in history.notes["planned"]]
    kinds = Counter(group for (group, _), calls in history.calls.items() for _ in calls)
    edits = ((subject, edit) for subject, each in history.edits.items() for edit in each)
    changes = [(subject, edit) for subject, edit in edits if edit.action == "reschedule"]
    return {
        "calls of handlers": sum(kinds[name] for name in plan.FLEETS),
        "runs of jobs": kinds["once"] + kinds["recurring"],
        "of those, in a batch": sum(note.get("in_batch", 0) for note in history.notes["start"]),
        "edits": len(history.notes["edit"]),
        "changes of schedule": len(changes),
        "of those, during a call": sum(
            any(call.start < edit.ended and edit.began < call.end for call in history.calls[each])
            for each, edit in changes
        ),
        "calls that used next_in": sum(bool(n.get("next_in")) for n in history.notes["start"]),
        "tasks of the app's own": kinds["guest"],
        "of those, judged in a calm": len([*own_tasks.sent_in_a_calm(history, guarantees.SETTLED)]),
        "hard time limits reached": len([*own_tasks.hard_limits(history)]),
        **_limits(history),
        "events heard": dict(Counter({n["event_id"]: n["kind"] for n in heard}.values())),
        "of those, repeated": len(heard) - len({note["event_id"] for note in heard}),
        "calls in the second environment": len(history.staging.notes["start"]),
        "reports collected": history.notes["collected"][0]["reports"],
        "calls repeated": _repeats(history, guarantees.timed_subjects(history)),
        "one-off jobs repeated": sum(max(0, len(calls) - 1) for calls in one_offs),
        "overlaps, those allowed included": sum(1 for _ in guarantees.overlaps(history)),
        "turns in a calm": len(calm),
        "of those, begun after their step": sum(lateness(history, turn) >= 1 for turn in calm),
        "seconds from a death to the rerun": _spread([e[2] for e in guarantees.reruns(history)]),
        "exits that the rig did not cause": dict(
            Counter(fault.kind for fault in history.faults if fault.kind in _SUFFERED)
        ),
    }


def recovery_by_kind(history):
    """Seconds from a fault's end until every refresh that was due by then has been made."""
    done_by_due = defaultdict(float)
    for subject in COMPARED:
        for turn in owed_turns(history, subject):
            done = turn.call.end if turn.call else turn.due + plan.PERIOD
            done_by_due[turn.due] = max(done_by_due[turn.due], done)
    waits = defaultdict(list)
    for fault in (fault for fault in history.faults if fault.kind not in _SUFFERED):
        dues = range(int(fault.ended) - plan.PERIOD, int(fault.ended) + 1)
        waits[fault.kind].append(max(0, max(done_by_due[due] for due in dues) - fault.ended))
    return {f"{kind} ({len(each)})": _spread(each) for kind, each in sorted(waits.items())}


def _limits(history):
    served = limits.crowd_requests(history)
    fullest = {
        name: f"{max((used for _, used in limits.window_totals(served, s)), default=0)} of {most}"
        for name, (most, s) in plan.WINDOWS.items()
    }
    return {
        "requests under keyed limits": len(history.notes["request"]),
        "of those, on the crowded key": len(served),
        "calls of its accounts": sum(len(history.calls["tenants", each]) for each in plan.CROWD),
        "its fullest windows": fullest,
        "holds of a lock": sum(len(history.calls["lock", key]) for key in range(plan.LOCKS)),
        "of those, after the other kind's": len([*limits.waits_for_the_other_kind(history)]),
        "double holds, those allowed included": len([*limits.double_holds(history)]),
    }


def _repeats(history, subjects):
    return sum(1 for subject in subjects for _ in extra_calls(history, subject))


def _spread(values):
    if not values:
        return "none"
    p99 = sorted(values)[math.ceil(0.99 * len(values)) - 1]
    return f"median {statistics.median(values):.1f}, p99 {p99:.1f}, most {max(values):.1f}"
