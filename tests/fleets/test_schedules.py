"""Accounts on schedules of their own, and fleets on a cron."""

import functools
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from acctsched import AcctschedError, Cron, RetryAfter, slot_of
from acctsched.control.tick import run_tick
from acctsched.fleets.refresh.wakeups import wake_fleets
from acctsched.testing import simulate
from tests.support.fleets import Recorded, failing, minute_of, new_scheduler

PARIS = ZoneInfo("Europe/Paris")


def schedules_of(fleet):
    return {each: fleet.describe(each).schedule for each in fleet}


def test_each_account_is_due_by_the_slot_function_of_its_own_period(recorded, sim):
    periods = {1: 15, 2: 5, 3: 5, 44: 40, 5: 1, 6: 15, 7: 15}
    shop = recorded([1, (2, "5m"), [3, timedelta(minutes=5)], (44, "40m"), (5, "1m"), (6, None)])
    shop.fleet.add([(7, "15m")])
    sim.advance("45m")
    for each, period in periods.items():
        minutes = [minute for minute in range(1, 46) if minute % period == slot_of(each, period)]
        assert shop.minutes_of(each) == minutes
        assert shop.sinces_of(each) == [None, *minutes[:-1]]
    account = shop.fleet.describe(44)
    assert (account.schedule, account.slot, account.slots) == ("Every 40m", 4, 40)
    assert minute_of(account.next_due) == 84
    assert (len(shop.fleet), sorted(shop.fleet)) == (7, sorted(periods))


def test_text_ids_are_placed_by_their_hash(recorded, sim):
    shop = recorded([("café", "7m"), ("a\x01b", "7m"), "plain"], id_type=str)
    sim.advance("7m")
    for each in ("café", "a\x01b"):
        assert [minute % 7 for minute in shop.minutes_of(each)] == [slot_of(each, 7)]
        assert shop.fleet.describe(each).schedule == "Every 7m"


def test_a_reschedule_keeps_the_cursor_last_success_error_and_park(recorded, sim):
    def act(account):
        failing(2)(account)
        account.cursor = account.id

    shop = recorded(range(1, 5), act=act, retries=1)
    sim.advance("5m")
    shop.fleet.park(3, "unpaid")
    kept = ("cursor", "last_success", "error", "failures", "failing_since", "parked", "state")

    def facts():
        return [[getattr(shop.fleet.describe(each), fact) for fact in kept] for each in range(1, 5)]

    before = facts()
    assert shop.fleet.reschedule([1, 2, 3, 99], "4m") == 3
    assert shop.fleet.reschedule([1, 2, 3], "4m") == 0
    assert facts() == before
    assert [each.id for each in shop.fleet.errors()] == [2]
    shop.calls.clear()
    sim.advance("8m")
    assert (shop.minutes_of(1), shop.sinces_of(1)) == ([9, 13], [1, 9])
    assert (shop.minutes_of(2), shop.minutes_of(3)) == ([6, 10], [])
    assert shop.fleet.reschedule([1], None) == 1
    sim.advance("4m")
    assert (shop.minutes_of(1)[2:], shop.sinces_of(1)[2:]) == ([16], [13])


def test_a_bare_id_leaves_a_schedule_alone_and_a_pair_sets_it(recorded):
    fleet = recorded([(1, "5m"), 2]).fleet
    assert fleet.add([1, 2], dry_run=True) == fleet.add([1, 2]) == 0
    assert schedules_of(fleet) == {1: "Every 5m", 2: "Every 15m"}
    pairs = [(1, None), (2, "1h"), (3, "1h")]
    assert fleet.add(pairs, dry_run=True) == fleet.add(pairs) == 1
    assert schedules_of(fleet) == {1: "Every 15m", 2: "Every 1h", 3: "Every 1h"}
    assert [(each.schedule, each.accounts) for each in fleet.schedules()] == [
        ("Every 15m", 1),
        ("Every 1h", 2),
    ]


def test_every_control_finds_an_account_on_its_own_schedule(recorded, sim):
    shop = recorded([(each, "1h") for each in range(20, 26)])
    fleet = shop.fleet
    fleet.refresh_now(20)
    fleet.park(21)
    sim.advance("1s")
    assert (shop.ids_at(0), fleet.describe(21).state) == ([20], "parked")
    assert (22 in fleet, 99 in fleet, fleet.members_among([22, 99])) == (True, False, [22])
    assert fleet.remove([20, 21, 99], dry_run=True) == fleet.remove([20, 21, 99]) == 2
    assert (sorted(fleet), fleet.status().parked) == ([22, 23, 24, 25], 0)


