"""Changes of schedule that meet a call in progress, a call that is owed, or another edit."""

import pytest

from acctsched import AcctschedError, Cron, Park
from acctsched.backup import export
from acctsched.fleets.members import sync
from acctsched.fleets.refresh.claims import Report, claim_batch, report_batch
from acctsched.testing import simulate
from tests.support.fleets import Recorded, failing, minute_of, new_scheduler


def redeploy(sim, **options):
    sim.deploy(later := new_scheduler())
    shop = Recorded(later, sim, **options)
    sim.deploy(later)
    return shop


def succeed(fleet, claimed):
    report_batch(fleet._lookup.stored(), claimed.holder, Report(number=1, batch_size=1))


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
    fleet.reset([1])
    fleet.refresh_now(1, force=True)
    assert claim(fleet).ids == []


def test_a_newcomer_with_a_plan_does_not_wait_for_a_sweep_of_others(recorded, sim):
    fleet = recorded([1, 3, (9, "1h")], every="1m", first_run="now").fleet
    sim.advance("1s")
    sim.skip("59s")
    assert claim(fleet).ids == [1, 3]
    fleet.add([(2, "1h")])
    assert claim(fleet).ids == [2]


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


def test_an_account_that_an_open_sweep_has_yet_to_reach_keeps_that_call(recorded, sim):
    shop = recorded([1, 16])
    sim.advance("15m")
    sim.skip("1m")
    sim._store.client.hset(f"{sim._store.root}fleet:shop", "batch_size", 1)
    succeed(shop.fleet, claim(shop.fleet))
    shop.fleet.reschedule([16], "7m")
    sim.advance("1m")
    assert shop.minutes_of(16) == [1, 17]


def test_a_change_that_waits_for_a_call_does_not_make_a_sync_remove_the_account(
    recorded, sim, monkeypatch
):
    fleet, stored = recorded([1]).fleet, sync._stored
    sim.skip("1m")
    claimed = claim(fleet)
    fleet.reschedule([1], "5m")

    def read_and_let_it_change(its_fleet):
        pages = list(stored(its_fleet))
        succeed(fleet, claimed)
        return iter([*pages, *stored(its_fleet)])

    monkeypatch.setattr(sync, "waiting_tokens", lambda _: set())
    monkeypatch.setattr(sync, "_stored", read_and_let_it_change)
    fleet.sync([(1, "5m")], force=True)
    assert fleet.describe(1).schedule == "Every 5m"


def test_a_sync_undoes_a_change_that_still_waits_for_a_call(recorded, sim):
    fleet = recorded([1]).fleet
    sim.skip("1m")
    claimed = claim(fleet)
    fleet.reschedule([1], "5m")
    assert fleet.sync([(1, None)]).rescheduled == 1
    succeed(fleet, claimed)
    assert fleet.describe(1).schedule == "Every 15m"


@pytest.mark.parametrize("is_leased", [False, True])
def test_an_export_has_an_account_once_with_its_new_schedule(
    scheduler, recorded, sim, tmp_path, monkeypatch, is_leased
):
    fleet, read_groups = recorded([1, (2, "1h")]).fleet, export.read_groups
    sim.skip("1m")
    if is_leased:
        claim(fleet)
        fleet.reschedule([1], "5m")

    def read_and_reschedule(stored):
        yield from read_groups(stored)
        fleet.reschedule([1], "5m")

    monkeypatch.setattr(export, "read_groups", read_and_reschedule)
    assert scheduler.export(tmp_path / "backup").accounts == 2
    with simulate(other := new_scheduler(), sim.now):
        other.restore(tmp_path / "backup")
        assert other.get_fleet("shop").describe(1).schedule == "Every 5m"


def test_newcomers_on_both_sides_of_an_account_do_not_end_its_next_in(recorded, sim):
    shop = recorded([29], first_run="now", act=lambda account: account.next_in("1d"))
    sim.advance("1s")
    shop.fleet.add([14, 44])
    sim.advance("15m")
    assert shop.minutes_of(29) == [0]


def test_a_parked_newcomer_gets_its_first_run_once_it_is_unparked(recorded, sim):
    shop = recorded([14], first_run="now")
    shop.fleet.park(14)
    sim.advance("2m")
    shop.fleet.unpark(14)
    sim.advance("2m")
    assert shop.minutes_of(14) == [3]


@pytest.mark.parametrize("meanwhile", ["nothing", "a new period", "a move"])
def test_a_newcomer_that_a_sweep_passed_by_keeps_its_first_run(recorded, sim, meanwhile):
    shop = recorded([1], first_run="now")
    shop.fleet.park(1)
    sim.advance("3m")
    shop.fleet.unpark(1)
    if meanwhile == "a new period":
        shop = redeploy(sim, every="30m", first_run="now")
    elif meanwhile == "a move":
        old, shop = shop, recorded(name="other", first_run="now")
        old.fleet.move([1], to=shop.fleet)
    assert minute_of(shop.fleet.describe(1).next_due) == 3
    turns = []
    shop.act = lambda account: turns.append(account.scheduled_for)
    sim.advance("1m")
    assert turns == [None]
    sim.advance("5m")
    assert turns == [None]


