"""Lists and searches, with ten million accounts, 1,000 fleets and a million jobs."""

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
from tests.support.shops import scheduler_of, write_shop
from tests.support.waiting import wait_for

MOST_MS = 100
ACCOUNTS = range(10_000_000, 20_000_000)
RARELY_PARKED = 15_000_002
HANDLER = """
    if account.id % 100 == 0:
        raise [ValueError, KeyError, TimeoutError][account.id % 3](f"account {account.id}")
    if account.id % 100 == 1:
        raise Park(f"The token of account {account.id} was revoked.")
"""


def load(deployment, scheduler):
    """A hundredth of the accounts fail, and as many are parked. In the end the rest are stale."""
    write_shop(deployment, 'every="15s", catch_up=15, retries=0, breaker=False', HANDLER)
    worker = quiet_worker(deployment, module="shop")
    fleet = scheduler.get_fleet("shop")
    fleet.add(ACCOUNTS)
    processes = [worker, deployment.beat()]

    def is_called():
        status = fleet.status()
        return status.failing == status.parked == 100_000

    wait_for(is_called, "a call of every account", 300)
    for process in processes:
        deployment.kill(process)
    fleet.park(RARELY_PARKED, "A rare reason")
    for number in range(1000):
        other = scheduler.fleet(f"fleet-{number}", every="1h")(print)
        other.add([0, *range(number * 1000 + 1, number * 1000 + 1000)])
    for start in range(0, 1_000_000, 100_000):
        register_in_bulk(scheduler, range(start, start + 100_000))
    return fleet


def show_time(label, action):
    took = 1000 * median_of(lambda: seconds_of(action), 5)
    show(label, f"{took:.0f} ms", f"< {MOST_MS} ms", took < MOST_MS)


def show_list(label, list_page):
    show_time(label, list_page)
    if (page := list_page()).is_cut_short:
        calls = 1
        while page.is_cut_short and calls < 500:
            page, calls = list_page(after=page.next), calls + 1
        show("  calls until it is not cut short", str(calls))


def run():
    with rig() as (server, deployment):
        fleet = load(deployment, scheduler := scheduler_of(deployment))
        slowest_commands(server)
        for state, sample in (("failing", 10_000_000), ("parked", 10_000_001), ("stale", None)):
            accounts = partial(fleet.list_accounts, state)
            show_list(f"{state} accounts", accounts)
            show_list(f"{state} accounts, by absent text", partial(accounts, text="absent"))
            if sample:
                cause = fleet.describe(sample).cause
                show_list(f"{state} accounts, by cause", partial(accounts, cause))
                show_time(f"find_cause, {state}", partial(fleet.find_cause, cause))
        rare = fleet.describe(RARELY_PARKED).cause
        show_time("find_cause, of one parked account", partial(fleet.find_cause, rare))
        for state in (None, "failing", "running", "paused", "pending"):
            show_list(f"jobs, {state or 'all'}", partial(scheduler.list_jobs, state))
        show_list("jobs, by absent text", partial(scheduler.list_jobs, text="absent"))
        show_time("find_account, in one fleet", partial(scheduler.find_account, "500500"))
        show_time("find_account, in all 1,000", partial(scheduler.find_account, "0"))
        show_redis_latency(server, "listing")
