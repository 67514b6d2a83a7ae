"""What an operator reads: ten million accounts, 100,000 failing, 1,000 fleets, a million jobs."""

import contextlib
import logging
import urllib.request
from datetime import UTC, datetime, timedelta
from functools import partial

from acctsched import Quota
from acctsched.testing import simulate
from benchmarks.jobs import register_in_bulk
from benchmarks.rig import median_of, rig, seconds_of, show, show_redis_latency, slowest_commands
from benchmarks.untuned_inputs import note_workers, serials
from tests.support.fleets import new_scheduler
from tests.support.servers import free_port

COMMAND_MS, PAGE_MS = 1000, 200
# The first fleet has half of the accounts, and the next ten share a quota.
SIZES, JOBS = [5_005_000, *[5000] * 999], 1_000_000
QUOTA, ON_QUOTA = Quota("api", in_flight=1000), range(1, 11)
STEP = timedelta(minutes=1)
COMMANDS = [
    "status",
    "health",
    "errors",
    "stale",
    "running",
    "why shop0 10000000",
    "plan",
    "doctor",
    "jobs list",
]
PAGES = [
    "/",
    "/fleet?fleet=shop0",
    "/accounts?fleet=shop0&state=failing",
    "/accounts?fleet=shop0&state=failing&q=nowhere",
    "/accounts?fleet=shop0&state=stale",
    "/accounts?fleet=shop0&state=parked",
    "/account?fleet=shop0&account=10000000",
    "/causes?fleet=shop0",
    "/cause?fleet=shop0&cause={cause}",
    "/jobs",
    "/jobs?state=failing",
    "/jobs?q=nowhere",
    "/job?job=job-500000",
    "/quotas",
    "/quota?quota=api",
    "/workers",
    "/events",
    "/search?q=shop500",
    "/search?q=job-500000",
    "/search?q=15000000",
    # Every fleet has this id.
    "/search?q=10000000",
    "/metrics",
]


def refresh(account):
    if account.id % 100 == 0 and account.last_success:
        raise [ValueError, KeyError, TimeoutError][account.id % 3](f"account {account.id}")


def listen(event):
    pass


@contextlib.contextmanager
def loaded(redis_url):
    """Simulates two periods and more, up to the present. Yields the key prefix and a cause."""
    scheduler, options = new_scheduler(), {"every": "15m", "retries": 0, "breaker": False}
    fleets = [
        scheduler.fleet(f"shop{n}", quota=QUOTA if n in ON_QUOTA else None, **options)(refresh)
        for n in range(len(SIZES))
    ]
    scheduler.on("account_failing", fleet=fleets[-1])(listen)
    with simulate(scheduler, datetime.now(UTC) - 31 * STEP, redis_url) as sim:
        for fleet, size in zip(fleets, SIZES, strict=True):
            fleet.add(serials(size))
        for start in range(0, JOBS, 100_000):
            some = range(start, start + 100_000)
            register_in_bulk(scheduler, some, first=sim.now + timedelta(days=1))
        while sim.now + STEP <= datetime.now(UTC):
            sim.tick()
        note_workers(sim, fleets)
        status = scheduler.status()
        assert sum(each.failing for each in status.fleets) == 100_000
        assert status.jobs.total >= JOBS
        yield sim._store.key_prefix, fleets[0].causes()[0].id


def show_time(label, action, most):
    took = 1000 * median_of(lambda: seconds_of(action))
    show(label, f"{took:.0f} ms", f"< {most} ms", took < most)


def run_command(deployment, words):
    ran = deployment.run("-m", "acctsched", *words.split())
    assert ran.stdout, ran.stderr


def start_dashboard(deployment, paths):
    """Returns a function that fetches each of these."""
    port = free_port()
    deployment.wait_for_output(
        deployment.start("acctsched", "dashboard", "--port", str(port)), str(port)
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        with direct.open(f"http://127.0.0.1:{port}{path}") as response:
            assert b"acctsched_up 0" not in response.read()

    return {f"GET {path}": partial(get, path) for path in paths}


def run():
    logging.getLogger("acctsched").setLevel(logging.CRITICAL)
    with rig("60s") as (server, deployment), loaded(server.url) as (prefix, cause):
        deployment.env["ACCTSCHED_KEY_PREFIX"] = prefix
        slowest_commands(server)
        # The pages come first, while the last tick is recent enough for work to count as moving.
        paths = [each.format(cause=cause) for each in PAGES]
        for label, get in start_dashboard(deployment, paths).items():
            show_time(label, get, PAGE_MS)
        show_redis_latency(server, "pages")
        show_time("acctsched --help", partial(run_command, deployment, "--help"), 200)
        for words in COMMANDS:
            show_time(f"acctsched {words}", partial(run_command, deployment, words), COMMAND_MS)
        show_redis_latency(server, "commands")
