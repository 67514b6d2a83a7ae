"""Keyed limits and locks, judged as a provider would: by the requests and holds that it saw."""

from collections import Counter, defaultdict, deque
from itertools import pairwise

from chaos import plan
from chaos.judging.history import CUTS
from chaos.judging.turns import BATCH

# While one account waits, another may be served this often: once ahead of it, and once more if
# a fault repeats that call.
MOST_PASSES = 2
# A process has this long after a cut to reach Redis again.
RECONNECT = 1


def exceeded_windows(history):
    for tenant, requests in _requests_by(history, "tenant").items():
        on_time = [each for each in requests if not _was_frozen_in_its_block(history, each)]
        for name, (most, seconds) in plan.WINDOWS.items():
            for at, used in window_totals(on_time, seconds):
                if used > most:
                    yield f"tenant {tenant!r} used {used} of its {name} of {most} at {at}"


def window_totals(requests, seconds):
    """For each request, its instant and the cost of the window that ends with it."""
    window = deque()
    for request in requests:
        window.append(request)
        while window[0]["at"] <= request["at"] - seconds:
            window.popleft()
        yield request["at"], sum(each["cost"] for each in window)


def crowd_requests(history):
    return _requests_by(history, "tenant")[plan.CROWDED_TENANT]


def starved_accounts(history):
    """This goes by order and not by time, so that an outage, which stops all, starves nobody."""
    by_account, served = _requests_by(history, "id"), crowd_requests(history)
    for member in (each for each in plan.CROWD if history.is_member(("tenants", each))):
        waiter = "tenants", member
        added = history.edits[waiter][0].ended
        times = [added, *(each["at"] for each in by_account[member]), history.over]
        for earlier, later in pairwise(times):
            due = earlier + plan.PERIOD
            passes = Counter(each["id"] for each in served if due < each["at"] < later)
            for other, count in passes.most_common(1):
                if count > MOST_PASSES + _setbacks(history, waiter, due, later):
                    yield f"{waiter} waited from {due} while {other} was served {count} times"


def idle_crowded_key(history, calms):
    """Its accounts always need more than it allows, so it is idle only if they are stuck."""
    most, seconds = plan.WINDOWS["cap"]
    for start, end in calms:
        used = sum(each["cost"] for each in crowd_requests(history) if start <= each["at"] < end)
        if used < 0.5 * most * (end - start) / seconds:
            yield f"the crowded key served a cost of only {used} from {start} to {end}"


def accounts_held_up_by_the_crowd(history, calm_turns):
    by_account = _requests_by(history, "id")
    for turn in (each for each in calm_turns if each.subject[0] == "tenants"):
        requests = by_account[turn.subject[1]]
        if not any(turn.call.start <= each["at"] < turn.call.start + 1 for each in requests):
            yield f"{turn.subject} made no request at {turn.call.start}, though its key had room"


def double_holds(history):
    """Yields each lock's key, a hold, and another that began before that one had ended."""
    for key in range(plan.LOCKS):
        holding = []
        for hold in history.calls["lock", key]:
            holding = [each for each in holding if each.end > hold.start]
            yield from ((key, each, hold) for each in holding)
            holding.append(hold)


def locks_held_twice(history):
    for key, first, second in double_holds(history):
        # A holder that is frozen between its grant and its first line is the later one.
        if not any(_lost_its_lease(history, each, second.start) for each in (first, second)):
            yield f"lock {key} was held twice at {second.start}, by {first.pid} and {second.pid}"


def locks_never_given_back(history, calms):
    for start, end in calms:
        for key in range(plan.LOCKS):
            if not any(start <= hold.start < end for hold in history.calls["lock", key]):
                yield f"nobody got lock {key} from {start} to {end}"


def waits_for_the_other_kind(history):
    """Yields the kind of each holder that asked for a lock while the other kind had it."""
    for key in range(plan.LOCKS):
        notes = [n for n in history.notes["start"] if (n["group"], n["id"]) == ("lock", key)]
        holds = zip(sorted(notes, key=lambda n: n["at"]), history.calls["lock", key], strict=True)
        for (before, hold), (note, _) in pairwise(holds):
            if before["holder"] != note["holder"] and note["asked"] < hold.end:
                yield note["holder"]


def _requests_by(history, field):
    found = defaultdict(list)
    for note in sorted(history.notes["request"], key=lambda each: each["at"]):
        found[note[field]].append(note)
    return found


def _setbacks(history, subject, start, end):
    """A call that fails or is killed may send its account to the back of the waitlist."""
    calls = (call for call in history.calls[subject] if start < call.start < end)
    return sum(not call.ok and call.error != "RetryAfter" for call in calls)


def _was_frozen_in_its_block(history, request):
    """No limiter can stop a request that was granted just before its process was frozen."""
    at = request["at"]
    return history.faults_within(at - 0.02, at, {"freeze worker"}, request["pid"])


def _lost_its_lease(history, hold, until):
    cuts = history.faults_within(hold.start - BATCH, until, CUTS, hold.pid)
    if not cuts:
        return False
    back = min(until, max(each.ended for each in cuts) + RECONNECT)
    # A lease is renewed when a tenth of it has gone.
    return back - cuts[0].began > 0.8 * plan.LEASE
