"""Calls from a web app: a page of accounts from a large fleet, and a burst of awaited requests."""

import asyncio
import random
import sys
import time
from unittest import mock

import redis

from benchmarks.rig import median_of, rig, seconds_of, show, show_redis_latency, slowest_commands
from tests.support.fleets import new_scheduler
from tests.support.servers import free_port

ACCOUNTS = range(10_000_000, 20_000_000)
PAGE, ROUND_TRIP_MS, LEAST_GAIN = 200, 2, 10
REQUESTS, MOST_BLOCKED_MS, PROCESSES = 500, 10, 5


def fleet_at(url, name="shop"):
    scheduler = new_scheduler(broker_url=url, acctsched_redis_url=url)
    return scheduler.fleet(name, every="15m")(lambda account: None)


def round_trips_of(action):
    send = redis.Connection.send_packed_command
    with mock.patch.object(
        redis.Connection, "send_packed_command", autospec=True, side_effect=send
    ) as sent:
        action()
    return sent.call_count


def measure_pages(server, deployment):
    port = free_port()
    relay = deployment.start("tests.support.relay", *map(str, (server.port, port, ROUND_TRIP_MS)))
    deployment.wait_for_output(relay, "relaying")
    fleet = fleet_at(f"redis://127.0.0.1:{port}/0")
    fleet.describe(ACCOUNTS[0])

    def together():
        assert len(fleet.describe_many(random.sample(ACCOUNTS, PAGE))) == PAGE

    def one_by_one():
        for each in random.sample(ACCOUNTS, PAGE):
            fleet.describe(each)

    trips = round_trips_of(together)
    show(f"describe_many of {PAGE}, round trips", trips, "1", trips == 1)
    slowest_commands(server)
    fast = median_of(lambda: seconds_of(together), 21)
    slow = median_of(lambda: seconds_of(one_by_one))
    show(
        f"describe_many of {PAGE}, Redis {ROUND_TRIP_MS} ms away",
        f"{fast * 1000:.1f} ms = {slow / fast:.0f}x",
        f">= {LEAST_GAIN}x {PAGE} describes",
        slow / fast >= LEAST_GAIN,
    )
    show_redis_latency(server, "describing")


async def burst(fleet):
    """Return how many requests failed, their time, and the longest that the loop was held up."""
    longest, is_done = 0.0, False

    async def watch():
        nonlocal longest
        while not is_done:
            began = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - began - 0.001)

    async def request(account_id):
        await fleet.aio.refresh_now(account_id)

    watcher, ids = asyncio.create_task(watch()), ACCOUNTS[:REQUESTS]
    await asyncio.sleep(0)
    began = time.perf_counter()
    results = await asyncio.gather(*map(request, ids), return_exceptions=True)
    took, is_done = time.perf_counter() - began, True
    await watcher
    return sum(each is not None for each in results), took * 1000, longest * 1000


def measure_bursts(server, deployment):
    """Each process is new, so that its first burst pays for imports and connections."""
    rows = []
    for number in range(PROCESSES):
        # A fleet that has wake-ups in transit sends no more, so each process has a new one.
        fleet_at(server.url, name := f"burst{number}").add(ACCOUNTS[:REQUESTS])
        waiting = server.client.llen("celery")
        ran = deployment.run("-m", "benchmarks.web", server.url, name)
        assert (ran.returncode, ran.stderr) == (0, ""), ran.stderr
        assert server.client.llen("celery") > waiting, "nothing was published"
        rows += [list(map(float, line.split())) for line in ran.stdout.splitlines()]
    failed = int(sum(row[0] for row in rows))
    show(f"{REQUESTS} concurrent aio.refresh_now, failures", failed, "0", not failed)
    for name, bursts in ("a process's first", rows[::2]), ("its second", rows[1::2]):
        _, took, blocked = (sorted(column) for column in zip(*bursts, strict=True))
        show(f"  {name}: time for all", f"{took[PROCESSES // 2]:.0f} ms")
        show(
            f"  {name}: loop's longest wait, median / worst",
            f"{blocked[PROCESSES // 2]:.1f} / {blocked[-1]:.1f} ms",
            f"< {MOST_BLOCKED_MS} ms",
            blocked[-1] < MOST_BLOCKED_MS,
        )


def run():
    with rig("60s") as (server, deployment):
        fleet_at(server.url).add(ACCOUNTS)
        measure_pages(server, deployment)
        measure_bursts(server, deployment)


if __name__ == "__main__":
    shop = fleet_at(*sys.argv[1:])
    for _ in range(2):
        print(*asyncio.run(burst(shop)))
