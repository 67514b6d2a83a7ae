"""What an operator reads, with ten million accounts, 100,000 of them failing, and 100,000 jobs."""

import urllib.request
from functools import partial

from benchmarks.jobs import register_in_bulk
from benchmarks.rig import (
    median_of,
    quiet_worker,
    rig,
    seconds_of,
    show,
    show_redis_latency,
    slowest_commands,
)
from tests.support.servers import free_port
from tests.support.shops import scheduler_of, write_shop
from tests.support.waiting import wait_for

COMMAND_MS, PAGE_MS = 1000, 200
ACCOUNTS = range(10_000_000, 20_000_000)
HANDLER = """
    if account.id % 100 == 0:
        raise [ValueError, KeyError, TimeoutError][account.id % 3](f"account {account.id}")
"""
COMMANDS = [
    "status",
    "health",
    "errors",
    "stale",
    "running",
    "why shop 10000000",
    "plan",
    "doctor",
    "jobs list",
]


def load(deployment):
    """Every account has been called. The worker then stops, as reading needs none."""
    write_shop(deployment, 'every="15s", catch_up=15, retries=0', HANDLER)
    worker = quiet_worker(deployment, module="shop")
    scheduler = scheduler_of(deployment)
    fleet = scheduler.get_fleet("shop")
    fleet.pause()
    fleet.add(ACCOUNTS)
    register_in_bulk(scheduler, range(100_000))
    fleet.resume()
    beat = deployment.beat()
    wait_for(lambda: fleet.status().failing == 100_000, "a call of every account", 120)
    deployment.kill(beat)
    deployment.kill(worker)


def show_time(label, action, most):
    took = 1000 * median_of(lambda: seconds_of(action))
    show(label, f"{took:.0f} ms", f"< {most} ms", took < most)


def run_command(deployment, words):
    ran = deployment.run("-m", "acctsched", *words.split())
    assert ran.stdout, ran.stderr


def start_dashboard(deployment):
    """Returns a function that fetches each of its routes."""
    port = free_port()
    deployment.wait_for_output(
        deployment.start("acctsched", "dashboard", "--port", str(port)), str(port)
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        with direct.open(f"http://127.0.0.1:{port}{path}") as response:
            assert b"acctsched_up 0" not in response.read()

    return {f"GET {path}": partial(get, path) for path in ("/", "/metrics")}


def run():
    with rig() as (server, deployment):
        load(deployment)
        slowest_commands(server)
        show_time("acctsched --help", partial(run_command, deployment, "--help"), 200)
        for words in COMMANDS:
            show_time(f"acctsched {words}", partial(run_command, deployment, words), COMMAND_MS)
        for label, get in start_dashboard(deployment).items():
            show_time(label, get, PAGE_MS)
        show_redis_latency(server, "reading")
