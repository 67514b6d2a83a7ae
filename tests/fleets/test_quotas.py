import asyncio
from unittest.mock import Mock

import pytest

from acctsched import AcctschedError, Quota
from acctsched.errors import StoreUnavailable
from acctsched.limits.permits import QuotaPermits, take_permits
from acctsched.testing import simulate
from tests.support.fleets import Recorded, most_in_any_window


def test_calls_are_paced_within_the_rate_and_the_lag_is_shown(recorded, sim):
    shop = recorded(range(200), every="1m", quota=Quota("api", rate="20/m"))
    sim.advance("4m")
    minutes = [call.minute for call in shop.calls]
    assert most_in_any_window(minutes, 1) == 20
    assert len(minutes) == 60
    assert shop.fleet.status().lag.total_seconds() == 120


def test_an_operator_changes_a_limit_and_a_deploy_leaves_it(scheduler, recorded, sim):
    shop = recorded(range(200), every="1m", quota=Quota("api", rate="1/h"))
    sim.advance("2m")
    scheduler.set_limit("api", rate="10/m")
    sim.deploy(scheduler)
    sim.advance("3m")
    assert 20 <= len(shop.calls) <= 31
    assert [(each.rate, each.overridden) for each in scheduler.quotas()] == [("10/m", True)]
    scheduler.set_limit("api")
    assert [(each.rate, each.overridden) for each in scheduler.quotas()] == [("1/h", False)]
    with pytest.raises(AcctschedError, match="Did you mean 'api'"):
        scheduler.set_limit("apii", in_flight=1)


def test_refresh_now_obeys_the_quota(recorded, sim):
    shop = recorded([5, 6], quota=Quota("api", rate="2/m"))
    shop.fleet.refresh_now(5)
    shop.fleet.refresh_now(6)
    sim.advance("1m")
    assert [round(call.minute, 1) for call in shop.calls] == [0, 0.5]


def test_when_quota_is_short_all_its_fleets_stretch_alike(scheduler, shared_redis):
    quota = Quota("api", rate="20/m")
    with simulate(scheduler, redis_url=shared_redis.url) as sim:
        wants = {"gold": (40, "1m"), "free": (80, "5m"), "tiny": (4, "1m")}  # 60 calls a minute
        shops = {
            name: Recorded(scheduler, sim, range(count), name=name, every=every, quota=quota)
            for name, (count, every) in wants.items()
        }
        sim.advance("31m")
    shares = {name: len(shop.calls) for name, shop in shops.items()}
    assert shares == pytest.approx({"gold": 400, "free": 160, "tiny": 40}, rel=0.15)


def test_in_flight_holds_below_the_concurrency(scheduler, sim):
    running, peaks = set(), []

    @scheduler.fleet("shop", every="1m", concurrency=50, quota=Quota("api", in_flight=4))
    async def shop(account):
        running.add(account.id)
        peaks.append(len(running))
        await asyncio.sleep(0.02)
        running.remove(account.id)

    shop.add(range(30))
    sim.tick()
    assert (len(peaks), max(peaks)) == (30, 4)


def test_a_fleet_can_be_deleted_while_it_holds_a_place(recorded, sim):
    shop = recorded([1], quota=Quota("api", in_flight=1), act=lambda _: shop.fleet.delete())
    sim.tick()
    assert (len(shop.calls), len(shop.fleet)) == (1, 0)


@pytest.mark.parametrize("rate", ["20", "0/m", "2.5/s", "20/week", "-1/s", "1/0s", 20])
def test_a_malformed_rate_is_refused(rate):
    with pytest.raises(AcctschedError, match='such as "2500/m"'):
        Quota("api", rate=rate)


def test_one_quota_has_one_definition(scheduler):
    scheduler.fleet("a", every="1m", quota=Quota("api", rate="60/m"))(print)
    scheduler.fleet("b", every="1m", quota=Quota("api", rate="60 / 1m"))(print)
    with pytest.raises(AcctschedError, match="differs"):
        scheduler.fleet("c", every="1m", quota=Quota("api", rate="1/s"))(print)


def test_calls_in_flight_are_counted_by_a_reader_with_a_shorter_lease(recorded, scheduler, store):
    recorded([1], quota=Quota("api", in_flight=5))
    take_permits(store, "shop", holder="worker", running=0, wanted=3, concurrency=3, within=0)
    store.lease //= 10
    store._preamble.cache_clear()
    assert scheduler.quotas()[0].running == 3


def test_a_late_start_is_reported_again_if_redis_could_not_be_reached(
    scheduler, sim, recorded, store, monkeypatch
):
    recorded([1], quota=Quota("api", cap="1/10s"))
    permits = QuotaPermits(scheduler._runtime(), "shop", lambda: 1, lambda: 0)
    permits._ask(1, 0)
    sim.skip("5s")
    permits.note_late(permits._permits.popleft())
    with monkeypatch.context() as patch:
        patch.setattr(store, "run", Mock(side_effect=StoreUnavailable("It is down.")))
        permits.report_in_flight()
    permits.report_in_flight()
    sim.skip("7s")
    assert scheduler.quota("api").cap_used == 1