def test_a_newcomer_that_its_handler_parked_gets_a_first_run_once_it_is_unparked(recorded, sim):
    def refuse(account):
        raise Park("No token.")

    shop = recorded([14], first_run="now", act=refuse)
    sim.advance("2m")
    shop.act = None
    shop.fleet.unpark(14)
    sim.advance("5m")
    assert shop.minutes_of(14) == [0, 3]


def test_a_retry_of_a_first_run_stands_for_no_turn(recorded, sim):
    turns = []
    shop = recorded([14], first_run="now", retries=1)
    shop.act = lambda account: (
        turns.append(minute_of(account.scheduled_for)),
        failing(14)(account),
    )
    sim.advance("14m")
    assert turns == [None, None, 14]


def test_crons_whose_stored_turns_have_run_out_cause_no_idle_wakeups(recorded, sim):
    shop = recorded([9, *((each, Cron(f"*/{each} * * * *")) for each in (2, 3, 4))])
    sim.skip("40m")
    shop.fleet.refresh_now(9)
    for _ in range(20):
        if sim._host.messages:
            sim._host.messages.popleft()(sim._runtime)
    assert not sim._host.messages


@pytest.mark.parametrize("spread", ["2m", "20m"])
def test_a_change_of_spread_during_a_turn_loses_and_repeats_nothing(scheduler, sim, spread):
    cron = {"every": None, "cron": "5 * * * *"}
    before = Recorded(scheduler, sim, range(20), spread="10m", **cron)
    sim.advance("8m")
    after = redeploy(sim, spread=spread, **cron)
    sim.advance("40m")
    assert sorted(call.id for call in before.calls + after.calls) == list(range(20))
    assert after.fleet.status().slots == int(spread[:-1])


def test_a_cron_fleet_raises_the_format_as_soon_as_it_is_declared(scheduler, sim, store):
    Recorded(scheduler, sim, [1])
    redeploy(sim, every=None, cron="@monthly")
    assert store.read_meta("format") == ["2"]


@pytest.mark.parametrize("schedule", ["10m", Cron("1-59/10 * * * *")])
def test_a_clock_that_was_far_ahead_while_nothing_ran_stops_no_account(recorded, sim, schedule):
    shop = recorded([(1, schedule)], catch_up=0)
    sim.skip("30d2m")
    sim.advance("3m")
    sim._now = 2 * 60_000
    sim.advance("20m")
    assert shop.minutes_of(1) == [11, 21]


def test_idle_schedules_add_nothing_to_anothers_catch_up(recorded, sim):
    idle = [(100 + each, Cron(f"{each} 12 * * *")) for each in range(30)]
    shop = recorded([*range(15), *idle], catch_up=1)
    sim.skip("20m")
    sim.tick()
    assert len(shop.calls) == 2


def test_a_long_backlog_of_one_schedule_holds_up_no_other(recorded, sim):
    shop = recorded([*range(1, 400), (999, Cron("30 6 * * *"))], every="1d")
    sim.skip("400m")
    sim.tick()
    assert shop.minutes_of(999) == [401]


def test_the_breaker_does_not_probe_accounts_that_wait_for_their_next_in(recorded, sim):
    dormant = range(1000, 1600)
    shop = recorded([*range(300), *dormant], every="3m")
    shop.act = lambda account: account.id in dormant and account.next_in("1d")
    sim.advance("6m")
    shop.calls.clear()
    shop.act = failing(*range(1600))
    sim.advance("20m")
    assert shop.fleet.status().breaker == "open"
    assert len({call.id for call in shop.calls if call.id in dormant}) <= 3


def test_a_change_of_the_fleets_period_does_not_end_a_backoff(scheduler, sim):
    options = {"act": failing(1), "backoff": "1d", "retries": 0}
    shop = Recorded(scheduler, sim, [1], every="5m", **options)
    sim.advance("37m")
    assert minute_of(shop.fleet.describe(1).next_due) == 76
    shop = redeploy(sim, every="4m", **options)
    sim.advance("40m")
    assert shop.minutes_of(1) == [76]


def test_a_shorter_period_does_not_take_a_quick_retry_for_a_backoff(scheduler, sim):
    options = {"act": failing(1), "backoff": "1d", "retries": 5}
    shop = Recorded(scheduler, sim, [1], every="1h", **options)
    sim.advance("8m")
    assert minute_of(shop.fleet.describe(1).next_due) == 16
    shop = redeploy(sim, every="2m", **options)
    sim.advance("3m")
    assert shop.minutes_of(1)[:1] == [9]


