"""Third-party APIs, on real workers. A step is a second here, and so is the unit of each rate."""

import os
import signal
import textwrap
import time
from collections import Counter
from itertools import pairwise

import pytest

from tests.support.fleets import most_in_any_window
from tests.support.provider import CLIENT, Provider, most_at_once
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for


@pytest.fixture
def provider(deployment):
    with Provider() as running:
        deployment.write("client", CLIENT.format(port=running.server_port))
        yield running


def write_fleets(deployment, source):
    header = (
        "import os, time\nfrom acctsched import *\nfrom client import *\nfrom ledger import note\n"
    )
    deployment.write("shop", header + textwrap.dedent(source))


def start(deployment, source, accounts, *options, processes=2):
    write_fleets(deployment, source)
    deployment.beat()
    worker = deployment.worker(*options, processes=processes)
    fleets = [scheduler_of(deployment).get_fleet(name) for name in accounts]
    for fleet in fleets:
        fleet.add(accounts[fleet.name])
    return *fleets, worker


def test_a_rate_holds_across_processes_and_fleets_where_the_calls_arrive(deployment, provider):
    source = """
        quota = Quota("api", rate="20/2s")
        big = scheduler.fleet("big", every="1s", quota=quota)(lambda account: call("big", account))

        @scheduler.fleet("small", every="1s", quota=quota)
        async def small(account):
            await call_async("small", account)
    """
    big, _, _ = start(deployment, source, {"big": range(200), "small": range(100)}, processes=4)
    wait_for(lambda: len(provider.calls()) >= 50, "five seconds of calls")
    # One over allows for a busy machine delaying a call between its permit and the server.
    assert 15 <= most_in_any_window([each.began for each in provider.calls()], 2) <= 21
    assert len(provider.calls(fleet="big")) > len(provider.calls(fleet="small")) > 5
    assert big.status().lag.total_seconds() > 1


def test_in_flight_holds_across_processes_and_refills_as_calls_end(deployment, provider):
    provider.answer = lambda _: time.sleep(0.05)
    source = """
        @scheduler.fleet("shop", every="1h", concurrency=8, quota=Quota("api", in_flight=3))
        def shop(account):
            call("shop", account)
    """
    deployment.env["ACCTSCHED_TICK"] = "60s"
    fleet, _ = start(deployment, source, {"shop": range(0, 3600, 60)})
    for each in fleet:
        fleet.refresh_now(each)
    wait_for(lambda: len(provider.calls()) >= 60, "every call, with no tick")
    assert most_at_once(provider.calls()) == 3


def test_an_outage_gets_few_calls_and_leaves_no_account_behind(deployment, provider):
    source = """
        @scheduler.fleet("shop", every="2s")
        async def shop(account):
            await call_async("shop", account)
    """
    fleet, _ = start(deployment, source, {"shop": range(200)})
    wait_for(lambda: fleet.status().refreshed >= 200, "a healthy period")
    provider.answer = lambda _: 503
    wait_for(lambda: fleet.status().breaker == "open" and not fleet.status().running, "the breaker")
    before, opened = len(provider.calls()), time.time()
    wait_for(lambda: len(provider.calls()) >= before + 4, "a few probes")
    probes = provider.calls()[before:]
    assert len(probes) <= 2 * (time.time() - opened) + 2
    assert len({each.id for each in probes}) > 1

    provider.answer, recovered = lambda _: None, time.time()
    wait_for(lambda: fleet.status().breaker == "closed" and not fleet.status().failing, "recovery")
    since = [each for each in provider.calls() if each.began > recovered]
    assert len([each for each in since if each.began < since[0].began + 1]) < 20
    wait_for(
        lambda: len({each.id for each in provider.calls() if each.began > recovered}) == 200, "all"
    )


