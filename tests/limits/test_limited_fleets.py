"""Fleets under several quotas, and handlers that use `take`."""

import asyncio
from collections import Counter

import pytest

from acctsched import Quota, RetryAfter
from acctsched.errors import InvalidInput
from acctsched.testing import simulate
from tests.support.fleets import Recorded, minute_of, most_in_any_window


@pytest.fixture
def store_url(shared_redis):
    return shared_redis.url


class Tenants:
    """A fleet whose accounts from `crowd` on share one key. The others have a key each."""

    def __init__(self, scheduler, sim, host, ids, *, crowd=100, kind="plain", pages=1, **options):
        self.calls, self.requests, self.successes = Counter(), [], Counter()
        self.crowd = crowd

        def key_of(account):
            self.calls[account.id] += 1
            return host.per("crowd" if account.id >= crowd else account.id)

        def note(account):
            self.requests.append((account.id, minute_of(sim.now)))

        def plain(account):
            key = key_of(account)
            for _ in range(pages):
                with scheduler.take(key):
                    note(account)
            self.successes[account.id] += 1

        async def on_loop(account):
            key = key_of(account)
            for _ in range(pages):
                async with scheduler.take(key):
                    note(account)
            self.successes[account.id] += 1

        options = {"every": "1m", "concurrency": 4 if kind == "threads" else None} | options
        self.fleet = scheduler.fleet("shop", **options)(on_loop if kind == "async" else plain)
        self.fleet.add(ids)

    @property
    def crowded(self):
        return [(each, minute) for each, minute in self.requests if each >= self.crowd]


@pytest.mark.parametrize("kind", ["plain", "threads", "async"])
def test_a_crowded_key_delays_only_its_own_accounts_which_take_turns(scheduler, sim, kind):
    ids = [*range(20), *range(100, 160)]
    shop = Tenants(scheduler, sim, Quota("host", rate="10/m"), ids, kind=kind)
    sim.advance("13m")
    assert {shop.successes[each] for each in range(20)} == {13}
    served, minutes = zip(*shop.crowded, strict=True)
    assert most_in_any_window(minutes, 1) == 10
    assert len(served) >= 0.95 * 120
    assert len(set(served[:60])) == 60
    assert all(shop.calls[each] <= 2 * shop.successes[each] + 1 for each in ids)
    status = shop.fleet.status()
    assert (status.failed, status.lag.total_seconds(), status.waitlist_quotas) == (0, 0, ["host"])


def test_a_short_wait_for_a_key_does_not_hold_the_only_place(scheduler, sim):
    shop = Tenants(scheduler, sim, Quota("host", rate="2/s"), range(40), crowd=0)
    late = Recorded(scheduler, sim, [1], name="other", every="1m")
    sim.advance("90s")
    assert late.minutes_of(1) == [1]
    assert set(shop.successes.values()) == {1}
    assert max(shop.calls.values()) == 2


def test_an_account_pages_in_one_call(scheduler, sim):
    shop = Tenants(scheduler, sim, Quota("host", rate="2/s"), range(100, 104), pages=10, every="5m")
    sim.advance("5m")
    sim.advance("30s")
    assert shop.successes == dict.fromkeys(range(100, 104), 1)
    assert len(shop.requests) == 40


def test_accounts_that_wait_for_a_key_do_not_use_up_the_fleets_cap(scheduler, sim):
    api, host = Quota("api", cap="30/d"), Quota("host", cap="1/d")
    shop = Tenants(scheduler, sim, host, range(100, 300), quota=api)
    sim.tick()
    shop.fleet.add(range(25))
    sim.tick()
    assert len(shop.successes) == 26
    assert scheduler.quota("api").cap_used == 26


def test_a_held_key_stops_its_accounts_until_the_hold_ends(scheduler, recorded, sim):
    host, served = Quota("host", rate="100/s"), []

    def act(account):
        key = host.per(account.id % 2)
        with scheduler.take(key):
            if account.id == 0 and minute_of(sim.now) < 2:
                raise RetryAfter("150s", scope=key)
            served.append((account.id, round(minute_of(sim.now), 1)))

    shop = recorded(range(6), every="1m", act=act)
    sim.advance("220s")
    assert [each for each in served if each[0] % 2 == 0] == [(0, 3.5), (2, 3.5), (4, 3.5)]
    assert [minute for each, minute in served if each == 1] == [1, 2, 3]
    assert len(shop.minutes_of(2)) == 2


