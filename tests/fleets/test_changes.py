"""Moving accounts between fleets, and changing a fleet's period or placement."""

from collections import Counter
from itertools import pairwise

import pytest

from acctsched import AcctschedError, Park, RetryAfter
from acctsched.fleets.members import relayout
from acctsched.storage.clients import connect
from acctsched.storage.connection import Connection
from tests.support.fleets import Recorded, failing, minute_of, new_scheduler


def count_in_cursor(account):
    account.cursor = (account.cursor or 0) + 1


def redeploy(sim, old, **options):
    """The same fleet and record of calls, with another definition."""
    scheduler = new_scheduler()
    old.fleet = scheduler.fleet("shop", **options)(old._handle)
    sim.deploy(scheduler)


def history(fleet, account_id):
    each = fleet.describe(account_id)
    return each.state, each.last_success, each.error, each.failures, each.cursor


def test_a_move_brings_the_whole_history(recorded, sim):
    def act(account):
        count_in_cursor(account)
        failing(2)(account)
        if account.id == 3:
            raise Park("revoked")

    free, gold = (
        recorded(range(1, 9), name="free", act=act),
        recorded(name="gold", every="5m", act=act),
    )
    sim.advance("3m")
    before = [history(free.fleet, each) for each in (1, 2, 3, 8)]
    assert free.fleet.move([1, 2, 3, 8, 99], to=gold.fleet) == 4
    assert [history(gold.fleet, each) for each in (1, 2, 3, 8)] == before
    assert (sorted(free.fleet), free.fleet.status().failing, gold.fleet.status().failing) == (
        [4, 5, 6, 7],
        0,
        1,
    )
    sim.advance("8m")
    assert (gold.minutes_of(1), gold.sinces_of(1), gold.fleet.describe(1).cursor) == (
        [6, 11],
        [1, 6],
        3,
    )
    assert (gold.minutes_of(2)[0], gold.minutes_of(3), gold.sinces_of(8)) == (5, [], [None])


def test_an_account_that_moves_during_its_call_is_not_called_twice_at_once(
    scheduler, recorded, sim, monkeypatch
):
    monkeypatch.setattr("acctsched.fleets.members.move.REPORT_SECONDS", 0)
    gold = recorded(name="gold", every="1m")
    free = recorded([1], name="free", act=lambda _: free.fleet.move([1], to=gold.fleet))
    sim.advance("3m")
    assert (len(free.fleet), gold.minutes_of(1)) == (0, [2.5, 3])


def test_a_move_needs_another_fleet_of_the_same_id_type(recorded):
    numbers, names = recorded([1]).fleet, recorded(name="names", id_type=str).fleet
    for target in (numbers, names, "names"):
        with pytest.raises(AcctschedError, match="another fleet with ids=int"):
            numbers.move([1], to=target)


def test_a_move_to_another_database_of_the_same_redis_is_refused(redis_server):
    def fleet_in(database, name):
        url = redis_server.url.replace("/0", f"/{database}")
        return new_scheduler(broker_url=url).fleet(name, every="15m")(print)

    free, gold = fleet_in(0, "free"), fleet_in(1, "gold")
    free.add([1])
    with pytest.raises(AcctschedError, match="in another Redis"):
        free.move([1], to=gold)
    assert (list(free), list(gold)) == ([1], [])


def test_two_masters_of_one_sentinel_are_different_stores():
    def store_of(master):
        url = f"sentinel://127.0.0.1:1/0?master_name={master}"
        return Connection(connect(url), key_prefix="acctsched", tick=1000, lease=3000)

    assert store_of("a").shares_data_with(store_of("a"))
    assert not store_of("a").shares_data_with(store_of("b"))


def test_a_new_period_takes_effect_with_no_long_gap_and_no_burst(recorded, sim):
    shop = recorded(range(300), act=count_in_cursor)
    sim.advance("22m30s")
    redeploy(sim, shop, every="10m")
    sim.advance("30m")
    assert max(Counter(call.minute for call in shop.calls).values()) == 30
    for each in range(300):
        minutes, sinces = shop.minutes_of(each), shop.sinces_of(each)
        gaps = [later - earlier for earlier, later in pairwise(minutes)]
        assert max(gaps) < 25
        assert (gaps[-1], minutes[-1] % 10) == (10, each % 10)
        assert all(since <= previous for since, previous in zip(sinces[1:], minutes, strict=False))
    assert shop.fleet.describe(7).cursor == len(shop.minutes_of(7))
    assert (shop.fleet.status().problem, len(shop.fleet)) == (None, 300)


