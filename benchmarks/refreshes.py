"""The main job: refreshes a second, and how slow accounts spread."""

from benchmarks import peers
from benchmarks.rig import quiet_worker, rig, show, show_ratio, show_redis_latency, slowest_commands
from benchmarks.sweeps import load_paused, seconds_per_pass

FLEETS = "benchmarks.workloads.fleets"
WRAPPED = f"{FLEETS},benchmarks.workloads.wrapped"


def run():
    with rig() as (server, deployment):
        careful = peers.careful_batch_rate(deployment)
        rates = peers.other_celery_rates(deployment) | {
            "Dramatiq, a task per account": peers.dramatiq_rate(deployment),
            "pydocket, a task per account": peers.docket_rate(deployment),
            "careful batch": careful,
        }
        for peer, rate in rates.items():
            show(peer, f"{rate:,.0f}/s")
        server.client.flushall()

        worker = quiet_worker(deployment, module=FLEETS)
        deployment.beat()
        for count in (150_000, 3_000_000):
            fleet = load_paused(deployment, "noop", count)
            slowest_commands(server)
            rate = count / seconds_per_pass(deployment, fleet)
            show_ratio(f"acctsched, {count:,} no-op accounts", rate, careful, 10, "careful batch")
        show_redis_latency(server, "sweeping")

        for name in ("noop_async", "noop_threads"):
            rate = 150_000 / seconds_per_pass(deployment, load_paused(deployment, name, 150_000))
            show(
                f"acctsched, 150,000 no-op accounts, {name.removeprefix('noop_')}", f"{rate:,.0f}/s"
            )

        deployment.kill(worker)
        worker = quiet_worker(deployment, module=WRAPPED)
        rate = count / seconds_per_pass(deployment, fleet)
        show_ratio(f"{count:,} under an empty around_call", rate, careful, 3, "careful batch")

        deployment.kill(worker)
        quiet_worker(deployment, module=FLEETS, processes=4)
        seconds = seconds_per_pass(deployment, load_paused(deployment, "slow", 60))
        figure = f"{seconds:.2f} s = {seconds / 7.5:.2f}x"
        show("60 accounts of 0.5 s on 4 processes", figure, "<= 1.3x of 7.5 s", seconds <= 9.75)