def test_a_sync_adds_removes_and_reschedules(recorded, sim):
    fleet = recorded([(1, "5m"), (2, "5m"), (3, "5m"), (4, "5m"), 5, 6, (9, "5m")]).fleet
    sim.advance("5m")
    listed = [(1, "5m"), (2, "1h"), 3, (4, None), (5, "5m"), (7, "1h"), 8, 7, (1, "5m")]
    for dry_run in (True, False):
        changes = fleet.sync(iter(listed), dry_run=dry_run)
        assert (changes.removed, changes.rescheduled, changes.kept) == (2, 3, 5)
        assert changes.added == 2
    five, hour, own = "Every 5m", "Every 1h", "Every 15m"
    assert schedules_of(fleet) == {1: five, 2: hour, 3: five, 4: own, 5: five, 7: hour, 8: own}
    assert minute_of(fleet.describe(2).last_success) == 2
    assert fleet.sync(listed) == 0
    assert fleet.sync([1, 2, 3, 4, 5, 7, 8]) == 0


def test_many_accounts_change_schedules_and_every_one_is_still_found(recorded, store_url):
    count = 6000 if store_url else 300
    plans = ["2m", "3m", None]
    fleet = recorded((each, plans[each % 3]) for each in range(count)).fleet
    changes = fleet.sync((each, plans[each // 7 % 3]) for each in range(count))
    assert changes.rescheduled == sum(each % 3 != each // 7 % 3 for each in range(count))
    assert sorted(fleet) == list(range(count))
    for each in range(0, count, 11):
        assert fleet.describe(each).schedule == f"Every {plans[each // 7 % 3] or '15m'}"
    assert fleet.remove(range(count)) == count
    assert (len(fleet), fleet.status().scheduled) == (0, 0)


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("90s", "not a whole number"),
        (15, "must be a timedelta"),
        ([], "must be a timedelta"),
        (Cron("0 8 * * *", tz="Mars/Olympus"), "time zone"),
        (Cron("0 0 30 2 *"), "never matches|invalid"),
        (Cron("0 8 * * *", spread="30s"), "spread"),
        (Cron("* * * * *", spread="30d"), "spread"),
    ],
)
def test_a_bad_schedule_names_its_account_and_changes_nothing(recorded, store, schedule, reason):
    fleet = recorded([1, 4242]).fleet
    listed = [(1, "5m"), *range(10, 3000), (4242, schedule)]
    for edit in (fleet.add, fleet.sync, lambda _: fleet.reschedule([4242], schedule)):
        with pytest.raises(AcctschedError, match=r"account 4242.*Nothing was changed") as raised:
            edit(listed)
        raised.match(reason)
    assert schedules_of(fleet) == {1: "Every 15m", 4242: "Every 15m"}
    assert store.read_meta("format") == ["1"]


@pytest.mark.parametrize("stored", [[], [7], [(7, "5m")], [(7, "9m")]])
def test_an_id_with_two_schedules_is_named_and_nothing_changes(recorded, stored):
    fleet = recorded(stored).fleet
    before = schedules_of(fleet)
    for edit in (fleet.sync, fleet.add, functools.partial(fleet.add, dry_run=True)):
        for other in ("1h", None):
            with pytest.raises(AcctschedError, match="Account 7 is listed with two schedules"):
                edit([(7, "5m"), (8, "5m"), (7, other)])
    assert schedules_of(fleet) == before


def test_distinct_schedules_have_a_limit_that_unused_ones_leave(recorded, sim, monkeypatch):
    monkeypatch.setattr("acctsched.fleets.members.schedule_numbers.MOST_SCHEDULES", 3)
    fleet = recorded([(1, "1h"), (2, "2h"), (3, "3h")]).fleet
    with pytest.raises(AcctschedError, match="over 3 distinct schedules"):
        fleet.add([(4, "1h"), (5, "5h")])
    assert len(fleet) == 3
    fleet.remove([2])
    sim.tick()
    assert fleet.add([(5, "5h")]) == 1
    assert schedules_of(fleet) == {1: "Every 1h", 3: "Every 3h", 5: "Every 5h"}


def test_schedules_leave_nothing_behind(recorded, sim, store):
    fleet = recorded([(1, "2m"), (2, Cron("* * * * *"))], act=lambda each: None).fleet
    sim.advance("3m")
    fleet.remove([1, 2])
    sim.tick()
    namespace = fleet._lookup.stored().namespace
    left = {key.rpartition(":")[2] for key in store.client.keys(f"{store.root}{namespace}:*")}
    assert left <= {"canaries"}


def test_a_handler_can_reschedule_its_own_account_and_loses_nothing(recorded, sim):
    def act(account):
        account.cursor = "page 2"
        account.next_in("1d")
        shop.fleet.reschedule([account.id], "4m")
        seen.append(shop.fleet.describe(account.id).schedule)
        shop.act = None

    shop, seen = recorded([1], act=act), []
    sim.advance("9m")
    assert (shop.minutes_of(1), shop.sinces_of(1)) == ([1, 5, 9], [None, 1, 5])
    assert (seen, shop.fleet.describe(1).cursor) == (["Every 4m"], "page 2")


def test_a_turn_that_has_come_is_still_served_after_a_reschedule(recorded, sim):
    shop = recorded([1])
    sim.advance("2m")
    sim.skip("20m")
    shop.fleet.reschedule([1], "1d")
    sim.advance("5m")
    assert (shop.minutes_of(1), shop.sinces_of(1)) == ([1, 23], [None, 1])


def test_retries_never_pass_the_accounts_own_turn(recorded, sim):
    shop = recorded([(1, "3m"), (2, "1h")], act=failing(1, 2), retries=4)
    sim.advance("20m")
    assert shop.minutes_of(1)[:5] == [1, 2, 4, 7, 10]
    assert shop.minutes_of(2) == [2, 3, 5, 9, 17]


def test_an_outage_is_caught_up_while_each_schedules_own_turns_go_on(recorded, sim):
    shop = recorded([*range(15), *((each, "10m") for each in range(100, 110))], catch_up=1)
    sim.advance("15m")
    sim.skip("1h")
    shop.calls.clear()
    sim.advance("15m")
    assert max(Counter(call.minute for call in shop.calls).values()) == 4
    assert all(80 + each % 10 in shop.minutes_of(each) for each in range(100, 110))
    assert (shop.fleet.status().overdue_slots, shop.fleet.freshness().stale) == (0, 0)


def test_without_catch_up_a_missed_turn_waits_for_the_next(recorded, sim):
    shop = recorded([(1, "10m"), (2, Cron("2 * * * *"))], catch_up=0)
    sim.skip("5m")
    sim.advance("1h")
    assert (shop.minutes_of(1)[:2], shop.minutes_of(2)) == ([11, 21], [62])


def test_an_account_is_stale_by_its_own_schedule(recorded, sim):
    ids = [1, (2, "5m"), (3, "1h"), (4, Cron("4,34 * * * *")), (5, "5m"), (6, "1h")]
    shop = recorded(ids)
    sim.advance("6m")
    for each in (5, 6):
        shop.fleet.refresh_now(each)
    sim.advance("1s")

    def stale():
        listed = sorted(each.id for each in shop.fleet.stale())
        assert listed == [each for each in range(1, 7) if shop.fleet.describe(each).stale]
        assert shop.fleet.freshness().stale == len(listed)
        return listed

    assert stale() == []
    for wait, expected in [("2m", [2]), ("4m", [2, 5]), ("6m", [1, 2, 5]), ("17m", [1, 2, 4, 5])]:
        sim.skip(wait)
        assert stale() == expected
    sim.skip("40m")
    assert stale() == [1, 2, 3, 4, 5, 6]


def test_a_change_of_the_fleets_period_leaves_other_schedules_as_they_were(scheduler, sim):
    shop = Recorded(scheduler, sim, [1, (2, "15m"), (3, Cron("3,33 * * * *")), (4, "1d"), 5])
    shop.act = lambda account: account.id == 5 and account.next_in("25m")
    sim.advance("5m")
    sim.deploy(later := new_scheduler())
    shop = Recorded(later, sim, every="4m")
    sim.deploy(later)
    sim.advance("30m")
    assert shop.minutes_of(1)[:2] == [9, 13]
    assert [(shop.minutes_of(each), shop.sinces_of(each)[0]) for each in (2, 3, 5)] == [
        ([17, 32], 2),
        ([33], 3),
        ([30, 33], 5),
    ]
    assert minute_of(shop.fleet.describe(4).last_success) == 4


def test_a_move_keeps_an_accounts_schedule_and_next_in(recorded, sim):
    source = recorded([(1, "5m"), 2, (3, "5m")], act=lambda account: account.next_in("8m"))
    target = recorded([(3, "1h")], name="other", every="20m")
    sim.advance("3m")
    assert source.fleet.move([1, 2, 3], to=target.fleet) == 3
    assert schedules_of(target.fleet) == {1: "Every 5m", 2: "Every 20m", 3: "Every 1h"}
    sim.advance("9m")
    assert (target.minutes_of(1), target.minutes_of(2), len(source.fleet)) == ([9, 11], [10], 0)


def test_a_backup_keeps_schedules_and_turns(scheduler, sim, store_url, tmp_path):
    def act(account):
        failing(5)(account)
        if account.id == 4:
            account.next_in("9m")

    ids = [1, (2, "10m"), (3, Cron("3,13 * * * *", tz="Asia/Tokyo")), (4, "1h"), (5, "1h")]
    fleet = Recorded(scheduler, sim, ids, act=act).fleet
    scheduler.fleet("invoices", cron="9 * * * *", spread="3m")(print).add([1, (2, "1d")])
    sim.advance("8m")
    before = [fleet.describe(each) for each in range(1, 6)]
    scheduler.export(tmp_path / "backup")
    assert '"version":2' in (tmp_path / "backup").read_text()
    with simulate(other := new_scheduler(), sim.now, store_url) as restored:
        other.restore(tmp_path / "backup")
        assert [other.get_fleet("shop").describe(each) for each in range(1, 6)] == before
        assert minute_of(other.get_fleet("invoices").describe(1).next_due) == 10
        shop = Recorded(other, restored)
        restored.deploy(other)
        restored.advance("5m")
        assert [(call.id, call.minute) for call in shop.calls] == [(2, 12), (3, 13), (4, 13)]


def test_a_cron_fleet_spreads_each_turn_by_the_slot_function(scheduler, sim):
    turns = []

    @scheduler.fleet("invoices", cron="10,40 * * * *", spread="4m")
    def invoices(account):
        turn, interval = minute_of(account.scheduled_for), account.interval
        turns.append((account.id, minute_of(sim.now), turn, interval))

    invoices.add(range(6))
    sim.advance("1h")
    half_hour = timedelta(minutes=30)
    expected = [(each, turn + each % 4, turn, half_hour) for turn in (10, 40) for each in range(6)]
    assert sorted(turns) == sorted(expected)
    status = invoices.status()
    assert (status.every, status.slots, status.freshness) == (half_hour, 4, None)
    assert status.schedule.endswith("(UTC), spread over 4m")


def test_a_cron_goes_on_after_an_outage_longer_than_its_stored_turns(scheduler, recorded, sim):
    shop = recorded([(1, Cron("*/2 * * * *"))])
    sim.advance("3m")
    sim.skip("1h")
    sim.advance("6m")
    assert shop.minutes_of(1) == [2, 64, 66, 68]
    assert run_tick(scheduler._runtime()).slots == {}


def test_a_fleet_can_change_between_a_period_and_a_cron(scheduler, sim):
    Recorded(scheduler, sim, [1, 2])
    sim.advance("3m")
    for options, wait, minutes in [
        ({"every": None, "cron": "10 * * * *"}, "17m", [10]),
        ({"every": None, "cron": "25 * * * *"}, "10m", [25]),
        ({"every": "4m"}, "4m", [33]),
    ]:
        sim.deploy(later := new_scheduler())
        shop = Recorded(later, sim, **options)
        sim.deploy(later)
        sim.advance(wait)
        assert shop.minutes_of(1) == minutes


@pytest.mark.parametrize(
    ("start", "expression", "times"),
    [
        ((2027, 3, 27, 22), "30 2 * * *", ["03:00+02"]),
        ((2027, 10, 30, 22), "30 2 * * *", ["02:30+02"]),
        ((2027, 3, 27, 22), "30 * * * *", ["23:30+01", "00:30+01", "01:30+01", "03:30+02"]),
        ((2027, 10, 30, 22), "30 * * * *", ["00:30+02", "01:30+02", "02:30+02", "02:30+01"]),
    ],
)
def test_a_clock_change_treats_accounts_as_it_does_jobs(store_url, start, expression, times):
    scheduler, calls, runs = new_scheduler(acctsched_tick="30m"), [], []

    @scheduler.fleet("digests", every="1d")
    def digests(account):
        assert account.scheduled_for == sim.now
        calls.append(sim.now.astimezone(PARIS).isoformat()[11:22])

    @scheduler.job("digest", cron=expression, tz="Europe/Paris")
    def digest():
        runs.append(sim.now.astimezone(PARIS).isoformat()[11:22])

    with simulate(scheduler, datetime(*start, tzinfo=UTC), store_url) as sim:
        digests.add([(1, Cron(expression, tz="Europe/Paris"))])
        sim.advance("4h")
        assert (digests.status().failed, digests.freshness().stale) == (0, 0)
    assert calls == runs == [f"{each[:5]}:00{each[5:]}" for each in times]


def test_turns_planned_under_a_clock_far_ahead_are_planned_again(recorded, sim):
    shop = recorded([(1, "5m"), (2, Cron("*/5 * * * *")), 3])
    shop.act = lambda account: account.id == 3 and account.next_in("20m")
    sim.skip("30d")
    sim.advance("15m")
    sim._now, shop.act = 0, None
    shop.calls.clear()
    sim.advance("7m")
    assert [(call.id, call.minute) for call in shop.calls] == [(3, 3), (2, 5), (1, 6)]


def test_scheduled_for_is_the_turn_through_retries_and_none_out_of_turn(recorded, sim):
    def act(account):
        seen.append((minute_of(sim.now), minute_of(account.scheduled_for)))
        if outcomes and (outcome := outcomes.pop(0)):
            raise outcome

    seen, outcomes = [], [ValueError(), RetryAfter("1m"), None, ValueError()]
    shop = recorded([(1, "10m")], act=act)
    sim.advance("5m")
    shop.fleet.refresh_now(1)
    sim.advance("3m")
    sim.skip("25m")
    sim.tick()
    assert seen == [(1, 1), (2, 1), (3, 1), (5, None), (6, None), (34, 31)]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "one of every= and cron="),
        ({"every": "1h", "cron": "@daily"}, "one of every= and cron="),
        ({"every": "1h", "spread": "5m"}, "go with cron="),
        ({"cron": "@daily", "tz": "Nowhere"}, "fleet 'shop'.*time zone"),
        ({"every": "1h", "first_run": "soon"}, "first_run must be"),
        ({"every": "1h", "backoff": "0s"}, "backoff must be"),
    ],
)
def test_a_bad_declaration_is_refused(scheduler, options, reason):
    with pytest.raises(AcctschedError, match=reason):
        scheduler.fleet("shop", **options)


