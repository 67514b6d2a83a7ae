"""When accounts are refreshed."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from acctsched import slot_of
from acctsched.control.tick import run_tick
from acctsched.testing import simulate
from tests.support.fleets import Recorded, minute_of


def test_each_minute_refreshes_its_own_slot(recorded, sim):
    shop = recorded(range(1001))
    sim.advance("1h")
    for minute in (15, 30):
        assert shop.ids_at(minute) == list(range(0, 1000, 15))
        assert shop.ids_at(minute + 1) == list(range(1, 1000, 15))
    assert shop.minutes_of(1000) == [10, 25, 40, 55]


@pytest.mark.parametrize("minutes", [1, 7, 45, 90, 360, 2880])
def test_every_gap_is_exactly_the_period(scheduler, shared_redis, minutes):
    evening = datetime(2027, 2, 1, 23, 50, tzinfo=UTC)
    with simulate(scheduler, start=evening, redis_url=shared_redis.url) as sim:
        shop = Recorded(scheduler, sim, [0, 5, 44, 1234], every=timedelta(minutes=minutes))
        sim.advance(f"{minutes * 2 + 20}m")
    for account in (0, 5, 44, 1234):
        times = shop.minutes_of(account)
        assert {later - earlier for earlier, later in pairwise(times)} == {minutes}
        assert times[0] % minutes == account % minutes


def test_a_thirty_day_period_keeps_to_its_slot(recorded, sim):
    shop = recorded([43_199], every="30d")
    sim.skip("43197m")
    sim.advance("3m")
    assert shop.minutes_of(43_199) == [43_199]
    assert minute_of(shop.fleet.describe(43_199).next_due) == 43_199 + 43_200


def test_text_ids_run_in_the_slot_that_slot_of_names(recorded, sim):
    shop = recorded([f"shop-{n}" for n in range(100)], id_type=str)
    sim.advance("15m")
    assert len(shop.calls) == 100
    assert all(call.minute % 15 == slot_of(call.id) for call in shop.calls)


def test_a_new_fleet_has_nothing_overdue(scheduler, recorded, sim):
    sim.skip("1d")
    shop = recorded(range(30))
    assert scheduler.tick().slots == {}
    assert sim.tick().slots == {"shop": [1]}
    assert [call.id for call in shop.calls] == [1, 16]


def test_missed_slots_are_each_swept_once_within_two_ticks(recorded, sim):
    shop = recorded(range(15))
    sim.advance("14m30s")
    sim.skip("3m")
    sim.advance("90s")
    assert shop.ids_at(18) == [0, 1, 3]
    assert shop.ids_at(19) == [2, 4]


def test_a_long_outage_gives_one_paced_catch_up_oldest_first(recorded, sim):
    shop = recorded(range(15))
    sim.skip("6h")
    assert shop.fleet.status().overdue_slots == 15
    sim.advance("5m")
    by_minute = [shop.ids_at(minute) for minute in range(361, 366)]
    # The two oldest overdue slots, and the step's own slot even if it has just been caught up.
    assert by_minute == [[1, 2, 3], [4, 5, 2], [6, 7, 3], [8, 9, 4], [10, 11, 5]]
    sim.advance("25m")
    for account in range(15):
        regular = [minute for minute in range(361, 391) if minute % 15 == account]
        assert set(regular) <= set(shop.minutes_of(account))
        assert len(shop.minutes_of(account)) <= 3
    assert shop.fleet.status().overdue_slots == 0


def test_empty_slots_spend_no_catch_up(recorded, sim):
    shop = recorded([1, 9])
    sim.skip("12m")
    sim.tick()
    assert shop.ids_at(13) == [1, 9]


def test_repeated_ticks_repeat_nothing_and_add_no_catch_up(scheduler, recorded, sim):
    shop = recorded(range(15))
    sim.skip("10m")
    sim.tick()
    for _ in range(5):
        scheduler.tick()
        sim.advance("1s")
    assert [call.id for call in shop.calls] == [1, 2, 11]


def test_a_tick_that_waited_two_minutes_loses_no_slot(scheduler, recorded, sim):
    shop = recorded(range(15))
    sim.advance("4m")
    sim.skip("3m10s")
    scheduler.tick()
    sim.advance("110s")
    assert [call.id for call in shop.calls] == list(range(1, 10))


def test_a_tick_just_before_its_minute_starts_nothing_and_books_another(scheduler, recorded, sim):
    shop = recorded(range(15))
    sim.skip("59987ms")
    assert run_tick(scheduler._runtime(), from_beat=True).slots == {}
    assert [at for at, *_ in sim._host.timers] == [60_000]
    assert shop.calls == []


@pytest.mark.parametrize(("late", "alarms"), [("100ms", []), ("1s", [120_000]), ("14s", [120_000])])
def test_a_beat_that_is_out_of_phase_gets_a_tick_at_the_next_minute(scheduler, sim, late, alarms):
    sim.skip("1m")
    sim.skip(late)
    run_tick(scheduler._runtime(), from_beat=True)
    assert [at for at, *_ in sim._host.timers] == alarms


def test_a_lost_wakeup_is_replaced_at_the_next_tick(scheduler, recorded, sim):
    shop = recorded(range(15))
    sim.skip("1m")
    assert run_tick(scheduler._runtime()).slots == {"shop": [1]}
    sim.skip("1s")
    sim.tick()
    assert shop.ids_at(2) == [1, 2]


def test_wakeups_do_not_pile_up_where_nothing_consumes_them(scheduler, recorded, sim):
    recorded(range(1500))
    sent = 0
    for _ in range(360):
        sim.skip("1m")
        run_tick(scheduler._runtime())
        sent += len(sim._host.messages)
    assert sent < 90


def test_under_overload_every_slot_slows_alike(recorded, sim):
    def take_three_steps(_):
        sim._now += 3 * 60_000
        if len(shop.calls) == 50:
            shop.fleet.pause()

    shop = recorded(range(5), every="5m", act=take_three_steps)
    sim.tick()
    assert set(Counter(call.id for call in shop.calls).values()) == {10}


def test_a_clock_that_steps_back_repeats_nothing(recorded, sim):
    shop = recorded(range(15))
    sim.advance("10m")
    sim._now -= 2 * 60_000
    sim.advance("7m")
    assert [call.id for call in shop.calls] == [*range(1, 15), 0]


def test_sweeps_resume_after_the_clock_jumps_years_ahead_and_returns(recorded, sim):
    shop = recorded(range(15))
    sim.advance("15m")
    sane = sim._now
    sim.skip("1000d")
    sim.advance("15m")
    sim._now = sane
    sim.tick()
    shop.calls.clear()
    sim.advance("15m")
    assert sorted(call.id for call in shop.calls) == list(range(15))
    assert all(call.since is not None and call.since < call.minute for call in shop.calls)
