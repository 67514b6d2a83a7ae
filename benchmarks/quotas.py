"""`take`, caps, crowded keys and paced fleets, judged by a stand-in provider's own record."""

import asyncio
import time
from collections import Counter

from acctsched import Quota
from benchmarks import peers
from benchmarks.rig import (
    median_of,
    quiet_worker,
    rig,
    seconds_of,
    show,
    show_ratio,
    show_redis_latency,
    slowest_commands,
)
from benchmarks.sweeps import load_paused, seconds_per_pass
from benchmarks.workloads.ledger import ids, notes
from tests.support.fleets import most_in_any_window
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for


def limits_library_rate(deployment):
    """The better of its two Redis clients."""
    worker = quiet_worker(deployment, app="benchmarks.workloads.limits_peer")
    task = peers.workload("plain_celery").app.signature("limited_gather")

    def rate_with(client):
        def send(some):
            for start in range(0, len(some), 1000):
                task.delay(list(some[start : start + 1000]), client)

        return peers.rate(40_000, send)

    try:
        return max(map(rate_with, ("coredis", "redispy")))
    finally:
        deployment.kill(worker)


def show_use(label, times, most, seconds):
    """Use is judged over whole windows, as a cap serves each in a burst."""
    times = sorted(times)
    windows = (len(times) - 1) // most
    used = windows * seconds / (times[windows * most] - times[0])
    show(f"{label}: used", f"{used:.1%}", ">= 95%", used >= 0.95)
    peak = most_in_any_window(times, seconds)
    show("  most in any window", f"{peak:,}", f"<= {most:,}", peak <= most)


def saturate(deployment, name, most, seconds):
    fleet = load_paused(deployment, name, 30_000)
    fleet.resume()
    wait_for(lambda: fleet.status().refreshed > 12 * most / seconds, "12 seconds of calls", 60)
    fleet.pause()
    wait_for(lambda: not fleet.status().running, "the last batches")
    show_use(f"a saturated {name}", notes(name), most, seconds)
    fleet.delete()


def crowd(deployment, workload):
    fleet = load_paused(deployment, "crowded", workload.CROWD_ACCOUNTS)
    fleet.resume()
    began, period = time.time(), workload.CROWD_PERIOD
    others, worst = workload.CROWD_ACCOUNTS * 2 // 3, 1
    # An account is fresh if it has succeeded since the sample of a period and a step ago.
    samples = {}
    for second in range(round(2.4 * period)):
        due = began + second
        wait_for(lambda due=due: time.time() >= due, "the next sample")
        samples[second] = bytes(workload.successes)
        if earlier := samples.pop(second - period - 1, None):
            now = samples[second]
            same = sum(
                (int.from_bytes(now[start::3]) ^ int.from_bytes(earlier[start::3]))
                .to_bytes(others // 2)
                .count(0)
                for start in (1, 2)
            )
            worst = min(worst, 1 - same / others)
    fleet.pause()
    wait_for(lambda: not fleet.status().running, "the last batches")
    show(
        "beside a crowded key: the others' worst freshness", f"{worst:.2%}", ">= 99%", worst >= 0.99
    )
    pairs = zip(workload.calls[:], workload.successes[:], strict=True)
    # An account that is still waiting has made one call towards its next success.
    extra = sum(called > 2 * succeeded + 1 for called, succeeded in pairs)
    show("  accounts called more than twice for a success", f"{extra:,}", "0", not extra)
    show_use("  the crowded key", notes("crowded"), workload.CROWD_RATE, 1)
    fleet.delete()


def single_takes(scheduler):
    quota, lock = Quota("single", cap="1000000/s"), Quota("lock", in_flight=1)

    def milliseconds(each):
        def take_many():
            for key in range(1000):
                with scheduler.take(each.per(key)):
                    pass

        return median_of(lambda: seconds_of(take_many))

    show(
        "one take from plain code; of a lock",
        f"{milliseconds(quota):.2f}; {milliseconds(lock):.2f} ms",
    )


def a_million_keys(server, scheduler):
    quota = Quota("once", rate="10/5s", cap="10/10s", in_flight=1)

    async def use(keys):
        for key in keys:
            async with scheduler.take(quota.per(key)):
                pass

    async def use_all():
        await asyncio.gather(*(use(range(start, 1_000_000, 1000)) for start in range(1000)))

    asyncio.run(use(["first"]))
    wait_for(lambda: not list(server.client.scan_iter("*\tfirst")), "the first key to expire", 20)
    keys, memory = server.client.dbsize(), server.client.info("memory")["used_memory"]
    seconds = seconds_of(lambda: asyncio.run(use_all()))
    each = (server.client.info("memory")["used_memory"] - memory) / (server.client.dbsize() - keys)
    show("a million keys, each used once", f"{1e6 / seconds:,.0f}/s, {each:.0f} B each")
    gone = seconds_of(
        lambda: wait_for(lambda: server.client.dbsize() <= keys, "keys to expire", 60)
    )
    show("  all gone after the last, with a window of 10 s", f"{gone:.1f} s", "", gone < 15)


def paced():
    with rig("60s") as (_, deployment):
        workload = peers.workload("paced")
        quiet_worker(deployment, module=workload.__name__)
        deployment.beat()
        scheduler = scheduler_of(deployment)
        for size in workload.SIZES:
            scheduler.get_fleet(f"paced-{size}").add(ids(size))
        step = scheduler.step + 1
        # The tick of a beat that has just started books an alarm for the start of the next step.
        wait_for(lambda: scheduler.step > step, "a whole step", 130)
        for size in workload.SIZES:
            times = [each for each in notes(f"paced-{size}") if each // 60 == step]
            peak = max(Counter(map(int, times)).values()) / (size / 60)
            sliding = most_in_any_window(times, 1) / (size / 60)
            figure = f"{peak:.2f}x; sliding {sliding:.2f}x"
            show(f"paced, {size:,} accounts: busiest second", figure, "<= 1.5x", sliding <= 1.5)
            show("  calls in their step", f"{len(times):,}", f"{size:,}", len(times) == size)


def run():
    with rig() as (server, deployment):
        theirs = limits_library_rate(deployment)
        show("the limits library under a bare gather", f"{theirs:,.0f}/s")
        server.client.flushall()
        workload = peers.workload("quotas")
        quiet_worker(deployment, module=workload.__name__)
        deployment.beat()
        slowest_commands(server)

        fleet = load_paused(deployment, "keyed", 150_000)
        ours = 150_000 / seconds_per_pass(deployment, fleet)
        fleet.delete()
        show_ratio(
            "50 ms async calls, each taking from one of 10,000 keys", ours, theirs, 2, "limits"
        )
        for name, (_, most, seconds) in workload.SATURATED.items():
            saturate(deployment, name, most, seconds)
        saturate(deployment, "capped", 2000, 2)
        crowd(deployment, workload)
        show_redis_latency(server, "in all of these")
        single_takes(scheduler_of(deployment))
        a_million_keys(server, scheduler_of(deployment))
    paced()
