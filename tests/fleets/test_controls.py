"""Edits stick, even against a run that is under way."""

from datetime import timedelta

import pytest

from acctsched import AcctschedError
from tests.support.fleets import failing, minute_of, new_scheduler


def test_redeploying_the_same_definition_moves_nothing(recorded, sim):
    shop = recorded(range(15), act=failing(3))
    sim.advance("3m")
    before = [shop.fleet.describe(each) for each in range(15)]
    deployed = new_scheduler()
    again = deployed.fleet("shop", every="15m")(print)
    sim.deploy(deployed)
    assert [again.describe(each) for each in range(15)] == before


def test_a_pause_stops_calls_survives_a_deploy_and_is_caught_up(scheduler, recorded, sim):
    shop = recorded(range(15))
    shop.fleet.pause("provider maintenance")
    sim.deploy(scheduler)
    sim.advance("2m")
    assert (shop.calls, shop.fleet.status().paused) == ([], "provider maintenance")
    shop.fleet.resume()
    sim.tick()
    assert shop.ids_at(3) == [1, 2, 3]


def test_a_pause_can_end_by_itself(recorded, sim):
    shop = recorded([1], every="1m")
    shop.fleet.pause(until=sim.now + timedelta(seconds=150))
    sim.advance("4m")
    assert shop.minutes_of(1) == [2.5, 3, 4]
    assert shop.fleet.status().paused is None


@pytest.mark.parametrize("in_retry", [False, True])
@pytest.mark.parametrize("added_again", [False, True])
def test_a_failure_does_not_outlive_a_removal_during_the_call(recorded, sim, in_retry, added_again):
    def remove_and_fail(account):
        if account.failures == in_retry:
            shop.fleet.remove([1])
            shop.fleet.add([1] if added_again else [])
        raise ValueError

    shop = recorded([1], act=remove_and_fail)
    sim.advance("10m")
    assert shop.minutes_of(1) == ([1, 2] if in_retry else [1])
    assert list(shop.fleet.errors()) == []
    assert (1 in shop.fleet) == added_again


def test_no_outcome_clears_a_park(recorded, sim):
    shop = recorded([1, 16], act=lambda account: shop.fleet.park(account.id) or failing(1)(account))
    sim.advance("40m")
    assert len(shop.calls) == 2
    assert [shop.fleet.describe(each).state for each in (1, 16)] == ["parked", "parked"]
    assert minute_of(shop.fleet.describe(16).last_success) == 1


def test_refresh_now_runs_at_once_and_leaves_the_regular_turn(recorded, sim):
    shop = recorded([5])
    sim.advance("90s")
    shop.fleet.refresh_now(5)
    shop.fleet.refresh_now(5)
    sim.advance("19m")
    assert shop.minutes_of(5) == [1.5, 5, 20]
    assert shop.sinces_of(5) == [None, 1.5, 5]


@pytest.mark.parametrize("action", ["describe", "park", "unpark", "refresh_now"])
def test_an_unknown_account_is_named(recorded, action):
    with pytest.raises(AcctschedError, match="Account 9 is not in fleet 'shop'"):
        getattr(recorded([1]).fleet, action)(9)
