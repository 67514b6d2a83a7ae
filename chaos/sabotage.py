"""One way to break each guarantee on purpose, to show that its check can fail."""

import os

from acctsched.storage import scripts

# What is wrong, and the text to replace in the Lua scripts.
SABOTAGE = {
    1: (
        "slots are swept three steps late",
        {
            "if turn <= step and add(slot, turn)": "if false",
            "ns.turns, '-inf', step - 1)": "ns.turns, '-inf', step - 3)",
        },
    ),
    2: (
        "a turn whose step has passed is dropped",
        {"add(slot, turn, true)": "schedules.plan_turn(slot, next_turn(slot))"},
    ),
    3: ("all overdue slots start at once", {"number('catch_up') - catch_ups_spent()": "1000"}),
    4: (
        "a failure is stored as a success",
        {"local is_outdated =": "verdict = 'ok' local is_outdated ="},
    ),
    5: (
        "leases run out after a tenth of a second",
        {"deadlines, new_deadline, holder": "deadlines, now + 100, holder"},
    ),
    6: (
        "a slot's time is the end of its sweep",
        {"state.shared = state.began": "state.shared = now"},
    ),
    7: (
        "sweeps call parked accounts",
        {"parked = get_many(ns.parked, keys),\n": "parked = get_many(ns.parked .. '-', keys),\n"},
    ),
    8: (
        "each tick writes outside the key prefix",
        {"redis.call('HSET', meta, META.last_tick, now)": "redis.call('SET', 'last_tick', now)"},
    ),
    9: (
        "a run is let through without its claim being stored",
        {"set_state(run, 'running', new_deadline, args.holder)": "close_run(run)"},
    ),
    10: ("the second environment has no global_keyprefix", {}),
    11: (
        "ticks, fleets, queues and workers always look as if they had just been active",
        {
            "tonumber(last_beat or last_tick or '')": "now",
            "set_field('progress', now)": "set_field('progress', now + 60000)",
            "if name ~= UNTRACKED then append(since": "if false then append(since",
            "now, args.name)": "now + 60000, args.name)",
        },
    ),
    12: (
        "the waitlist serves whoever came last",
        {"'ZRANGEBYLEX', ns.waitlist, from, to": "'ZREVRANGEBYLEX', ns.waitlist, to, from"},
    ),
    13: (
        "an event is dropped when its listener fails",
        {"then return retry_or_close(run, details.at)": "then return close_run(run)"},
    ),
    "windows": (
        "every take is counted as a cost of one",
        {"limiter.spend(bucket, cost, at, math.max": "limiter.spend(bucket, 1, at, math.max"},
    ),
    "locks": (
        "a place in flight keeps the deadline that it was taken with",
        {"for id in pairs(args.held) do note": "for id in pairs(args.place_times) do note"},
    ),
}


def named(text):
    """A guarantee goes by its number, and a check of the limits by a word."""
    return int(text) if text.isdecimal() else text


def merges_environments():
    return os.environ.get("CHAOS_BREAK") == "10"


def apply(guarantee):
    if not guarantee:
        return
    sound = scripts.source

    def sabotaged(script):
        source = sound(script)
        for old, new in SABOTAGE[named(guarantee)][1].items():
            source = source.replace(old, new)
        return source

    scripts.source = sabotaged