def test_a_fleet_that_uses_no_schedule_keeps_the_first_format(recorded, sim, store):
    shop = recorded(range(5), act=failing(1), first_run="now", backoff="1h")
    shop.fleet.refresh_all()
    sim.advance("20m")
    shop.fleet.reset([2])
    assert store.read_meta("format") == ["1"]
    shop.fleet.reschedule([1], "5m")
    assert store.read_meta("format") == ["2"]


def test_one_refresh_task_goes_through_the_small_slots_of_many_schedules(recorded, sim):
    shop = recorded([(each, Cron(f"1,{each} * * * *")) for each in range(10, 50)], every="1d")
    sim.skip("1m")
    wake_fleets(sim._runtime, ["shop"])
    sim._host.messages.popleft()(sim._runtime)
    assert len(shop.calls) == 40


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_add_and_a_reschedule_count_the_members_that_they_meet(recorded, dry_run):
    fleet = recorded([1, (2, "5m"), (3, "1h")]).fleet
    added = fleet.add([(1, "5m"), (1, "5m"), (2, "5m"), 3, (4, "5m")], dry_run=dry_run)
    assert (added, added.rescheduled) == (1, 1)
    changed = fleet.reschedule([2, 3, 3, 9], "1h", dry_run=dry_run)
    assert (changed, changed.unchanged) == (1, 1)
    assert fleet.describe(1).has_own_schedule != dry_run


def test_a_long_backlog_of_one_schedule_does_not_hold_up_anothers(scheduler, shared_redis):
    with simulate(scheduler, redis_url=shared_redis.url) as sim:
        shop = Recorded(scheduler, sim, [*range(1, 7000), (99999, Cron("0 0 5 * *"))], every="7d")
        sim.skip("5800m")
        sim.advance("5m")
    assert len(shop.minutes_of(99999)) == 1
