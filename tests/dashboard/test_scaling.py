"""What an autoscaler reads. Calls on a simulation take no time, so their mean is set here."""

import functools

import pytest

from acctsched import Quota, RetryAfter
from acctsched.control.workers import note_worker
from acctsched.fleets.stored import find_fleet
from acctsched.storage.schema import root_key
from tests.dashboard.reading import series_of
from tests.support.fleets import failing

ACCOUNTS = range(120)


@pytest.fixture
def recorded(recorded):
    """Its 120 accounts every ten minutes are a call each five seconds."""
    return functools.partial(recorded, ACCOUNTS, every="10m", queue="shops")


@pytest.fixture
def read(client, store):
    def read(call_seconds=20, processes=0, handlers=("shop",)):
        for name in ("shop", "other"):
            if call_seconds and find_fleet(store, name):
                key = root_key(store.key_prefix, "fleet") + name
                store.client.hset(key, "call_us", call_seconds * 1_000_000)
        details = {"processes": processes, "pool": "prefork", "queues": ["shops"]}
        details |= {"fleets": handlers, "clock": 0, "uptime": 1}
        note_worker(store, "w1", details if processes else None)
        series = series_of(client)
        causes = [key[1] for key in series if key[::2] == ("acctsched_fleet_lag_cause", "shop")]
        assert series["acctsched_queue_processes", "shops"] == processes
        fleet = series.get(("acctsched_fleet_needed_processes", "shop"))
        return (
            fleet and round(fleet, 2),
            series["acctsched_queue_needed_processes", "shops"],
            *causes,
        )

    return read


def test_a_queue_needs_one_process_until_a_call_is_timed_and_then_its_fleets_sum(
    sim, recorded, read
):
    recorded()
    recorded(name="other", concurrency=8)
    assert read(call_seconds=None) == (None, 1)
    sim.advance("2m")
    assert read() == (4, 5)
    assert read(processes=2) == (4, 4), "no worker of the queue has the other's handler"


def test_a_backlog_adds_to_the_need_until_that_has_doubled(sim, recorded, read):
    recorded()
    sim.advance("2m")
    sim.skip("2m30s")
    assert read() == (4.8, 5, "workers")
    sim.skip("1d")
    assert read() == (8, 8, "workers")
    assert read(processes=2) == (8, 8, "other"), "no tick runs"
    sim.tick()
    assert read(processes=2) == (8, 8, "workers")
    assert read(processes=8) == (8, 8, "other")
    assert read(processes=2, handlers=[]) == (8, 0, "other")


def test_a_cron_that_is_behind_needs_what_its_spread_asks_for(sim, recorded, read):
    recorded(every=None, cron="0 6 * * *", spread="10m")
    sim.advance("1d")
    assert read() == (0.03, 1)
    sim.skip("1d")
    assert read() == (4.03, 5, "workers")


def test_a_paused_fleet_needs_nothing_and_leaves_its_quota_to_others(sim, recorded, read):
    quota = Quota("api", in_flight=4)
    shop, other = recorded(quota=quota), recorded(name="other", quota=quota)
    sim.advance("2m")
    assert read() == (2, 4)
    other.fleet.pause()
    assert read() == (4, 4)
    shop.fleet.pause()
    sim.advance("3m")
    assert read() == (0, 0, "other")


def test_a_short_quota_bounds_the_need_and_is_the_cause(sim, recorded, read):
    recorded(quota=Quota("api", rate="3/m"))
    sim.advance("20m")
    needed, *rest = read(processes=1)
    assert 0.9 < needed <= 1
    assert rest == [1, "quota"]


def test_a_backlog_behind_a_hold_asks_for_no_more_processes(sim, recorded, read):
    def refuse(account):
        raise RetryAfter("1h", scope="quota")

    recorded(act=refuse)
    sim.advance("20m")
    assert read(processes=1) == (4, 4, "quota")


@pytest.mark.parametrize(("breaker", "outage"), [(True, "8m"), (False, "1m")])
def test_timeouts_in_an_outage_ask_for_one_process(sim, recorded, read, breaker, outage):
    shop = recorded(breaker=breaker)
    sim.advance("2m")
    shop.act = failing(*ACCOUNTS)
    sim.advance(outage)
    sim.skip("2m30s")
    assert read(call_seconds=60, processes=1) == (1, 1, "other")
    shop.act = None
    sim.advance("30m")
    assert read(processes=1) == (4, 4)


def test_broken_accounts_among_sound_ones_are_no_outage(sim, recorded, read):
    recorded(act=failing(*range(30)), retries=0)
    sim.advance("4m")
    sim.skip("20m")
    sim.tick()
    assert read(processes=1) == (8, 8, "workers")
