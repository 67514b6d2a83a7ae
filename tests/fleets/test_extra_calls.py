"""Calls out of turn, and turns left out: first runs, refresh_all, reset, backoff, long imports."""

import functools
import time
from collections import Counter
from datetime import timedelta

import pytest

from acctsched import Quota
from tests.support.fleets import failing, minute_of
from tests.support.waiting import wait_for


def test_a_newcomer_is_called_at_once_and_then_in_its_slot(recorded, sim):
    shop = recorded([1], first_run="now")
    sim.advance("3m")
    shop.fleet.add([1, 9, (7, "1h")])
    assert minute_of(shop.fleet.describe(9).next_due) == 3
    sim.advance("7m")
    assert (shop.minutes_of(1), shop.minutes_of(7)) == ([0, 1], [3, 7])
    assert (shop.minutes_of(9), shop.sinces_of(9)) == ([3, 9], [None, 3])


def test_every_newcomer_of_a_large_sync_gets_one_first_run(recorded, sim, store_url):
    count = 4000 if store_url else 600
    shop = recorded(range(0, count, 3), every="2m", first_run="now")
    sim.advance("2m")
    shop.calls.clear()
    shop.fleet.sync(range(count))
    sim.advance("1s")
    assert sorted(call.id for call in shop.calls) == [each for each in range(count) if each % 3]


@pytest.mark.parametrize("extra", ["newcomers", "refresh_all"])
def test_extra_work_goes_behind_the_regular_work(recorded, sim, extra):
    quota = Quota("api", rate="12/m")
    shop = recorded([(each, "1m") for each in range(5)], every="1d", first_run="now", quota=quota)
    shop.fleet.add(range(500, 560))
    if extra == "refresh_all":
        sim.advance("15m")
        shop.fleet.refresh_all()
    shop.calls.clear()
    start = int(minute_of(sim.now))
    sim.advance("14m")
    for each in range(5):
        assert {*map(int, shop.minutes_of(each))} >= {*range(start + 1, start + 14)}
    assert Counter(call.id for call in shop.calls if call.id >= 500) == Counter(range(500, 560))


def test_refresh_all_calls_each_account_once_more_and_moves_no_turn(recorded, sim):
    def act(account):
        turns.append((account.id, account.scheduled_for))
        failing(4)(account)
        if account.id == 3:
            account.next_in("1d")

    turns, shop = [], recorded([1, (2, "1h"), 3, 4, 5, 14], act=act, retries=0, backoff="1d")
    sim.advance("36m")
    shop.fleet.park(5)
    shop.fleet.add([13])
    assert shop.fleet.status().refresh_all is None
    turns.clear()
    shop.fleet.refresh_all()
    progress = shop.fleet.status().refresh_all
    assert (progress.done, progress.accounts, progress.ended) == (0, 7, None)
    sim.advance("1s")
    assert sorted(shop.ids_at(36)) == [1, 2, 3, 4, 13, 14]
    assert [each for each, turn in turns if turn] == [4]  # It has left out that turn.
    progress = shop.fleet.status().refresh_all
    assert (progress.done, progress.accounts, minute_of(progress.ended)) == (7, 7, 36)
    sim.advance("10m")
    assert (shop.minutes_of(1)[-2:], shop.sinces_of(1)[-1]) == ([36, 46], 36)
    assert (shop.minutes_of(13), shop.minutes_of(3)) == ([36, 43], [3, 36])


