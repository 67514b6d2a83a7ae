"""Fleets, waitlists and jobs that share a short quota each get their turn."""

import asyncio
import contextlib
from collections import Counter
from datetime import timedelta

import pytest

from acctsched import Quota, RetryAfter
from acctsched.errors import InvalidInput


@pytest.fixture
def store_url(shared_redis):
    return shared_redis.url


@pytest.mark.parametrize("fleet_takes", [False, True])
@pytest.mark.parametrize("limit", [{"rate": "6/m"}, {"cap": "20/5m"}])
def test_a_job_gets_its_turn_beside_a_fleet_that_wants_it_all(
    scheduler, recorded, sim, limit, fleet_takes
):
    api, counts = Quota("api", **limit), Counter()

    def act(account):
        with scheduler.take(api) if fleet_takes else contextlib.nullcontext():
            counts["fleet"] += 1

    @scheduler.job("report", every="5m")
    def report():
        counts["tries"] += 1
        with scheduler.take(api):
            counts["job"] += 1

    recorded(range(50), every="1m", quota=None if fleet_takes else api, act=act)
    sim.deploy(scheduler)
    sim.advance("30m")
    assert counts["job"] >= 3
    assert counts["tries"] <= 2 * counts["job"] + 1
    assert counts["fleet"] + counts["job"] >= 0.95 * (174 if "rate" in limit else 120)


def test_a_backlog_of_jobs_does_not_stop_a_call_between_its_pages(scheduler, recorded, sim):
    api, pages = Quota("api", rate="1/s"), []

    @scheduler.app.task(shared=False)
    def send():
        with scheduler.take(api, wait=0):
            pass

    def act(account):
        for page in range(3):
            with scheduler.take(api):
                pages.append(page)

    shop = recorded([1], every="1d", act=act)
    sim.deploy(scheduler)
    sim.advance("30s")
    for _ in range(100):
        scheduler.call_soon(send)
    sim.advance("5m")
    assert (pages, len(shop.calls)) == ([0, 1, 2], 2)


def test_a_costly_account_is_not_starved_by_another_fleets_cheap_ones(scheduler, recorded, sim):
    api, served = Quota("api", cap="10/5m"), Counter()

    def taking(cost):
        def act(account):
            with scheduler.take(api, cost=cost):
                served[cost] += 1

        return act

    recorded([1], name="cheap", every="1m", act=taking(1))
    sim.advance("6m")
    recorded([1], name="costly", every="1m", act=taking(8))
    sim.advance("60m")
    assert min(served[8], served[1] - 6) >= 5


@pytest.mark.parametrize("trouble", ["pages", "refused"])
def test_an_account_that_never_finishes_does_not_starve_its_key(scheduler, recorded, sim, trouble):
    key, served = Quota("host", rate="10/m").per("a"), Counter()

    def act(account):
        with scheduler.take(key):
            if account.id == 0 and trouble == "refused":
                raise RetryAfter(30, scope=key)
        if account.id == 0:
            with scheduler.take(key):
                pass
        served[account.id] += 1

    recorded(range(5), every="1m", act=act)
    sim.advance("20m")
    assert min(served[each] for each in range(1, 5)) >= 5


@pytest.mark.parametrize("limit", [{"rate": "2/s"}, {"in_flight": 1}, {"cap": "100/m"}])
def test_an_account_that_waits_for_its_fleets_own_quota_is_called_again(
    scheduler, recorded, sim, limit
):
    api = Quota("api", **limit)

    def act(account):
        if len(shop.calls) == 1:
            with (
                scheduler.take(api, wait=0, cost=100 if "cap" in limit else 1),
                scheduler.take(api, wait=0),
            ):
                pass

    shop = recorded([1], every="1d", quota=api, act=act)
    sim.advance("5m")
    assert (len(shop.calls), shop.fleet.status().refreshed) == (2, 1)


def test_concurrent_takes_of_a_call_share_its_place_in_its_fleets_quota(scheduler, sim):
    api, inside, peaks = Quota("api", in_flight=1), [], []

    async def page():
        async with scheduler.take(api):
            inside.append(1)
            peaks.append(len(inside))
            await asyncio.sleep(0.01)
            inside.pop()

    @scheduler.fleet("shop", every="1d", quota=api)
    async def shop(account):
        if not peaks:
            await asyncio.gather(page(), page(), page())

    shop.add([1])
    sim.advance("2m")
    assert peaks == [1, 1, 1]