def test_raising_a_keys_limit_releases_its_accounts(scheduler, sim):
    shop = Tenants(scheduler, sim, Quota("host", cap="1/d"), range(100, 110), every="1h")
    sim.advance("2h")
    assert (len(shop.successes), shop.fleet.status().waitlisted) == (1, 10)
    scheduler.set_limit("host", key="crowd", cap="100/d")
    sim.advance("2m")
    assert (len(shop.successes), shop.fleet.status().waitlisted) == (10, 0)


def test_status_tells_who_waits_for_what(scheduler, sim):
    shop = Tenants(scheduler, sim, Quota("host", cap="2/h"), [1, *range(100, 110)])
    sim.tick()
    place = shop.fleet.describe(105).waitlisted
    assert (place.quota, place.key, place.ahead) == ("host", "crowd", 3)
    assert shop.fleet.describe(1).waitlisted is None
    [host] = scheduler.quotas()
    [key] = host.crowded
    assert (host.waiting_for_keys, key.key, key.waiting) == (8, "crowd", 8)
    assert (key.cap_used, key.limited_by) == (2, "cap")


@pytest.mark.parametrize("edit", ["reschedule", "move", "period", "restore", "request"])
def test_a_waiting_account_keeps_its_call_through_an_edit(scheduler, sim, edit, tmp_path):
    host = Quota("host", cap="1/10m")

    def act(account):
        with scheduler.take(host.per("a")):
            served.append(account.id)

    served, ids = [], [1, 1441]
    shop = Recorded(scheduler, sim, ids, every="1d", act=act).fleet
    other = Recorded(scheduler, sim, name="other", every="30d", act=act).fleet
    sim.advance("2m")
    assert served == [1]
    if edit == "reschedule":
        shop.reschedule([1441], "7d")
    elif edit == "move":
        shop.move([1441], to=other)
    elif edit == "request":
        shop.refresh_now(1441)
    elif edit == "restore":
        scheduler.export(tmp_path / "backup")
        scheduler.restore(tmp_path / "backup", replace=True)
    else:
        scheduler = type(scheduler)(type(scheduler.app)(set_as_current=False))
        sim.deploy(scheduler)
        shop = Recorded(scheduler, sim, every="2d", act=act).fleet
        sim.deploy(scheduler)
    sim.advance("30m")
    assert served == [1, 1441]
    assert shop.status().waitlisted == 0


@pytest.mark.parametrize("edit", ["remove", "park", "reset"])
def test_an_account_that_is_taken_out_leaves_the_waitlist(scheduler, sim, edit):
    shop = Tenants(scheduler, sim, Quota("host", cap="1/10m"), [1441, 2881], every="1d")
    sim.advance("2m")
    getattr(shop.fleet, edit)(*((2881, "closed") if edit == "park" else ([2881],)))
    assert shop.fleet.status().waitlisted == 0
    sim.advance("30m")
    assert shop.calls[2881] == 1


def test_accounts_that_no_longer_take_the_key_do_not_wait_at_its_pace(scheduler, recorded, sim):
    host = Quota("host", cap="1/10m")

    def act(account):
        if minute_of(sim.now) < 5:
            with scheduler.take(host.per("a")):
                pass

    shop = recorded(range(30), every="1m", act=act)
    sim.advance("12m")
    assert shop.fleet.status().waitlisted == 0


def test_a_bulk_list_comes_back_whole_for_one_take(scheduler, sim):
    api, lists = Quota("api", rate="1/m"), []

    @scheduler.fleet("shop", every="1h", bulk=10)
    def shop(accounts):
        with scheduler.take(api):
            lists.append(len(accounts))

    shop.add(range(1, 1801, 60))
    sim.advance("5m")
    assert lists == [10, 10, 10]


def test_a_lock_is_shared_by_fleets(scheduler, sim):
    lock, inside, peaks = Quota("token", in_flight=1), [], []

    async def handle(account):
        async with scheduler.take(lock.per(account.id % 2)):
            inside.append(account.id % 2)
            peaks.append(inside.count(account.id % 2))
            await asyncio.sleep(0.002)
            inside.remove(account.id % 2)

    for name in "ab":
        scheduler.fleet(name, every="1m")(handle).add(range(30))
    sim.advance("90s")
    assert peaks == [1] * 60


