"""Accounts on their own schedules: refreshes, memory, syncs, and what stays flat."""

import functools
import random
import statistics
import time
from zoneinfo import available_timezones

from acctsched import Cron
from benchmarks import peers
from benchmarks.membership import MILLION, declare, scattered
from benchmarks.refreshes import FLEETS
from benchmarks.rig import (
    median_of,
    quiet_worker,
    rig,
    seconds_of,
    show,
    show_flat,
    show_ratio,
    show_redis_latency,
    slowest_commands,
)
from benchmarks.sweeps import seconds_per_pass
from benchmarks.workloads.ledger import ids
from tests.support.shops import scheduler_of

# At the 1 s tick, these have as many slots as plans of 15m, 1h, 6h and 1d have by default.
PLANS_IN_STEPS = ["15s", "60s", "360s", "1440s"]
PLANS = ["15m", "1h", "6h", "1d"]
ZONES = [Cron("0 8 * * *", tz=zone) for zone in sorted(available_timezones())[:400]]


def pick(schedules, account_id):
    """Mix the id first, so that an account's schedule says nothing of its slot."""
    return schedules[(account_id * 2654435761 >> 12) % len(schedules)]


def used_memory(server):
    return server.client.info("memory")["used_memory"]


def backdate(fleet):
    """Make every slot overdue, as an outage of a day would."""
    stored = fleet._lookup.stored()
    last_step = stored.store.now() // stored.store.tick - 1
    stored.store.client.zadd(
        stored.redis_key("turns"), dict.fromkeys(stored.slot_sizes(), last_step)
    )


def refreshes(server, deployment):
    careful, docket = peers.careful_batch_rate(deployment), peers.docket_perpetual_rate(deployment)
    show("careful batch; pydocket's perpetual tasks", f"{careful:,.0f}/s; {docket:,.0f}/s")
    server.client.flushall()
    quiet_worker(deployment, module=FLEETS)
    deployment.beat()
    cases = [
        ("the fleet's schedule", "scheduled", 3 * MILLION, None, 10, 16),
        ("four plans", "scheduled", 3 * MILLION, PLANS_IN_STEPS, 3, 48),
        ("400 zones", "scheduled", MILLION, ZONES, 3, 48),
        ("next_in", "adaptive", MILLION // 2, None, 0.6, 250),
    ]
    slowest_commands(server)
    for label, name, count, schedules, least, most_bytes in cases:
        fleet, before = scheduler_of(deployment).get_fleet(name), used_memory(server)
        fleet.pause()
        listed = ((each, pick(schedules, each)) for each in ids(count)) if schedules else ids(count)
        seconds = seconds_of(functools.partial(fleet.add, listed))
        show(f"adding {count:,} on {label}", f"{count / seconds:,.0f}/s")
        # The first of three passes over `adaptive` is by sweeps, and the others by its own turns.
        make_due = backdate if name == "scheduled" else lambda _: time.sleep(17)
        rate = count / seconds_per_pass(deployment, fleet, make_due)
        show_ratio(f"refreshing {count:,} on {label}", rate, careful, least, "careful batch")
        each = (used_memory(server) - before) / count
        show(
            f"Redis bytes an account, {label}",
            f"{each:.1f}",
            f"<= {most_bytes}",
            each <= most_bytes,
        )
        show_redis_latency(server, label)
        fleet.delete()
        time.sleep(2)  # Redis frees it in the background, and the worker declares it again.
        slowest_commands(server)


def syncs(server):
    def seconds_of_sync(item):
        """Each sync differs from the last in 1% of the accounts."""
        server.client.flushall()
        fleet, rounds = declare(int)[1], iter(range(1, 99))
        fleet.add(item(each, 0) for each in scattered(int, range(MILLION)))

        def once():
            changes, number = [], next(rounds)
            items = (item(each, number) for each in scattered(int, range(MILLION)))
            seconds = seconds_of(lambda: changes.append(fleet.sync(items)))
            assert item is bare or 9000 < changes[0].rescheduled + changes[0].added < 11_000
            return seconds

        return median_of(once)

    def is_changed(account_id, number):
        return account_id % 101 < number

    def bare(account_id, number):
        return account_id + 0 * is_changed(account_id, number)

    def replaced(account_id, number):
        return account_id + 100 * MILLION * is_changed(account_id, number)

    def pair(account_id, number):
        return account_id, PLANS[(account_id // 101 + is_changed(account_id, number)) % 4]

    unchanged, changed, pairs = map(seconds_of_sync, (bare, replaced, pair))
    show(
        "sync of a million bare ids, unchanged; 1% replaced", f"{unchanged:.2f} s; {changed:.2f} s"
    )
    figure = f"{pairs:.2f} s = {pairs / unchanged:.2f}x; {pairs / changed:.2f}x"
    show("sync of a million pairs, 1% changed", figure, "<= 2x", pairs <= 2 * unchanged)


def single_operations(server, count, distinct):
    """Median milliseconds, with every account on one of so many cron schedules."""
    server.client.flushall()
    scheduler, fleet = declare(int)
    crons = [
        Cron(f"{each % 60} {each // 60 % 24} {each // 1440 + 1} * *") for each in range(distinct)
    ]
    fleet.add((each, crons[at % distinct]) for at, each in enumerate(scattered(int, range(count))))
    members = list(scattered(int, random.sample(range(count), 500)))
    fleet.pause()
    scheduler.tick()
    operations = {
        "describe": fleet.describe,
        "idle tick": lambda _: scheduler.tick(),
        "reschedule": lambda each: fleet.reschedule([each], "1h"),
    }
    return {
        name: 1000 * statistics.median(seconds_of(lambda: do(each)) for each in members)  # noqa: B023
        for name, do in operations.items()
    }


def staying_flat(server):
    few = single_operations(server, 10_000, 1)
    show_flat("at 10,000 / 10 million accounts", few, single_operations(server, 10 * MILLION, 1))
    one = single_operations(server, 100_000, 1)
    show_flat("at 1 / 20,000 schedules", one, single_operations(server, 100_000, 20_000))


def run():
    with rig() as (server, deployment):
        refreshes(server, deployment)
    with rig("60s") as (server, _):
        syncs(server)
        staying_flat(server)