@pytest.mark.parametrize(
    "stalling",
    [
        'async def stalling(account): await call_async("stalling", account)',
        'def stalling(account): call("stalling", account)',
    ],
    ids=["async", "plain"],
)
def test_a_stalled_provider_does_not_hold_up_a_healthy_one(deployment, provider, stalling):
    provider.answer = lambda request: request.fleet == "stalling" and provider.closing.wait()
    # A plain call holds its process, so it does delay others by its timeout, once.
    timeout = "20s" if "async" in stalling else "1500ms"
    source = f"""
        @scheduler.fleet("stalling", every="1s", timeout="{timeout}")
        {stalling}

        healthy = scheduler.fleet("healthy", every="1s")(lambda account: call("healthy", account))
    """
    start(deployment, source, {"stalling": range(100), "healthy": range(5)})
    wait_for(lambda: len(provider.calls(fleet="healthy", id=4)) >= 5, "five periods")
    times = [each.began for each in provider.calls(fleet="healthy", id=4)]
    assert max(later - earlier for earlier, later in pairwise(times)) < 3
    assert provider.calls(fleet="stalling")


@pytest.mark.parametrize(("pool", "concurrency"), [("gevent", None), ("gevent", 3), ("solo", None)])
def test_an_account_that_drips_forever_is_stopped_and_holds_one_place(
    deployment, provider, pool, concurrency
):
    provider.answer = lambda request: "drip" if request.id == 0 else None
    source = f"""
        @scheduler.fleet("shop", every="1s", timeout="500ms", concurrency={concurrency})
        def shop(account):
            note(id=account.id, event="start")
            try:
                call("shop", account)
            finally:
                note(id=account.id, event="end")
    """
    fleet, _ = start(deployment, source, {"shop": range(5)}, "--pool", pool)
    wait_for(
        lambda: len(deployment.notes(id=0)) >= 3 and len(provider.calls(id=4)) >= 2, "a second try"
    )
    assert [note["event"] for note in deployment.notes(id=0)[:3]] == ["start", "end", "start"]
    assert [(each.id, each.error) for each in fleet.errors()] == [(0, "Timed out after 500ms.")]


def test_a_call_that_cannot_be_stopped_is_reported_and_not_started_again(deployment, provider):
    provider.answer = lambda request: request.id == 0 and provider.closing.wait() and None
    source = """
        shop = scheduler.fleet("shop", every="1s", timeout="200ms")(lambda a: call("shop", a))
    """
    fleet, _ = start(deployment, source, {"shop": range(3)}, "--pool", "threads", processes=1)
    wait_for(lambda: fleet.status().stuck == 1, "the lost place to be reported")
    rounds = len(provider.calls(id=2))
    wait_for(lambda: len(provider.calls(id=2)) > rounds + 1, "the others to go on")
    assert (len(provider.calls(id=0)), fleet.describe(0).state) == (1, "failing")
    provider.closing.set()
    wait_for(lambda: fleet.describe(0).state == "ok" and not fleet.status().stuck, "its return")


def test_an_account_that_kills_its_process_among_concurrent_calls_is_singled_out(
    deployment, provider
):
    source = """
        @scheduler.fleet("shop", every="1s", timeout="300ms", concurrency=3)
        async def shop(account):
            await asyncio.sleep(0.01)
            if account.id == 1:
                os.kill(os.getpid(), 9)
    """
    fleet, _ = start(deployment, source, {"shop": range(6)})
    wait_for(lambda: fleet.status().failing, "the culprit", 60)
    assert [(each.id, "died" in each.error) for each in fleet.errors()] == [(1, True)]


