"""A hundred million accounts, and how much of Redis's one core each kind of work takes."""

import time

from benchmarks.rig import quiet_worker, rig, seconds_of, show, show_redis_latency, slowest_commands
from benchmarks.scale import large_fleet
from benchmarks.sweeps import load_paused
from benchmarks.usage import cpu_seconds, own_megabytes, redis_megabytes
from benchmarks.workloads.ledger import Turns, ids
from tests.support.waiting import wait_for

ACCOUNTS, SWEPT = 100_000_000, 3
PROCESSES = 16


def hundred_million():
    with large_fleet(ACCOUNTS) as (server, _, worker, scheduler):
        fleet = scheduler.get_fleet("shop")
        seconds = seconds_of(lambda: fleet.add(ids(ACCOUNTS)))
        show(f"add {len(fleet):,} accounts", f"{seconds:.0f} s")
        show("Redis memory", f"{redis_megabytes(server):,.0f} MB")
        wait_for(lambda: fleet.status().overdue_slots >= SWEPT - 1, "slots to fall due", 300)
        wait_for(lambda: not server.client.info()["aof_rewrite_in_progress"], "the rewrite", 300)

        slowest_commands(server)
        began, used = time.time(), cpu_seconds(server.process)
        scheduler.tick()
        while sum(bool(slot.last_swept) for slot in fleet.slots()) < SWEPT:
            time.sleep(0.2)
        seconds, used = time.time() - began, cpu_seconds(server.process) - used
        fleet.pause()
        wait_for(lambda: not fleet.status().running, "the last batches")
        for slot in (slot for slot in fleet.slots() if slot.last_swept):
            assert Turns().of_slot(slot.slot)[0].count(1) == slot.accounts
        count = Turns().calls[:].count(1)
        assert count == fleet.status().refreshed, "an account was called twice, or not at all"
        show(f"sweep {count:,} of them", f"{seconds:.1f} s")
        show("  Redis CPU for a batch of 10,000", f"{used / count * 1e7:.2f} ms")
        show("  worker memory", f"{own_megabytes(worker):.0f} MB")
        show_redis_latency(server, "sweeping")


def redis_time():
    """Broker traffic is included."""
    with rig("1s", "--appendonly", "yes") as (server, deployment):
        quiet_worker(deployment, module="benchmarks.workloads.fleets", processes=PROCESSES)
        deployment.beat()

        def measure(name, accounts):
            fleet = load_paused(deployment, name, accounts)
            fleet.resume()
            wait_for(lambda: fleet.status().refreshed > min(accounts, 500), "it to get going", 120)
            before, used, began = fleet.status(), cpu_seconds(server.process), time.time()
            time.sleep(15)
            after, used = fleet.status(), cpu_seconds(server.process) - used
            fleet.delete()
            calls = after.refreshed + after.failed - before.refreshed - before.failed
            return used / calls, used / (time.time() - began)

        for name in ("cursors", "failing"):
            each, _ = measure(name, 1_000_000)
            show(f"Redis CPU for a refresh, {name}", f"{each * 1e6:.1f} µs")
        _, share = measure("waiting", 100_000)
        show("Redis CPU for a process kept busy by 50 ms calls", f"{share / PROCESSES:.2%}")


def run():
    hundred_million()
    redis_time()
