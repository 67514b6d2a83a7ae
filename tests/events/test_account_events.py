"""When an account's events are recorded, and what they say."""

import pytest

from acctsched import Park, RetryAfter
from tests.support.fleets import failing, minute_of
from tests.support.waiting import wait_for

BOTH = ("account_failing", "account_recovered")


def told(events):
    return sorted((minute_of(each.at), each.kind, each.account_id) for each in events)


def test_a_run_of_failures_is_told_once_and_so_is_its_end(recorded, sim, heard):
    shop, events = recorded([1, 2], act=failing(1)), heard(*BOTH)
    sim.advance("40m")
    shop.act = None
    sim.advance("30m")
    shop.act = failing(1)
    sim.advance("15m")
    assert told(events) == [
        (1, "account_failing", 1),
        (46, "account_recovered", 1),
        (76, "account_failing", 1),
    ]
    first, recovery, _ = events
    assert (first.fleet, first.error) == ("shop", "ValueError: no stock for 1")
    assert (first.job, first.ok, first.failed, first.scheduled_for) == (None,) * 4
    assert (minute_of(recovery.since), recovery.error) == (1, None)
    assert len({each.id for each in events}) == 3


def test_with_after_a_run_is_told_when_it_has_lasted_even_between_calls(recorded, sim, heard):
    shop, events = recorded([1], every="1d", act=failing(1)), heard(*BOTH, after="5h")
    sim.advance("23h")
    assert told(events) == [(301, "account_failing", 1)]
    assert (minute_of(events[0].since), events[0].error) == (1, "ValueError: no stock for 1")
    shop.act = None
    sim.advance("2d")
    assert told(events)[1:] == [(1441, "account_recovered", 1)]


def test_with_after_a_short_run_is_not_told_at_either_end(recorded, sim, heard):
    shop, events = recorded([1], act=failing(1)), heard(*BOTH, after="1h")
    sim.advance("40m")
    shop.act = None
    sim.advance("3h")
    assert events == []


def test_each_after_is_told_by_itself(recorded, sim, heard):
    recorded([1], act=failing(1))
    soon, late = heard("account_failing", after="30m"), heard("account_failing", after="2h")
    sim.advance("5h")
    assert [minute_of(each.at) for each in (*soon, *late)] == [31, 121]


def test_more_lasting_runs_than_one_script_takes_are_told_in_one_tick(recorded, sim, heard):
    shop = recorded(range(1500), every="3m", act=lambda _: 1 / 0, breaker=False, retries=0)
    events = heard("account_failing", after="10m")
    sim.advance("3m")
    shop.fleet.pause()
    sim.skip("1h")
    sim.tick()
    assert sorted(each.account_id for each in events) == list(range(1500))


def test_a_new_listener_is_not_told_of_runs_that_had_lasted_before(recorded, sim, heard):
    shop = recorded([1, 2], act=failing(1))
    sim.advance("90m")
    shop.act = failing(1, 2)
    sim.advance("30m")
    events = heard("account_failing", after="1h")
    sim.advance("3h")
    assert told(events) == [(152, "account_failing", 2)]


@pytest.mark.parametrize("change", ["move", "reschedule"])
def test_a_run_goes_on_through_a_move_or_a_change_of_schedule(recorded, sim, heard, change):
    shop, other = recorded([1], act=failing(1)), recorded(name="other", act=failing(1))
    at_once, lasted = heard("account_failing"), heard("account_failing", after="1h")
    sim.advance("30m")
    if change == "move":
        shop.fleet.move([1], to=other.fleet)
    else:
        shop.fleet.reschedule([1], "10m")
    sim.advance("3h")
    assert [minute_of(each.at) for each in (*at_once, *lasted)] == [1, 61]


