"""Handlers that wait 50 ms, quotas, `refresh_now`, cursors and failures."""

import statistics
import time

from benchmarks import peers
from benchmarks.refreshes import FLEETS
from benchmarks.rig import quiet_worker, rig, show, show_ratio, show_redis_latency, slowest_commands
from benchmarks.sweeps import load_paused, seconds_per_pass
from benchmarks.workloads.ledger import FIRST_ID, notes
from tests.support.fleets import most_in_any_window
from tests.support.waiting import wait_for


def threads_pool_rate(deployment):
    """Two workers of 200 threads, to match two processes."""
    options = ("--pool", "threads")
    with (
        peers.plain_celery(deployment, *options, processes=200),
        peers.plain_celery(deployment, *options, processes=200) as plain,
    ):
        return peers.rate(5000, lambda some: plain.send_each(plain.one_waiting, some))


def peer_rates(deployment):
    with peers.plain_celery(deployment) as plain:
        gather = peers.rate(
            100_000, lambda some: plain.send_in_batches(plain.bare_gather, some, 1000)
        )
    return {
        "bare gather": gather,
        "pydocket": max(peers.docket_rate(deployment, at_once, 0.05) for at_once in (150, 400)),
        "Celery threads": threads_pool_rate(deployment),
        "careful batch": peers.careful_batch_rate(deployment),
    }


def saturating_a_quota(deployment):
    fleet = load_paused(deployment, "limited", 100_000)
    fleet.resume()
    wait_for(lambda: fleet.status().refreshed > 15_000, "15 seconds of calls", 60)
    fleet.pause()
    times = notes("limited")
    rate, most = (len(times) - 1) / (max(times) - min(times)), most_in_any_window(times, 1)
    show("a saturated quota of 1,000/s: mean use", f"{rate:.0f}/s", ">= 950/s", rate >= 950)
    show("  most in any second", str(most), "<= 1000", most <= 1000)
    fleet.delete()


def asking(deployment):
    fleet = load_paused(deployment, "asked", 1)
    fleet.resume()
    waits = []
    for count in range(300):
        asked = time.time()
        fleet.refresh_now(FIRST_ID)
        waits.append(wait_for(lambda count=count: notes("asked")[count:], "the refresh")[0] - asked)
    median, p99 = 1000 * statistics.median(waits), 1000 * statistics.quantiles(waits, n=100)[-1]
    show(
        "refresh_now to its handler, median / p99",
        f"{median:.0f} / {p99:.0f} ms",
        "< 100 ms",
        p99 < 100,
    )


def run():
    with rig() as (server, deployment):
        rates = peer_rates(deployment)
        for peer, rate in rates.items():
            show(peer, f"{rate:,.0f}/s")
        server.client.flushall()
        quiet_worker(deployment, module=FLEETS)
        deployment.beat()
        slowest_commands(server)

        def compare(label, name, count, targets):
            fleet = load_paused(deployment, name, count)
            rate = count / seconds_per_pass(deployment, fleet)
            fleet.delete()
            for peer, least in targets.items():
                show_ratio(label, rate, rates[peer], least, peer)

        compare("async, concurrency=1000", "async", 150_000, {"bare gather": 0.7, "pydocket": 7})
        compare("threads, concurrency=200", "threads", 30_000, {"Celery threads": 3})
        compare("no-op that sets a cursor", "cursors", 500_000, {"careful batch": 1})
        compare("no-op with 10% failing", "failing", 500_000, {"careful batch": 1})
        saturating_a_quota(deployment)
        asking(deployment)
        show_redis_latency(server, "in all of these")
