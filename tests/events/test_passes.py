"""`pass_finished` comes once a refresh_all or a cron's turn has called every account."""

import threading

import pytest

from acctsched import Cron, Quota, RetryAfter
from tests.support.fleets import Recorded, failing, minute_of, new_scheduler


def counts(events):
    return [(each.ok, each.failed) for each in events]


@pytest.mark.parametrize("options", [{}, {"concurrency": 4}, {"retries": 0}])
def test_refresh_all_counts_each_account_once(recorded, sim, heard, options):
    shop, events = recorded(range(90), act=failing(3, 18, 40), **options), heard("pass_finished")
    shop.fleet.park(7)
    shop.fleet.reschedule([50, 51], "1h")
    sim.advance("20m")
    assert events == []
    shop.fleet.refresh_all()
    sim.advance("1h")
    assert counts(events) == [(86, 3)]
    assert (events[0].fleet, minute_of(events[0].at), events[0].scheduled_for) == ("shop", 20, None)


def test_an_empty_fleet_finishes_its_pass_at_once(recorded, sim, heard):
    shop, events = recorded(), heard("pass_finished")
    shop.fleet.refresh_all()
    sim.tick()
    assert counts(events) == [(0, 0)]


def test_a_slow_pass_counts_those_that_their_own_turn_has_served(recorded, sim, heard):
    def adapt(account):
        if account.id % 2:
            account.next_in("5m")

    shop = recorded(range(30), act=adapt, quota=Quota("api", rate="6/m"))
    events = heard("pass_finished")
    sim.advance("20m")
    shop.calls.clear()
    shop.fleet.refresh_all()
    sim.advance("2h")
    assert counts(events) == [(30, 0)]
    assert len({call.id for call in shop.calls if call.minute <= minute_of(events[0].at)}) == 30


def test_a_pass_waits_for_accounts_on_a_waitlist(scheduler, recorded, sim, heard):
    quota, served = Quota("api", cap="4/10m"), {}

    def take(account):
        with scheduler.take(quota):
            served[account.id] = sim.now

    shop, events = recorded(range(600, 612), every="1d", act=take), heard("pass_finished")
    shop.fleet.refresh_all()
    sim.advance("1h")
    assert counts(events) == [(12, 0)]
    assert events[0].at >= max(served.values())


def test_a_pass_does_not_wait_for_an_account_that_is_parked_on_a_waitlist(
    scheduler, recorded, sim, heard
):
    quota = Quota("api", cap="1/10h")

    def take(_):
        with scheduler.take(quota):
            pass

    shop, events = recorded([700, 701], every="1d", act=take), heard("pass_finished")
    shop.fleet.refresh_all()
    sim.advance("5m")
    assert events == []
    shop.fleet.park(701)
    sim.advance("5m")
    assert counts(events) == [(1, 0)]


def test_an_account_that_raises_retry_after_has_been_called(recorded, sim, heard):
    def put_off(account):
        if account.id == 1:
            raise RetryAfter("1d")

    shop, events = recorded(range(5), act=put_off), heard("pass_finished")
    shop.fleet.refresh_all()
    sim.advance("1m")
    assert counts(events) == [(4, 0)]


def test_a_pass_waits_for_a_call_that_outlasts_its_batch(recorded, sim, heard):
    def fail_slowly(account):
        if account.id == 2:
            threading.Event().wait(1.8)
            raise ValueError("late")

    shop = recorded([2, *range(600, 604)], every="1d", act=fail_slowly, concurrency=2)
    events = heard("pass_finished")
    shop.fleet.refresh_all()
    sim.advance("1s")
    assert counts(events) == [(4, 1)]


def test_a_pass_that_a_new_period_begins_again_is_told_once(scheduler, sim, heard):
    shop, events = Recorded(scheduler, sim, range(40)), heard("pass_finished")
    shop.fleet.pause()
    shop.fleet.refresh_all()
    changed = new_scheduler()
    again = changed.fleet("shop", every="20m")(lambda account: None)
    changed.on("pass_finished")(events.append)
    sim.deploy(changed)
    sim.tick()
    again.resume()
    sim.advance("5m")
    assert counts(events) == [(40, 0)]


def test_each_turn_of_a_cron_fleet_is_told_as_its_spread_ends(recorded, sim, heard):
    shop = recorded(range(60), every=None, cron="0 */2 * * *", spread="10m", act=failing(4, 9))
    events = heard("pass_finished")
    shop.fleet.reschedule([20], "15m")
    sim.advance("5h")
    turns = [(minute_of(each.scheduled_for), minute_of(each.at)) for each in events]
    assert turns[-2:] == [(120, 129), (240, 249)]
    assert counts(events)[-2:] == [(57, 2), (57, 2)]


def test_turns_that_an_outage_merges_are_told_once(recorded, sim, heard):
    recorded(range(20), every=None, cron="0 * * * *", spread="5m")
    events = heard("pass_finished")
    sim.advance("62m")
    events.clear()
    sim.skip("148m")
    sim.advance("20m")
    assert [(minute_of(each.scheduled_for), each.ok) for each in events] == [(180, 20)]


def test_a_fleet_with_a_period_has_no_pass_of_its_own(recorded, sim, heard):
    shop, events = recorded(range(20)), heard("pass_finished")
    shop.fleet.reschedule([3], Cron("0 * * * *"))
    sim.advance("3h")
    assert events == []


def test_a_pass_and_a_request_wait_for_a_call_that_was_told_to_stop(recorded, sim, heard):
    def stop_once(account):
        if len(shop.calls) == 1:
            shop.fleet.pause()
            assert account.should_stop

    shop, events = recorded([700], every="1d", act=stop_once), heard("pass_finished")
    shop.fleet.refresh_all()
    sim.advance("5m")
    assert events == []
    shop.fleet.resume()
    sim.tick()
    assert counts(events) == [(1, 0)]

    shop.calls.clear()
    shop.fleet.refresh_now(700)
    sim.advance("5m")
    assert shop.fleet.describe(700).requested


def test_a_cron_turn_that_the_fleet_has_joined_midway_is_no_pass(recorded, sim, heard):
    events = heard("pass_finished")
    sim.advance("6m")
    recorded(range(30), every=None, cron="0 * * * *", spread="10m")
    sim.advance("70m")
    assert counts(events) == [(30, 0)]