def test_a_restore_does_not_end_a_backoff(scheduler, recorded, sim, tmp_path):
    options = {"every": "5m", "act": failing(1), "backoff": "1d", "retries": 0}
    recorded([1], **options)
    sim.advance("37m")
    scheduler.export(tmp_path / "backup")
    with simulate(other := new_scheduler(), sim.now) as restored:
        other.restore(tmp_path / "backup")
        shop = Recorded(other, restored, **options)
        restored.advance("40m")
    assert shop.minutes_of(1) == [76]


def test_a_removed_accounts_call_stores_nothing_though_it_returns_to_its_slot(recorded, sim):
    def act(account):
        account.cursor = "of the removed account"
        shop.fleet.remove([1])
        shop.fleet.add([(1, "5m")])
        shop.fleet.reschedule([1], None)

    shop = recorded([1], every="1m", act=act)
    sim.tick()
    account = shop.fleet.describe(1)
    assert (account.cursor, account.schedule) == (None, "Every 1m")


def test_a_change_of_placement_loses_no_turn_of_an_accounts_own_cron(scheduler, sim):
    Recorded(scheduler, sim, [(each, Cron("10 * * * *", spread="20m")) for each in range(40)])
    sim.advance("40m")
    shop = redeploy(sim, placement="hash")
    sim.advance("1h")
    assert sorted(call.id for call in shop.calls) == list(range(40))


@pytest.mark.parametrize("new", ["7d", Cron("50 * * * *")])
@pytest.mark.parametrize("has_failed", [False, True])
def test_a_call_that_is_owed_keeps_its_turn_through_a_reschedule(recorded, sim, new, has_failed):
    def act(account):
        turns.append(minute_of(account.scheduled_for))
        if has_failed and len(turns) < 3:
            raise ValueError

    turns, shop = [], recorded([(1, Cron("5 * * * *", spread="3m"))], act=act)
    (sim.advance if has_failed else sim.skip)("6m")
    shop.fleet.reschedule([1], new)
    sim.advance("44m")
    assert turns == [5] * (3 if has_failed else 1) + ([] if new == "7d" else [50])


@pytest.mark.parametrize("was_called", [False, True])
def test_an_account_that_is_rescheduled_ahead_of_refresh_all_is_called_once(
    recorded, sim, was_called
):
    def reschedule(account=None):
        if not account or account.id == 901:
            shop.fleet.reschedule([900], "3d")

    shop = recorded([900, 901], every="1d", act=reschedule)
    shop.fleet.pause()
    shop.fleet.refresh_all()
    if not was_called:
        reschedule()
    shop.fleet.resume()
    sim.tick()
    assert (shop.minutes_of(900), shop.fleet.status().refresh_all.done) == ([1], 2)


@pytest.mark.parametrize(
    ("ids", "advice"),
    [
        ({1: "5m"}, r"\.items\(\)"),
        ({1: Cron("@daily")}, r"\.items\(\)"),
        ([(1, "0 8 * * *")], "Cron"),
    ],
)
def test_a_schedule_that_is_given_the_wrong_way_is_refused_with_the_right_one(
    recorded, ids, advice
):
    fleet = recorded().fleet
    for edit in (fleet.add, fleet.sync):
        with pytest.raises(AcctschedError, match=advice):
            edit(ids)
    assert fleet.add({1: "Alice", 2: "Bob"}) == 2


def test_a_second_removal_does_not_forget_a_call_from_before_the_first(recorded):
    fleet = recorded([2, (1, "2m")], every="1m").fleet
    fleet.refresh_now(1)
    assert claim(fleet).ids == [1]
    fleet.refresh_all()
    sweep = claim(fleet)
    for _ in range(2):
        fleet.remove([1])
        fleet.add([1])
    succeed(fleet, sweep)
    fleet.refresh_now(1)
    assert claim(fleet).ids == []


def test_a_request_during_the_wait_for_an_old_call_is_kept(recorded, sim):
    shop = recorded([100], every="1m")
    sim.skip("1m")
    assert claim(shop.fleet).ids == [100]
    shop.fleet.remove([100])
    shop.fleet.add([(100, "1d")])
    shop.fleet.refresh_now(100)
    sim.advance("10m")
    assert len(shop.calls) == 1


def test_refresh_all_keeps_the_next_in_of_an_account_that_has_been_called_since(recorded, sim):
    shop = recorded([1], every="1d", act=lambda account: account.next_in("5m"))
    shop.fleet.refresh_all()
    sim.skip("1m")
    sim.advance("10m")
    assert shop.minutes_of(1) == [2, 7]