def test_runs_that_a_hold_has_put_off_delay_nobody_once_it_is_ended(scheduler, sim):
    api, served = Quota("api", rate="6/m"), []

    @scheduler.app.task(shared=False)
    def send(name):
        with scheduler.take(api):
            served.append(name)

    sim.deploy(scheduler)
    with contextlib.suppress(RetryAfter), scheduler.take(api):
        raise RetryAfter("6h", scope=api)
    for _ in range(20):
        scheduler.call_soon(send, "during")
    sim.advance("3m")
    scheduler.end_hold("api")
    for _ in range(2):
        scheduler.call_soon(send, "after")
    sim.advance("15s")
    assert served.count("after") == 2


def test_a_refusal_in_a_task_group_is_no_failure(scheduler, sim):
    api = Quota("api", cap="1/h")

    async def page():
        async with scheduler.take(api):
            pass

    async def in_group():
        async with asyncio.TaskGroup() as group:
            group.create_task(page())

    @scheduler.fleet("shop", every="1m")
    async def shop(account):
        await in_group()

    @scheduler.job("report", every="1m")
    def report():
        asyncio.run(in_group())

    shop.add([1, 2, 3])
    sim.deploy(scheduler)
    sim.advance("3m")
    assert (shop.status().failed, list(scheduler.failing_jobs())) == (0, [])
    assert shop.status().waitlisted >= 2


def test_an_idle_rate_over_a_long_window_allows_no_burst(scheduler, sim):
    api = Quota("api", rate="100000/d")
    with scheduler.take(api), pytest.raises(RetryAfter), scheduler.take(api, wait=0):
        pass


def test_a_block_whose_loop_is_closed_gives_its_place_back(scheduler, sim):
    lock = Quota("token", in_flight=1)

    async def hold(entered):
        async with scheduler.take(lock):
            entered.set_result(None)
            await asyncio.Event().wait()

    loop = asyncio.new_event_loop()
    entered = loop.create_future()
    task = loop.create_task(holding := hold(entered))
    loop.run_until_complete(entered)
    loop.close()
    task._log_destroy_pending = False
    holding.close()
    with scheduler.take(lock, wait=1):
        assert scheduler.quota("token").running == 1


def test_one_retry_after_holds_each_time_that_it_is_raised(scheduler, recorded, sim):
    key = Quota("host", rate="10/s").per("a")
    busy = RetryAfter(timedelta(seconds=90), scope=key)

    def act(account):
        with scheduler.take(key):
            raise busy

    shop = recorded([1], every="1d", act=act)
    sim.advance("5m")
    assert [round(call.minute, 1) for call in shop.calls] == [1, 2.5, 4]


def test_a_huge_cost_is_refused(scheduler, sim):
    with pytest.raises(InvalidInput, match="cost"):
        scheduler.take(Quota("lock", in_flight=1), cost=10**400)


def test_an_override_of_one_key_leaves_the_plans_for_other_keys(scheduler, recorded, sim, store):
    host = Quota("host", cap="1/d")

    def act(account):
        with scheduler.take(host.per(account.id)):
            pass

    shop = recorded(range(200), every="1m", act=act)
    sim.advance("3m")
    scheduler.set_limit("host", key=99, cap="2/d")
    scheduler.tick()
    assert len(shop.minutes_of(99)) == 3
    [checks] = store.client.scan_iter(f"{store.root}*:waitlist_checks")
    assert store.client.zcount(checks, 0, 3_600_000) <= 1


@pytest.mark.parametrize("app_rate", ["100/s", "18/m"])
def test_accounts_take_turns_on_a_key_that_is_their_second_take(scheduler, sim, app_rate):
    app, key, served = Quota("app", rate=app_rate), Quota("host", rate="15/m").per("a"), Counter()

    @scheduler.fleet("shop", every="1m")
    async def shop(account):
        async with scheduler.take(app):
            pass
        async with scheduler.take(key):
            served[account.id] += 1

    shop.add(range(40))
    sim.advance("9m")
    assert len(served) == 40
    assert max(served.values()) - min(served.values()) <= 2


@pytest.mark.parametrize("in_job", [False, True])
def test_outside_a_fleet_the_scope_quota_holds_those_of_the_take(scheduler, sim, in_job):
    key = Quota("host", rate="10/s").per("a")

    @scheduler.app.task(shared=False)
    def send():
        with scheduler.take(key):
            raise RetryAfter("1h", scope="quota")

    sim.deploy(scheduler)
    with contextlib.suppress(RetryAfter):
        scheduler.call_soon(send) if in_job else send()
    sim.tick()
    assert scheduler.quota("host", key="a").limited_by == "hold"
