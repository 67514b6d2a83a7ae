"""A run passes only if it really met the conditions that it is meant to be made under."""

from chaos import plan
from chaos.judging import limits
from chaos.judging.own_tasks import hard_limits


def unmet(history):
    [collected] = history.notes["collected"]
    for name, count in collected["reports"].items():
        if not count:
            yield f"the stand-in for {name} received nothing"
    started = {note.get("kind") for note in history.notes["start"]}
    for kind in sorted(plan.OWN_TASKS.keys() - started):
        yield f"the app's own task {kind!r} never ran"
    if not any(note.get("error") == "SoftTimeLimitExceeded" for note in history.notes["end"]):
        yield "no task reached its soft time limit"
    if not any(note.get("in_batch") for note in history.notes["start"]):
        yield "no job ran in a batch"
    changed_by = {note.get("by") for note in history.notes["edit"] if note["ids"]}
    for way in sorted({"reschedule", "sync"} - changed_by):
        yield f"no schedule was changed by {way}"
    if not any(note.get("next_in") for note in history.notes["start"]):
        yield "no call used next_in"
    if not any(hard_limits(history)):
        yield "no task reached its hard time limit"
    yield from _unmet_by_limits(history)


def _unmet_by_limits(history):
    crowd = (call for member in plan.CROWD for call in history.calls["tenants", member])
    if not any(call.error == "RetryAfter" for call in crowd):
        yield "no account went on the crowded key's waitlist"
    if not any(limits.waits_for_the_other_kind(history)):
        yield "no handler and task ever wanted one lock at once"
    holds = (hold for key in range(plan.LOCKS) for hold in history.calls["lock", key])
    if not any(hold.end - hold.start > plan.LEASE for hold in holds):
        yield "no lock was held for longer than the lease"
