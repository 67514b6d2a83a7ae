"""Adding and removing accounts: speed, memory on both sides, and single operations."""

import multiprocessing
import random
import resource
import statistics
from concurrent.futures import ProcessPoolExecutor

from benchmarks import peers
from benchmarks.rig import (
    rig,
    seconds_of,
    show,
    show_flat,
    show_ratio,
    show_redis_latency,
    slowest_commands,
)
from tests.support.fleets import new_scheduler

MILLION = 1_000_000


def scattered(id_type, positions):
    """Distinct 8-digit integers, or UUIDs, in no order and with no list in memory."""
    if id_type is int:
        return (10 * MILLION + each * 55_623_059 % 89_999_999 for each in positions)
    digits = (f"{each * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}" for each in positions)
    return (f"{d[:8]}-{d[8:12]}-{d[12:16]}-{d[16:20]}-{d[20:]}" for d in digits)


def declare(id_type):
    scheduler = new_scheduler()
    return scheduler, scheduler.fleet("shop", every="15m", ids=id_type)(print)


def _edit(action, id_type, positions):
    edit = getattr(declare(id_type)[1], action)
    counts = []
    seconds = seconds_of(lambda: counts.append(edit(scattered(id_type, positions))))
    assert counts == [len(positions)]
    return len(positions) / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def edit(action, id_type, positions):
    """In a process of its own, so that its peak memory is its own. Returns the rate and MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_edit, action, id_type, positions).result()


def single_operations(count):
    """Median milliseconds of each operation, in a fleet of `count` accounts."""
    scheduler, fleet = declare(int)
    members = list(scattered(int, random.sample(range(count), 500)))
    operations = {
        "remove": lambda each: fleet.remove([each]),
        "add": lambda each: fleet.add([each]),
        "in": fleet.__contains__,
        "describe": fleet.describe,
        "idle tick": lambda _: scheduler.tick(),
    }
    fleet.pause()
    for each in members:
        fleet.describe(each)  # warms the connection and the scripts
    return {
        name: 1000 * statistics.median(seconds_of(lambda: do(each)) for each in members)  # noqa: B023
        for name, do in operations.items()
    }


def run():
    with rig("60s") as (server, deployment):
        careful = peers.careful_batch_rate(deployment)
        show("careful batch", f"{careful:,.0f}/s")

        def used():
            return server.client.info("memory")["used_memory"]

        def empty():
            server.client.flushall()
            return used()

        def show_bytes(id_type, label, count):
            each, most = (used() - baseline) / count, 16 if id_type is int else 1.15 * 36 + 12
            show(f"Redis bytes per account, {label}", f"{each:.1f}", f"<= {most:.1f}", each <= most)

        def show_add(label, id_type, positions, least):
            rate, megabytes = edit("add", id_type, positions)
            show_ratio(f"add {label}", rate, careful, least, "careful batch")
            show("  client memory", f"{megabytes:.0f} MB", "< 200 MB", megabytes < 200)

        empty()
        edit("add", int, range(10_000))
        small = single_operations(10_000)
        empty()
        show_add("1 million integers to an empty fleet", int, range(MILLION), 4)

        for id_type, kind in ((int, "integers"), (str, "UUIDs")):
            baseline = empty()
            slowest_commands(server)
            show_add(
                f"10 million {kind} to an empty fleet",
                id_type,
                range(10 * MILLION),
                4,
            )
            show_bytes(id_type, f"10 million {kind}", 10 * MILLION)
            if id_type is int:
                show_flat("at 10,000 / 10 million", small, single_operations(10 * MILLION))
            more = range(10 * MILLION, 11 * MILLION)
            show_add(f"1 million {kind} to 10 million", id_type, more, 2)
            rate, _ = edit("remove", id_type, range(MILLION // 2, 11 * MILLION))
            show(f"remove 10.5 million {kind}", f"{rate:,.0f}/s")
            show_bytes(id_type, "the 500,000 left", MILLION // 2)
            show_redis_latency(server, f"editing {kind}")
