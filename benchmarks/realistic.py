"""HTTP calls with cursors, three plans, a limit for each tenant and 1% failing, beside peers.

Each contender has two processes, and a Redis and a provider of its own. A pass is one minute's work
of a large fleet, all due at once. The first opens connections and stores cursors, and is not timed.
"""

import asyncio
import json
import logging
import os
import resource
import statistics
import time
import urllib.request
from collections.abc import Callable
from typing import NamedTuple

from acctsched.storage.schema import root_key
from benchmarks import peers
from benchmarks.rig import ROUNDS, quiet_worker, rig, show, show_ratio
from benchmarks.schedules import backdate, pick
from benchmarks.usage import cpu_seconds
from benchmarks.workloads.ledger import Ledger
from tests.support.servers import free_port
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

WORKLOADS = "benchmarks.workloads.realistic"
# The first plan is the fleet's own 15 minutes.
PLANS = [None, "1h", "6h"]
# The clock stops at this share of the accounts, as the rest only wait out a retry or a limit.
TIMED_SHARE = 0.98


class Running(NamedTuple):
    """A contender whose workers are ready."""

    workers: list
    start_pass: Callable[[], None]
    #: This is called once the clock has stopped, until every account has been served.
    hurry_retries: Callable[[], object] = lambda: None
    end_pass: Callable[[], None] = lambda: None


class Pass(NamedTuple):
    rate: float
    #: Microseconds of CPU for each account. The first includes the sending of tasks.
    workers_cpu: float
    redis_cpu: float
    provider_cpu: float


def start_ready(deployment, module, *arguments):
    process = deployment.start(f"{WORKLOADS}.{module}", *arguments)
    deployment.wait_for_output(process, "ready.")
    return process


def bare_gather(server, deployment, accounts):
    def start_pass():
        for half in range(2):
            server.client.rpush(f"half{half}", "go")

    return Running([start_ready(deployment, "gather", str(n)) for n in range(2)], start_pass)


def pydocket(server, deployment, accounts):
    tasks = peers.workload("realistic.docket_tasks")
    workers = [start_ready(deployment, "docket_tasks") for _ in range(2)]
    return Running(workers, lambda: asyncio.run(tasks.add_each(accounts)))


def celery(server, deployment, accounts):
    plain, tasks = peers.workload("plain_celery"), peers.workload("realistic.celery_tasks")
    options = {"app": tasks.__name__, "processes": int(deployment.env["BENCH_AT_ONCE"])}
    workers = [quiet_worker(deployment, "--pool", "threads", **options) for _ in range(2)]
    return Running(workers, lambda: plain.send_each(tasks.refresh, accounts))


def make_due_again(fleet):
    """One step has several passes, so this also undoes what the fleet has planned for the step."""
    backdate(fleet)
    stored = fleet._lookup.stored()
    client, coming_turns = stored.store.client, stored.redis_key("coming_turns")
    client.hdel(root_key(stored.store.key_prefix, "fleet") + fleet.name, "catch_up_step")
    client.zunionstore(coming_turns, {coming_turns: 0})


def acctsched(server, deployment, accounts):
    workers = [quiet_worker(deployment, module=f"{WORKLOADS}.fleet"), deployment.beat()]
    scheduler = scheduler_of(deployment)
    fleet = scheduler.get_fleet("shops")
    fleet.pause()
    fleet.add((each, pick(PLANS, each)) for each in accounts)

    def start_pass():
        make_due_again(fleet)
        fleet.resume()
        scheduler.tick()

    def end_pass():
        fleet.pause()
        wait_for(lambda: not fleet.status().running, "the last batches")

    # A retry would otherwise wait for the next minute.
    return Running(workers, start_pass, fleet.retry, end_pass)


class Contender(NamedTuple):
    name: str
    start: Callable[..., Running]
    #: The slower ones have fewer accounts, so that every pass takes about as long.
    accounts: int
    #: The calls at once in each process.
    at_once: int
    keeps_limit: bool = True


GATHER = Contender("bare gather", bare_gather, 50_000, 1000, keeps_limit=False)
OURS = Contender("acctsched", acctsched, 50_000, 1000)
PEERS = [
    Contender("pydocket", pydocket, 10_000, 200),
    Contender("Celery, a task for each account", celery, 4000, 100),
]


def time_pass(running, count, server, provider):
    marks = Ledger().marks

    def cpu_so_far():
        workers = sum(map(cpu_seconds, running.workers))
        return workers, cpu_seconds(server.process), cpu_seconds(provider)

    def served():
        return marks[:count].count(1)

    def is_done():
        running.hurry_retries()
        return served() == count

    marks[:count] = bytes(count)
    before, sending, began = cpu_so_far(), time.process_time(), time.perf_counter()
    running.start_pass()
    sending = time.process_time() - sending
    timed = wait_for(lambda: (now := served()) >= TIMED_SHARE * count and now, "the pass", 300)
    rate = timed / (time.perf_counter() - began)
    used = [now - earlier for now, earlier in zip(cpu_so_far(), before, strict=True)]
    used[0] += sending
    wait_for(is_done, "the provider to have served every account", 60)
    running.end_pass()
    time.sleep(1.3)  # The last cursors are stored, and every tenant's window empties.
    return Pass(rate, *(1e6 * each / timed for each in used))


def read_record(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/record") as response:
        return json.load(response)


def measure(contender):
    """Show one contender's figures and the provider's verdict on it. Return its rate."""
    with rig("60s") as (server, deployment):
        port = free_port()
        deployment.env |= {
            "BENCH_PROVIDER": f"http://127.0.0.1:{port}",
            "BENCH_ACCOUNTS": str(contender.accounts),
            "BENCH_AT_ONCE": str(contender.at_once),
        }
        os.environ.update(deployment.env)
        accounts = peers.workload("realistic.api").account_ids()
        provider = start_ready(deployment, "provider", str(port))
        running = contender.start(server, deployment, accounts)
        passes = [
            time_pass(running, contender.accounts, server, provider) for _ in range(1 + ROUNDS)
        ]
        record = read_record(deployment.env["BENCH_PROVIDER"])
    usual = Pass(*map(statistics.median, zip(*passes[1:], strict=True)))
    show(f"{contender.name}, {contender.accounts:,} accounts", f"{usual.rate:,.0f}/s")
    cpu = f"{usual.workers_cpu:.0f}; {usual.redis_cpu:.0f}; {usual.provider_cpu:.0f} µs"
    show("  CPU for an account: workers; Redis; provider", cpu)
    show("  requests; those that failed", f"{record['requests']:,}; {record['failed']:,}")
    repeats = record["requests"] - record["failed"] - contender.accounts * len(passes)
    show("  accounts that were served twice in a pass", f"{repeats:,}", "0", not repeats)
    wrong, over = record["wrong_cursors"], record["over_limit"]
    show("  requests with a wrong cursor", f"{wrong:,}", "0", not wrong)
    verdict = ("0", not over) if contender.keeps_limit else ("it keeps no limit", None)
    show("  requests over a tenant's limit", f"{over:,}", *verdict)
    return usual.rate


def allow_many_connections():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))


def run():
    logging.getLogger("acctsched").setLevel(logging.ERROR)  # It warns that the ids share a slot.
    allow_many_connections()
    best_rate, best_peer = max((measure(each), each.name) for each in PEERS)
    ceiling, ours = measure(GATHER), measure(OURS)
    show_ratio("acctsched, against the better peer", ours, best_rate, 2, best_peer)
    show_ratio("acctsched, against the client alone", ours, ceiling, 0.8, GATHER.name)
