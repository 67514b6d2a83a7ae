"""`scheduled_for` names one turn through all of its retries, whatever changes meanwhile."""

import pytest

from acctsched import Cron, RetryAfter
from tests.support.fleets import Recorded, minute_of, new_scheduler


@pytest.mark.parametrize("change", ["reschedule", "move", "period", "restore"])
def test_retries_keep_their_turn_through_a_second_change(scheduler, sim, change, tmp_path):
    turns = []

    def act(account):
        turns.append(minute_of(account.scheduled_for))
        raise ValueError

    options = {"retries": 5, "act": act}
    fleet = Recorded(scheduler, sim, [(1, Cron("5 * * * *"))], **options).fleet
    sim.advance("6m")
    fleet.reschedule([1], Cron("50 * * * *"))
    sim.advance("4m")
    if change == "reschedule":
        fleet.reschedule([1], Cron("9 * * * *"))
    elif change == "move":
        fleet.move([1], to=Recorded(scheduler, sim, name="other", **options).fleet)
    elif change == "restore":
        scheduler.export(tmp_path / "backup")
        scheduler.restore(tmp_path / "backup", replace=True)
    else:
        changed = new_scheduler()
        sim.deploy(changed)
        Recorded(changed, sim, every="10m", **options)
        sim.deploy(changed)
    sim.advance("15m")
    assert turns == [5] * 5


def test_an_overdue_account_keeps_its_place_when_its_schedule_changes(scheduler, sim):
    shop = Recorded(scheduler, sim, [1, 2, 3], catch_up=5)
    sim.skip("5m")
    shop.fleet.reschedule([1], "1h")
    sim.tick()
    assert [call.id for call in shop.calls] == [1, 2, 3]


def fail_first_call(turns, setback):
    def act(account):
        turns.append((account.id, minute_of(account.scheduled_for)))
        if len(turns) == 1:
            raise setback

    return act


def test_a_retry_that_stands_for_a_turn_is_not_followed_by_that_turns_sweep(recorded, sim):
    turns = []
    shop = recorded([1, 16], act=fail_first_call(turns, ValueError()))
    sim.advance("1m")
    sim.skip("17m")
    sim.advance("5m")
    assert not list(shop.fleet.stale())
    sim.advance("10m")
    assert turns == [(1, 1), (16, 1), (1, 16), (16, 16), (1, 31), (16, 31)]


def test_a_refresh_that_began_before_a_turn_does_not_stand_in_for_it(recorded, sim):
    shop = recorded([1], act=fail_first_call([], RetryAfter(60)))
    sim.advance("1m")
    sim.skip("17m")
    sim.advance("5m")
    assert shop.minutes_of(1) == [1, 19, 19]
    assert not list(shop.fleet.stale())


def test_a_requested_call_does_not_stand_in_for_an_overdue_turn(scheduler, sim):
    turns = []
    shop = Recorded(scheduler, sim, [1], act=lambda each: turns.append(each.scheduled_for))
    sim.skip("3m")
    shop.fleet.refresh_now(1)
    sim.tick()
    assert list(map(minute_of, turns)) == [None, 1]


def test_a_crons_pass_counts_an_account_whose_retry_stood_for_its_turn(scheduler, recorded, sim):
    passes = []
    scheduler.on("pass_finished")(lambda event: passes.append(event.ok))
    act = fail_first_call([], ValueError())
    shop = recorded([1, 2], every=Cron("5 * * * *", spread="1m"), act=act)
    sim.advance("5m")
    sim.advance("1s")
    sim.skip("62m")
    sim.advance("5m")
    assert [call.id for call in shop.calls] == [1, 2, 1, 2]
    assert passes == [1, 2]


@pytest.mark.parametrize("every", ["15m", Cron("1-59/15 * * * *", spread="1m")])
def test_a_sweep_that_an_outage_held_up_calls_a_recovered_account_once(recorded, sim, every):
    calls = []

    def act(account):
        calls.append((account.id, minute_of(account.scheduled_for), is_down))
        if is_down:
            raise ValueError

    is_down = True
    shop = recorded(range(1, 900, 15), every=every, act=act)
    sim.advance("62m")
    failed = {each for each, _, _ in calls}
    assert failed
    is_down = False
    sim.advance("13m")
    assert not list(shop.fleet.stale())
    sim.advance("2m")

    for account in failed:
        turns = [turn for each, turn, _ in calls if each == account]
        assert turns == sorted(turns)
        successes = [turn for each, turn, has_failed in calls if each == account and not has_failed]
        assert successes == [61, 76]