def test_webhooks_during_a_refresh_give_exactly_one_more(deployment, provider):
    deployment.env["ACCTSCHED_TICK"] = "60s"
    provider.answer = lambda request: request.id == 1 and provider.closing.wait() and None
    source = 'shop = scheduler.fleet("shop", every="30d", concurrency=5)(lambda a: call("shop", a))'
    fleet, _ = start(deployment, source, {"shop": [1, 2]})
    fleet.refresh_now(1)
    wait_for(provider.calls, "the refresh")
    for _ in range(50):
        fleet.refresh_now(1)
    fleet.refresh_now(2)
    wait_for(lambda: provider.calls(id=2), "another account to get by")
    provider.closing.set()
    wait_for(lambda: fleet.status().refreshed == 3 and not fleet.status().running, "one more")
    assert fleet.describe(1).next_due.timestamp() > time.time()
    assert (len(provider.calls(id=1)), most_at_once(provider.calls(id=1))) == (2, 1)


def test_a_stopping_worker_waits_for_calls_that_outlived_their_task(deployment, provider):
    source = """
        scheduler.on_shutdown(lambda: note(event="shutdown"))

        @scheduler.fleet("shop", every="1s")
        async def shop(account):
            await call_async("shop", account)
            await asyncio.sleep(1.5)
            note(event="end")
    """
    fleet, worker = start(deployment, source, {"shop": [1]}, processes=1)
    wait_for(provider.calls, "a call")
    os.kill(worker.pid, signal.SIGTERM)
    worker.wait(90)
    assert [note["event"] for note in deployment.notes()] == ["end", "shutdown"]
    assert (fleet.describe(1).state, fleet.status().running) == ("ok", 0)


def test_a_period_changes_and_an_account_moves_under_load(deployment, provider):
    source = """
        def refresh(account):
            account.cursor = (account.cursor or 0) + 1
            since = account.last_success and account.last_success.timestamp()
            call("any", account, f"{{account.cursor}},{{since}}")

        free = scheduler.fleet("free", every="{}", concurrency=4)(refresh)
        gold = scheduler.fleet("gold", every="1s")(refresh)
    """
    free, gold, old_worker = start(deployment, source.format("3s"), {"free": range(60), "gold": []})
    wait_for(lambda: len(provider.calls()) >= 60, "a period")
    write_fleets(deployment, source.format("2s"))
    deployment.worker()
    old_worker.terminate()
    assert free.move([7], to=gold) == 1
    wait_for(lambda: free.status().slots == 2, "the new period")
    changed = len(provider.calls())
    wait_for(lambda: len(provider.calls()) >= changed + 125, "two new periods")

    for each in range(60):
        calls = provider.calls(id=each)
        cursors, sinces = zip(*(call.detail.split(",") for call in calls), strict=True)
        assert list(map(int, cursors)) == list(range(1, len(calls) + 1))
        assert all(
            float(since) <= call.began for since, call in zip(sinces[1:], calls, strict=False)
        )
        assert max(later.began - earlier.began for earlier, later in pairwise(calls)) < 3 + 2 + 1
    assert max(Counter(int(call.began) for call in provider.calls()).values()) <= 61
    wait_for(lambda: len(provider.calls(id=7)) > len(provider.calls(id=8)) + 1, "the faster tier")


def test_a_process_whose_event_loop_is_blocked_is_replaced(deployment, provider):
    source = """
        @scheduler.fleet("shop", every="1s", timeout="200ms", retries=0)
        async def shop(account):
            note(id=account.id)
            time.sleep(60 if account.id == 0 else 0)
    """
    fleet, _ = start(deployment, source, {"shop": range(3)}, processes=1)
    wait_for(lambda: len({note["pid"] for note in deployment.notes()}) == 2, "another process")
    assert fleet.describe(0).error == "Timed out after 200ms."


def test_a_probe_waits_for_a_slow_quota(deployment, provider, redis_server):
    source = """
        quota = Quota("api", rate="1/s")
        shop = scheduler.fleet("shop", every="1s", quota=quota)(lambda a: call("shop", a))
    """
    fleet, _ = start(deployment, source, {"shop": range(20)})
    wait_for(provider.calls, "a first call")
    redis_server.client.hset("acctsched:{s}:fleet:shop", "allowance", 1)
    wait_for(lambda: fleet.status().breaker != "open", "a probe to get through", 10)