@pytest.mark.parametrize("edit", ["remove", "reset", "park"])
def test_an_account_that_no_longer_counts_as_failing_is_not_told(recorded, sim, heard, edit):
    shop, events = recorded([1], act=failing(1)), heard(*BOTH, after="1h")
    sim.advance("30m")
    shop.act = None
    getattr(shop.fleet, edit)(1 if edit == "park" else [1])
    sim.advance("3h")
    assert events == []


def test_being_put_off_neither_begins_nor_ends_a_run(recorded, sim, heard):
    outcomes = iter([RetryAfter("1m"), ValueError("no"), RetryAfter("1m"), ValueError("no"), None])

    def act(_):
        if error := next(outcomes, None):
            raise error

    recorded([1], act=act)
    events = heard(*BOTH)
    sim.advance("1h")
    assert [each.kind for each in events] == list(BOTH)


def test_a_park_is_told_once_whoever_makes_it(recorded, sim, heard):
    def revoke(account):
        if account.id == 1:
            raise Park("Revoked: token=abc123secretvalue")

    shop, events = recorded([1, 2], act=revoke), heard("account_parked")
    shop.fleet.park(2, "Unpaid.")
    shop.fleet.park(2, "Still unpaid.")
    sim.advance("1h")
    shop.fleet.move([1, 2], to=recorded(name="other").fleet)
    sim.advance("1h")
    assert [(each.account_id, each.error) for each in events] == [
        (2, "Unpaid."),
        (1, "Revoked: token=***"),
    ]


@pytest.mark.parametrize("account_id", ["007", 'a "b"\x01\\é\n', 2**63 + 1, -5])
def test_an_id_arrives_as_it_was_given(recorded, sim, heard, account_id):
    recorded([account_id], id_type=type(account_id), act=failing(account_id))
    events = heard("account_failing")
    sim.advance("15m")
    assert [each.account_id for each in events] == [account_id]


def test_a_listener_hears_only_of_its_fleet(recorded, sim, heard):
    shop, _ = recorded([1], act=failing(1)), recorded([1], name="other", act=failing(1))
    of_shop, of_other = heard(*BOTH, fleet=shop.fleet), heard(*BOTH, fleet="other")
    of_all = heard("account_failing")
    sim.advance("1m")
    assert [each.fleet for each in (*of_shop, *of_other)] == ["shop", "other"]
    assert sorted(of_all, key=str) == sorted([*of_shop, *of_other], key=str)


def test_nothing_is_recorded_without_a_listener(recorded, sim, heard, store):
    shop = recorded([1, 2], act=failing(1))
    shop.fleet.park(2)
    shop.fleet.refresh_all()
    sim.advance("30m")
    assert store.read_meta("event_counter") == [None]
    events = heard("account_failing", "account_parked", "pass_finished")
    sim.advance("30m")
    assert events == []


def test_an_outage_opens_and_closes_the_breaker_once(recorded, sim, heard, caplog):
    shop, events = recorded(range(900), every="3m"), heard("breaker_opened", "breaker_closed")
    sim.advance("3m")
    shop.act = lambda _: 1 / 0
    sim.advance("10m")
    assert [each.kind for each in events] == ["breaker_opened"]
    shop.act = None
    sim.advance("30m")
    opened, closed = events
    assert (opened.fleet, opened.error) == ("shop", "ZeroDivisionError: division by zero")
    assert (closed.kind, closed.since, closed.account_id) == ("breaker_closed", opened.at, None)
    wait_for(lambda: "has closed" in caplog.text, "the breaker's log line")
    lines = [each for each in caplog.records if "breaker" in each.getMessage()]
    assert [each.fleet for each in lines] == ["shop", "shop"]


def test_broken_accounts_alone_do_not_open_the_breaker(recorded, sim, heard):
    shop, events = recorded(range(900), every="3m"), heard("breaker_opened", "breaker_closed")
    sim.advance("3m")
    shop.act = failing(*range(1, 600, 3))
    sim.advance("15m")
    assert (shop.fleet.status().failing, events) == (200, [])
