"""One check for each guarantee. Each yields a line for every violation."""

import math
from collections import defaultdict
from itertools import pairwise, takewhile

from chaos import plan
from chaos.judging import environments, events, limits, own_tasks, schedules
from chaos.judging.history import CUTS, KILLS
from chaos.judging.turns import BATCH, extra_calls, lateness, owed_turns

# Allowed beyond a time bound, for a machine that is busy starting processes.
SLACK = 1
# After so long without a fault, everything must be on time again.
SETTLED = 10
_CELERYS_KEYS = ("celery", "_kombu.", "unacked")
_ALLOWED_KEYS = (
    *("acctsched:", *_CELERYS_KEYS),
    *(plan.STAGING_KEY_PREFIX + key for key in _CELERYS_KEYS),
)


def on_time(history):
    turns = list(calm_turns(history))
    if not turns:
        yield "the run had no calm in which to judge this"
    for turn in turns:
        if (late := lateness(history, turn)) > 1 + SLACK:
            yield f"{turn.subject} began {late:.1f} s after {turn.due}"


def never_early_or_lost(history):
    yield from _each_turn_is_served_once(history)
    yield from _changing_fleet_goes_on(history)
    yield from _one_offs_run_once(history)


def bounded_recovery(history):
    for outage in history.faults_within(0, history.over, {"outage"}):
        for name in ("plain", "threads", "async", "bulk"):
            began = _catch_up_after(history, outage, name)
            for rank, at in enumerate(sorted(began)):
                # A sweep opened as one step ends makes its first call in the next.
                if rank >= plan.CATCH_UP * (int(at) - int(min(began) - 0.2) + 1):
                    yield f"overdue slot {rank + 1} of {name!r} began too soon after {outage.ended}"
            if any(later < earlier - SLACK for earlier, later in pairwise(began)):
                yield f"overdue slots of {name!r} were not taken oldest first after {outage.ended}"
    for note in history.notes["queue"]:
        if note["refreshes"] > 20 * len(plan.FLEETS):
            yield f"{note['refreshes']} refresh messages waited in the broker at {note['at']}"


def failures_flagged(history):
    [final] = history.notes["final"]
    errors = {(fleet, member): error for fleet, member, error in final["errors"]}
    for subject, reason in plan.BROKEN.items():
        if reason not in errors.get(subject, ""):
            yield f"broken account {subject} has the error {errors.get(subject)!r}"
        if not any(call.start > history.over - 3 * plan.PERIOD for call in history.calls[subject]):
            yield f"broken account {subject} is no longer called"
    for subject in errors.keys() - plan.BROKEN.keys():
        yield f"sound account {subject} is flagged: {errors[subject]}"
    if "no disk" not in (final["job_errors"]["failing"] or ""):
        yield "the failing job is not flagged"
    yield from own_tasks.calls_killed_by_hard_limits(history)
    yield from own_tasks.accounts_blamed_for_hard_limits(history)


def one_at_a_time(history):
    for subject, first, second in overlaps(history):
        if not _was_cut_off(history, first, second.start):
            yield f"{subject} overlapped itself at {second.start}"
    for subject, call, wait in reruns(history):
        others = history.faults_within(call.end - plan.LEASE, call.end + wait)
        if wait > plan.LEASE + 1 + SLACK and len(others) == 1 and others[0].kind != "outage":
            yield f"{subject} ran again only {wait:.1f} s after its process died at {call.end}"


def safe_since(history):
    for subject in history.accounts():
        # These are the calls of the latest successful refresh, and of the one still to be stored.
        refresh, unfinished = [], []
        for call in history.calls[subject]:
            if call.since and call.since > _latest_since(history, subject, refresh, call):
                yield f"{subject} was given the unsafe last_success {call.since} at {call.start}"
            elif refresh and _is_too_old(history, subject, refresh, call):
                yield f"{subject} was given the old last_success {call.since} at {call.start}"
            if call.ok:
                refresh = [*unfinished, call]
            if call.ok and not _may_run_again(history, call):
                unfinished = []
            elif call.may_have_checkpointed or call.error == "RetryAfter":
                unfinished = [*unfinished, call]


def edits_stick(history):
    for subject, calls in list(history.calls.items()):
        stops = history.spans(subject)[1][1:] + history.spans((subject[0], None))[1][1:]
        for call in calls:
            stopped = any(start + 2 < call.start < end for start, end in stops)
            if stopped and not history.faults_within(call.start - 1, call.start, CUTS, call.pid):
                yield f"{subject} was called at {call.start}, though removed, parked or paused"
    [final] = history.notes["final"]
    members = {(name, each) for name, ids in final["members"].items() for each in ids}
    for subject in members | set(history.accounts()):
        if (subject in members) != history.is_member(subject):
            yield f"the membership of {subject} is not what its last edit left"
    for member, in_words in final["schedules"]:
        if in_words != schedules.last_given(history, ("plans", member)).in_words:
            yield f"{('plans', member)} has the schedule {in_words!r}, not that of its last edit"
    for name, due in final["next_due"].items():
        if not history.turns(("recurring", name), due - 0.002, due + 0.002):
            yield f"deploys have moved job {name!r}"


