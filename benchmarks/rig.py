"""A throwaway Redis, real processes on it, and the lines that a benchmark prints."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.deployment import CHECKOUT, Deployment
from tests.support.servers import RedisServer

ROUNDS = 3


@contextlib.contextmanager
def rig(tick="1s", *redis_options):
    """Yields a Redis server and a deployment. This process gets the same settings."""
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder, *redis_options) as server,
        Deployment(folder, server.url, tick) as deployment,
    ):
        deployment.env |= {"PYTHONPATH": str(CHECKOUT), "BENCH_LEDGER": str(Path(folder, "calls"))}
        os.environ.update(deployment.env)
        yield server, deployment


def quiet_worker(deployment, *options, **named):
    """A worker that, once it is ready, logs nothing for a task that succeeds."""
    deployment.write(
        "quiet",
        "import logging; logging.getLogger('celery.app.trace').setLevel(30)\n"
        "logging.getLogger('celery.worker.strategy').setLevel(30)",
    )
    named["module"] = ",".join(filter(None, ["quiet", named.get("module")]))
    return deployment.worker(*options, **named)


def median_of(measure, rounds=ROUNDS):
    return statistics.median(measure() for _ in range(rounds))


def seconds_of(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def slowest_commands(server):
    """The highest 99.9th percentile of any Redis command since the last call, in milliseconds."""
    stats = server.client.info("latencystats")
    server.client.config_resetstat()
    return max(each["p99.9"] for name, each in stats.items() if "flush" not in name) / 1000


def show(label, figure, target="", met=None):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{label:<58} {figure:>22}  {target:<26} {verdict}".rstrip(), flush=True)


def show_ratio(label, ours, theirs, least, peer):
    ratio = ours / theirs
    show(label, f"{ours:,.0f}/s = {ratio:.2f}x", f">= {least}x {peer}", ratio >= least)


def show_redis_latency(server, during):
    worst = slowest_commands(server)
    show(f"Redis command p99.9, {during}", f"{worst:.1f} ms", "< 10 ms", worst < 10)


def show_flat(sizes, small, large):
    """`small` and `large` give milliseconds by operation."""
    for name, took in large.items():
        show(
            f"{name}, {sizes}",
            f"{small[name]:.2f} / {took:.2f} ms",
            "flat",
            took < 1.5 * small[name],
        )