def test_a_call_needs_no_second_place_of_its_fleets_own_quota(scheduler, recorded, sim):
    api = Quota("api", cap="100/h", in_flight=1)

    def act(account):
        for _ in range(2):
            with scheduler.take(api, wait=0):
                pass

    shop = recorded(range(5), every="1m", quota=api, act=act)
    sim.tick()
    assert (shop.fleet.status().refreshed, scheduler.quota("api").cap_used) == (5, 15)


def test_each_call_takes_from_all_of_a_fleets_quotas(scheduler, recorded, sim):
    quotas = [Quota("second", rate="2/s"), Quota("hour", cap="25/h").per("eu")]
    shop = recorded(range(100), every="1m", quota=quotas)
    sim.advance("90m")
    minutes = [call.minute for call in shop.calls]
    assert (most_in_any_window(minutes, 1 / 60), most_in_any_window(minutes, 60)) == (2, 25)
    assert len(minutes) == 50
    status = shop.fleet.status()
    assert (status.quotas, status.waits_for, status.short_quota) == (
        ["second", "hour"],
        "quota",
        "hour",
    )


def test_a_fleet_that_one_quota_stops_leaves_its_other_quota_to_other_fleets(recorded, sim):
    shared = Quota("shared", rate="30/m")
    recorded(range(100), name="capped", every="1m", quota=[shared, Quota("day", cap="5/d")])
    free = recorded(range(100), name="free", every="1m", quota=shared)
    sim.advance("6m")
    assert len(free.calls) >= 0.95 * (150 - 5)


def test_fleets_share_a_short_cap(recorded, sim):
    api = Quota("api", cap="40/5m")
    shops = [recorded(range(100), name=name, every="1m", quota=api) for name in "ab"]
    sim.advance("60m")
    assert [len(shop.calls) for shop in shops] == pytest.approx([240, 240], rel=0.2)


def test_take_shares_its_allowance_with_fleets(scheduler, recorded, sim):
    api = Quota("api", cap="10/h")
    with scheduler.take(api, cost=7):
        shop = recorded(range(20), every="1m", quota=api)
    sim.advance("5m")
    assert len(shop.calls) == 3
    with pytest.raises(RetryAfter), scheduler.take(api):
        pass


def test_a_hold_on_one_of_a_fleets_quotas_stops_the_fleet(recorded, sim):
    first, second = Quota("first", rate="100/s"), Quota("second", cap="1000/h")

    def act(account):
        if len(shop.calls) == 1:
            raise RetryAfter("90s", scope=second)

    shop = recorded(range(3), every="1m", quota=[first, second], act=act)
    sim.advance("160s")
    assert [round(call.minute, 1) for call in shop.calls][:3] == [1, 2.5, 2.5]


def test_a_fleets_quota_must_be_quotas(scheduler):
    with pytest.raises(InvalidInput, match="must be a Quota"):
        scheduler.fleet("shop", every="1m", quota=[Quota("api", rate="1/s"), "api"])


@pytest.mark.parametrize("count", [7, 60, 1000])
@pytest.mark.parametrize("schedule", [None, "1m"])
def test_paced_calls_are_spread_over_their_step(scheduler, shared_redis, count, schedule):
    with simulate(scheduler, redis_url=shared_redis.url) as sim:
        ids = [(each, schedule) for each in range(count)]
        shop = Recorded(scheduler, sim, ids, every="1h" if schedule else "1m", paced=True)
        sim.advance("179s")
        sim.advance("1s")
    minutes = [call.minute for call in shop.calls if call.minute < 3]
    assert Counter(map(int, minutes)) == {1: count, 2: count}
    assert most_in_any_window(minutes, 0.999 / 60) <= max(1, 1.5 * count / 60)


def test_overdue_work_of_a_paced_fleet_is_not_held_back(recorded, sim):
    shop = recorded(range(300), every="3m", paced=True)
    sim.skip("150s")
    sim.tick()
    assert 200 < len(shop.calls) < 205
