from collections import Counter

import pytest

from tests.support.fleets import failing


def outage(_):
    raise ConnectionError("503")


def calls_by_minute(shop, since):
    counts = Counter(int(call.minute) for call in shop.calls)
    return [counts[minute] for minute in range(since, int(shop.calls[-1].minute) + 1)]


def test_an_outage_gets_a_trickle_of_probes_and_then_a_gradual_return(recorded, sim):
    shop = recorded(range(1500))
    sim.advance("15m")
    shop.act = outage
    shop.calls.clear()
    sim.advance("30m")
    first, *probes = calls_by_minute(shop, 16)
    assert 50 <= first <= 50 + 7 + 1  # the alarm, its check, and the next probe
    assert set(probes) <= {1, 2}
    assert len({call.id for call in shop.calls}) == len(shop.calls)
    assert shop.fleet.status().breaker == "open"

    shop.act = None
    sim.advance("2m")
    assert shop.fleet.status().breaker == "recovering"
    sim.advance("28m")
    ramp = calls_by_minute(shop, 46)[:4]
    assert ramp == sorted(ramp)
    assert ramp[0] < 10 < 100 < ramp[-1]
    status = shop.fleet.status()
    assert (status.breaker, status.failing, status.overdue_slots) == ("closed", 0, 0)


@pytest.mark.parametrize("trouble", ["a few bad accounts", "a bad import", "a third of all"])
def test_broken_accounts_never_open_it(recorded, sim, trouble):
    shop = recorded(range(200), every="1m", retries=5)
    sim.tick()
    bad = {
        "a few bad accounts": range(40),
        "a bad import": range(200, 500),
        "a third of all": range(0, 200, 3),
    }[trouble]
    shop.fleet.add(bad)
    shop.act = failing(*bad)
    for _ in range(4):
        sim.tick()
        assert shop.fleet.status().breaker == "closed"
    healthy = set(range(200)) - set(bad)
    assert all(set(shop.minutes_of(each)) == {1, 2, 3, 4, 5} for each in healthy)
    # The breaker checks each alarm with one extra call.
    assert sum(len(shop.minutes_of(each)) - 5 for each in healthy) <= 4


def test_a_run_of_broken_neighbours_holds_the_others_only_briefly(recorded, sim):
    shop = recorded(range(1000), every="1m")
    sim.tick()
    shop.act = failing(*range(120))
    sim.advance("12m")
    assert shop.minutes_of(999)[-1] == 13
    assert shop.fleet.status().failing == 120


def test_it_can_be_turned_off(recorded, sim):
    shop = recorded(range(100), every="1m", breaker=False)
    sim.tick()
    shop.act = outage
    sim.advance("2m")
    assert calls_by_minute(shop, 1) == [100, 100, 100]
