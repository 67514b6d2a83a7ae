"""Changes of schedule that meet a call in progress, a call that is owed, or another edit."""

import pytest

from acctsched.fleets.refresh.claims import claim_batch


def claim(fleet):
    return claim_batch(fleet._lookup.stored(), fleet._code.definition, ticket=0, room=1)[0]


@pytest.mark.parametrize(("before", "after"), [(None, "2m"), ("1m", "2m"), ("1m", None)])
def test_an_account_that_comes_back_on_another_schedule_waits_for_its_old_call(
    recorded, sim, before, after
):
    fleet = recorded([(1, before)], every="1m").fleet
    sim.skip("1m")
    assert claim(fleet).ids == [1]
    fleet.remove([1])
    fleet.add([(1, after)])
    fleet.refresh_now(1)
    assert claim(fleet).ids == []


def test_a_first_run_that_a_sweep_has_made_does_not_end_a_next_in(recorded, sim):
    shop = recorded([1], every="1m", first_run="now", act=lambda account: account.next_in("30m"))
    sim.skip("1m")
    sim.advance("10m")
    assert shop.minutes_of(1) == [2]


def test_a_newcomer_that_is_rescheduled_keeps_a_turn_that_has_come(recorded, sim):
    shop = recorded([100], every="1m")
    sim.skip("2m")
    shop.fleet.reschedule([100], "1d")
    sim.advance("3m")
    assert shop.minutes_of(100) == [3]


def test_a_newcomer_that_is_rescheduled_keeps_its_call_of_refresh_all(recorded, sim):
    shop = recorded([200, (100, "2d")], every="1d")
    shop.act = lambda _: shop.fleet.reschedule([100], None)
    shop.fleet.refresh_all()
    sim.advance("3m")
    assert sorted(call.id for call in shop.calls) == [100, 200]


def test_refresh_all_asks_for_no_account_that_was_removed_in_its_call(recorded):
    fleet = recorded([1, 3], every="2m").fleet
    fleet.refresh_now(1)
    assert claim(fleet).ids == [1]
    fleet.remove([1])
    fleet.refresh_all()
    assert claim(fleet).ids == [3]
    assert not fleet._lookup.stored().members("requested")