def test_a_new_period_keeps_what_is_overdue_or_put_off(recorded, sim):
    def put_off_once(account):
        if account.id == 1 and len(shop.calls) == 1:
            raise RetryAfter("9m")

    shop = recorded([1, 5], every="1d", act=put_off_once)
    sim.tick()
    shop.fleet.refresh_now(1)
    sim.skip("7m")
    redeploy(sim, shop, every="12h")
    sim.advance("3m")
    assert (shop.minutes_of(5), shop.minutes_of(1)) == ([9], [1, 10])


def test_a_new_placement_keeps_each_accounts_state(recorded, sim):
    shop = recorded(range(0, 300, 3), act=failing(3), retries=5)
    sim.advance("5m")
    shop.fleet.park(18, "revoked")
    shop.fleet.pause()
    shop.fleet.refresh_now(9)
    before = {each: history(shop.fleet, each) for each in shop.fleet}
    redeploy(sim, shop, every="15m", placement="hash")
    sim.tick()
    assert {each: history(shop.fleet, each) for each in shop.fleet} == before
    assert shop.fleet.balance().filled == 15
    assert minute_of(shop.fleet.describe(9).next_due) == 5


def test_an_interrupted_copy_changes_nothing_and_starts_again(recorded, sim, store, monkeypatch):
    shop = recorded(range(100), act=failing(1))
    sim.advance("2m")
    redeploy(sim, shop, every="10m")
    with monkeypatch.context() as patched:
        patched.setattr(relayout, "write_snapshots", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            sim.tick()
    assert (shop.fleet.status().slots, len(shop.fleet)) == (15, 100)
    sim.tick()
    assert (shop.fleet.status().slots, sorted(shop.fleet)) == (10, list(range(100)))
    assert len(store.client.keys(f"{store.root}*:fences")) == 1


def test_an_add_that_spans_the_swap_lands_in_the_new_layout(scheduler, sim, monkeypatch):
    monkeypatch.setattr("acctsched.fleets.members.edits._MOST_PAGES", 2)
    shop = Recorded(scheduler, sim, [0])
    old = shop.fleet

    def change_period(_):
        if shop.fleet is old:
            redeploy(sim, shop, every="7m")
            sim.tick()

    assert old.add(range(1, 200), progress=change_period) == 199
    sim.advance("7m")
    assert sorted(shop.fleet) == sorted({call.id for call in shop.calls}) == list(range(200))
    assert all(call.minute % 7 == call.id % 7 for call in shop.calls)


def test_a_sync_of_an_empty_fleet_goes_on_through_a_change_of_period(recorded, sim):
    shop = recorded(every="5m")
    fleet = shop.fleet

    def ids():
        yield 1
        redeploy(sim, shop, every="10m")
        yield 22

    assert fleet.sync(ids()) == 2
    sim.advance("25m")
    assert sorted(shop.fleet) == [1, 22]


def test_a_restore_of_an_empty_fleet_goes_on_through_a_change_of_period(
    scheduler, recorded, sim, tmp_path, monkeypatch
):
    shop = recorded(range(20), every="5m")
    scheduler.export(tmp_path / "backup")
    shop.fleet.delete()
    deploy = lambda _: redeploy(sim, shop, every="10m")  # noqa: E731
    monkeypatch.setattr("acctsched.backup.restore._wait_for_calls", deploy)
    scheduler.restore(tmp_path / "backup")
    assert len(shop.fleet) == 20


def test_a_handle_says_when_its_fleet_was_made_again_with_another_type_of_id(recorded, sim):
    shop, operator = recorded([1]), new_scheduler()
    sim.deploy(operator)
    handle = operator.get_fleet("shop")
    assert 1 in handle
    handle.delete()
    redeploy(sim, shop, every="5m", ids=str)
    with pytest.raises(AcctschedError, match="ids=str"):
        handle.describe(1)