def test_reset_forgets_the_last_success_and_cursor_but_not_the_park_or_schedule(recorded, sim):
    shop = recorded([1, (2, "5m"), 3, 4], act=lambda account: setattr(account, "cursor", "x"))
    sim.advance("4m")
    shop.fleet.park(3, "unpaid")
    assert shop.fleet.reset([1, 2, 3, 99], dry_run=True) == 3
    assert shop.fleet.describe(1).cursor == "x"
    assert shop.fleet.reset([1, 2, 3, 99]) == 3
    accounts = [shop.fleet.describe(each) for each in range(1, 5)]
    assert [(each.cursor, minute_of(each.last_success)) for each in accounts[:3]] == [
        (None, None)
    ] * 3
    assert (accounts[1].schedule, accounts[2].parked, accounts[3].cursor) == (
        "Every 5m",
        "unpaid",
        "x",
    )
    assert shop.fleet.freshness().new == 2
    sim.advance("15m")
    assert [shop.sinces_of(each)[1:2] for each in range(1, 5)] == [[None], [None], [], [4]]
    assert shop.fleet.reset(shop.fleet) == 4
    assert {shop.fleet.describe(each).last_success for each in shop.fleet} == {None}


def test_a_call_in_flight_does_not_undo_a_reset(recorded, sim):
    def act(account):
        account.cursor = "old"
        shop.fleet.reset([account.id])

    shop = recorded([1, (2, "5m")], act=act)
    sim.advance("2m")
    shop.fleet.refresh_now(1)
    sim.advance("1s")
    for account in map(shop.fleet.describe, (1, 2)):
        assert (account.cursor, account.last_success) == (None, None)


def test_a_reset_account_gets_its_first_run_again(recorded, sim):
    shop = recorded([9], first_run="now")
    sim.advance("3m")
    shop.fleet.reset([9])
    sim.advance("1s")
    assert (shop.minutes_of(9), shop.sinces_of(9)) == ([0, 3], [None, None])


def test_backoff_doubles_the_wait_past_the_period_until_a_success(recorded, sim):
    shop = recorded([1], every="5m", act=failing(1), backoff="30m")
    sim.advance("100m")
    assert shop.minutes_of(1) == [1, 2, 4, 6, 16, 36, 66, 96]
    account = shop.fleet.describe(1)
    assert (minute_of(account.next_due), minute_of(account.failing_since)) == (126, 1)
    shop.act = None
    shop.fleet.retry()
    sim.advance("7m")
    assert shop.minutes_of(1)[8:] == [100, 101, 106]
    assert shop.fleet.describe(1).failing_since is None


@pytest.mark.parametrize("concurrency", [None, 2])
def test_an_import_that_outlasts_its_timeout_goes_on_from_its_checkpoint(
    recorded, sim, concurrency
):
    def act(account):
        page = account.cursor or 0
        if page < 3:
            account.checkpoint(page + 1 if account.id == 1 else 1)
            time.sleep(0.6)

    def has_settled(account_id):
        sim.advance("1ms")
        return shop.fleet.describe(account_id).state != "new"

    shop = recorded([1, 2], act=act, timeout="100ms", retries=0, concurrency=concurrency)
    for account_id in (1, 2):
        sim.tick()
        wait_for(functools.partial(has_settled, account_id), "its last call")
    assert [(call.id, call.failures) for call in shop.calls] == [(1, 0)] * 4 + [(2, 0)] * 2
    done, stuck = map(shop.fleet.describe, (1, 2))
    assert (done.state, done.cursor, minute_of(done.last_success)) == ("ok", 3, 1)
    assert stuck.error == "Timed out after 100ms."


@pytest.mark.parametrize("concurrency", [None, 2])
def test_an_import_goes_on_under_the_schedule_that_it_was_given_meanwhile(
    recorded, sim, concurrency
):
    intervals = []

    def act(account):
        intervals.append(account.interval)
        if not account.cursor:
            shop.fleet.reschedule([1], "1h")
            account.checkpoint(1)
            time.sleep(0.6)

    def has_gone_on():
        sim.advance("1ms")
        return len(intervals) == 2

    shop = recorded([1], act=act, timeout="100ms", concurrency=concurrency)
    sim.tick()
    wait_for(has_gone_on, "the second call")
    assert intervals == [timedelta(minutes=15), timedelta(hours=1)]
