"""What an operator reads, with ten million accounts, 100,000 of them failing, and 100,000 jobs."""

import urllib.request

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


def run():
    with rig() as (server, deployment):
        load(deployment)
        slowest_commands(server)

        def command(words):
            ran = deployment.run("-m", "acctsched", *words.split())
            assert ran.stdout, ran.stderr

        show_time("acctsched --help", lambda: command("--help"), 200)
        for words in COMMANDS:
            show_time(f"acctsched {words}", lambda words=words: command(words), 1000)

        port = free_port()
        page = deployment.start("acctsched", "dashboard", "--port", str(port))
        deployment.wait_for_output(page, str(port))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for path in ("/", "/metrics"):
            url = f"http://127.0.0.1:{port}{path}"
            show_time(f"GET {path}", lambda url=url: direct.open(url).read(), 200)
        show_redis_latency(server, "reading")