def good_guest(history):
    [final] = history.notes["final"]
    most = len(history.accounts()) + len(history.notes["planned"]) + 300
    for key, size in final["keys"].items():
        if not key.startswith(_ALLOWED_KEYS) or size > most:
            yield f"the key {key!r}, of size {size}, is outside the prefix or too large"
    if final["settings"] != ["beat_schedule"]:
        yield f"mounting changed the settings {final['settings']}"
    for note in own_tasks.sent_in_a_calm(history, SETTLED):
        if (runs := len(history.calls["guest", note["id"]])) != 1:
            yield f"the app's own task {note['kind']!r}, sent at {note['at']}, ran {runs} times"


def claimed_or_not_run(history):
    if not history.notes["claim"]:
        yield "no job could ask whether its run was claimed"
    for each in (history, history.staging):
        for note in each.notes["claim"]:
            if not note["claimed"] and not _may_have_lost_its_claim(each, note):
                yield f"{note['group'], note['id']} ran at {note['at']} without a claim"


def own_work_only(history):
    staging = history.staging
    for each in (history, staging):
        yield from environments.calls_in_the_wrong_place(each)
        yield from environments.miscounts(each)
    if not staging.notes["start"]:
        yield "none of the second environment's work ran"
    for line in (*_each_turn_is_served_once(staging), *_one_offs_run_once(staging)):
        yield f"in the second environment, {line}"


def nothing_unattended(history):
    for during, expected in {"outage": (1, "unhealthy"), "calm": (0, "healthy")}.items():
        notes = [note for note in history.notes["health"] if note["during"] == during]
        if not notes:
            yield f"health was not asked in any {during}"
        for note in notes:
            if (note["code"], note["state"]) != expected:
                answer = f"{note['state']!r} with exit code {note['code']}"
                yield f"health said {answer} in the {during} at {note['at']}: {note['problems']}"


def fair(history):
    yield from limits.starved_accounts(history)
    yield from limits.idle_crowded_key(history, calms(history))
    yield from limits.accounts_held_up_by_the_crowd(history, calm_turns(history))


def one_holder_at_a_time(history):
    yield from limits.locks_held_twice(history)
    yield from limits.locks_never_given_back(history, calms(history))


CHECKS = {
    1: on_time,
    2: never_early_or_lost,
    3: bounded_recovery,
    4: failures_flagged,
    5: one_at_a_time,
    6: safe_since,
    7: edits_stick,
    8: good_guest,
    9: claimed_or_not_run,
    10: own_work_only,
    11: nothing_unattended,
    12: fair,
    13: events.lost_events,
    "windows": limits.exceeded_windows,
    "locks": one_holder_at_a_time,
}


def calms(history):
    """The end of each calm, by which everything has settled, as (from, to)."""
    ends = [note["at"] for note in history.notes["health"] if note["during"] == "calm"]
    return [(end - SETTLED, end) for end in ends]


def timed_subjects(history):
    accounts = [subject for subject in history.accounts() if subject[0] != "changing"]
    accounts = [subject for subject in accounts if not plan.is_crowded(subject)]
    return accounts + [("recurring", note["id"]) for note in history.notes["series"]]


def calm_turns(history):
    """A handler that ends its own process delays only what that process held."""
    subjects = (each for each in timed_subjects(history) if each[0] not in ("broken", "quick"))
    for subject in subjects:
        for turn in owed_turns(history, subject, horizon=6):
            faults = history.faults_within(turn.due - SETTLED, turn.due + 2)
            is_calm = all(fault.kind == "own death" and fault.ended < turn.due for fault in faults)
            if is_calm and turn.call:
                yield turn


def overlaps(history):
    for subject, calls in history.calls.items():
        longest = calls[0] if calls else None
        for call in calls[1:] if subject[0] not in ("guest", "lock") else ():
            if call.start < longest.end:
                yield subject, longest, call
            longest = max(longest, call, key=lambda each: each.end)


def reruns(history):
    """For each call that a death cut short, the seconds until the next began."""
    for subject, calls in history.calls.items():
        actions = {edit.action for edit in history.edits.get(subject, ())}
        is_edited = actions - {"add", "reschedule"}
        is_timed = subject[0] not in ("guest", "lock", "changing", "broken")
        if is_timed and not is_edited and not plan.is_crowded(subject):
            cut = (pair for pair in pairwise(calls) if pair[0].ok is None)
            yield from ((subject, call, max(0, again.start - call.end)) for call, again in cut)


def _each_turn_is_served_once(history):
    for subject in timed_subjects(history):
        if subject != ("broken", plan.DIES):
            lost = (turn for turn in owed_turns(history, subject) if _is_lost(history, turn))
            yield from (f"{subject} lost its turn at {turn.due}" for turn in lost)
        for call, earlier in extra_calls(history, subject):
            if not any(_may_run_again(history, each) for each in earlier[-2:]):
                yield f"{subject} was called early or again at {call.start}, with no fault to blame"


def _catch_up_after(history, outage, name):
    """When each slot that fell due during the outage had its first call, in order of turn."""
    fleet, starts = plan.FLEETS[name], defaultdict(list)
    for member in fleet.steady:
        calls = history.calls[name, member]
        # Not the retries and reruns, which wait for no sweep.
        if all(call.ok for call in calls if outage.began - plan.PERIOD < call.start < outage.ended):
            starts[fleet.slot(member)] += [c.start for c in calls if c.start >= outage.ended]
    steps = range(math.ceil(outage.began) + 1, int(outage.ended))[: plan.PERIOD // 2]
    return [min(starts[step % plan.PERIOD]) for step in steps if starts[step % plan.PERIOD]]


def _is_lost(history, turn):
    """It may merge with the next turn if its call and then the rerun were killed, or no worker
    was up until that was near."""
    if turn.call:
        return False
    following = turn.due + plan.PERIOD
    tries = [call for call in history.calls[turn.subject] if turn.due <= call.start < following]
    outages = history.faults_within(following - plan.LEASE, following, {"outage"})
    return len(tries) < 2 and not any(each.began < turn.due + plan.LEASE for each in outages)


def _may_run_again(history, call):
    """In flight or under two seconds old when its process died or lost Redis."""
    return call.ok is None or history.faults_within(
        call.start, call.end + 2, KILLS | CUTS, call.pid
    )


def _was_cut_off(history, call, until):
    cuts = history.faults_within(call.start - BATCH, until, CUTS, call.pid)
    # A lease is renewed when a tenth of it has gone.
    return cuts and until - cuts[0].began > 0.8 * plan.LEASE


def _may_have_lost_its_claim(history, note):
    """Between the claim and the question, its job was cancelled or replaced, or its lease ended."""
    subject, at = (note["group"], note["id"]), note["at"]
    if any(edit.began < at < edit.ended + 2 for edit in history.edits.get(subject, ())):
        return True
    cuts = history.faults_within(at - BATCH, at, CUTS, note["pid"])
    return cuts and at - cuts[0].began > 0.8 * plan.LEASE


def _was_removed(history, subject, start, end):
    edits = (edit for edit in history.edits[subject] if edit.action == "remove")
    return any(edit.ended > start - 2 and edit.began < end for edit in edits)


def _latest_since(history, subject, refresh, call):
    """A refresh that went on from a failed call's checkpoint dates from that call."""
    failed = takewhile(lambda each: not each.ok, reversed(refresh[:-1]))
    stored = (each for each in failed if each.checkpointed)
    kept = [each for each in stored if not _was_removed(history, subject, each.start, call.start)]
    return min((each.start for each in (*kept, *refresh[-1:])), default=0)


def _is_too_old(history, subject, refresh, call):
    first, success = refresh[0], refresh[-1]
    was_removed = _was_removed(history, subject, success.start, call.start)
    if was_removed or _may_run_again(history, success):
        return False
    if subject[0] in ("changing", "quick") or plan.is_crowded(subject):
        return call.since is None
    if subject[0] == "plans":
        return (call.since or 0) < schedules.earliest_sweep(history, subject, first.start - BATCH)
    due = history.turns(subject, first.start - BATCH - plan.PERIOD, first.start - BATCH)[-1]
    return (call.since or 0) < due


def _changing_fleet_goes_on(history):
    pauses = history.spans(("changing", None))[1][1:]
    for member in plan.FLEETS["changing"].steady:
        ends = [call.end for call in history.calls["changing", member] if call.ok]
        added = history.edits["changing", member][0].ended
        for earlier, later in pairwise([added, *ends, history.over]):
            paused = sum(max(0, min(later, end) - max(earlier, start)) for start, end in pauses)
            if later - earlier - paused > sum(plan.CHANGING_PERIODS) + plan.PERIOD:
                yield f"{('changing', member)} was not called from {earlier} to {later}"


def _one_offs_run_once(history):
    for note in history.notes["planned"]:
        subject = "once", note["id"]
        calls = history.calls[subject]
        if not (any(call.ok for call in calls) or note.get("perhaps") or history.edits[subject]):
            yield f"{subject}, due at {note['due']}, never ran to its end"
        if calls and calls[0].start < note["due"]:
            yield f"{subject} ran before {note['due']}"
        for call, again in pairwise(calls):
            if not _may_run_again(history, call):
                yield f"{subject} ran again at {again.start}, with no fault to blame"
