"""A failure is flagged, and other work goes on."""

import logging
import sys
import time

import pytest

from acctsched.fleets.stored import find_fleet
from tests.support.fleets import failing, minute_of, new_scheduler


def test_an_account_that_always_fails_gets_quick_retries_and_then_only_its_turn(recorded, sim):
    shop = recorded([1, 16], act=failing(1), retries=3)
    sim.advance("2h")
    assert shop.minutes_of(1) == [1, 2, 4, 8, *range(16, 121, 15)]
    assert shop.minutes_of(16) == list(range(1, 121, 15))
    [flagged] = shop.fleet.errors()
    assert (flagged.id, flagged.state, flagged.failures) == (1, "failing", 11)
    assert flagged.error == "ValueError: no stock for 1"


def test_a_retry_never_comes_on_or_after_the_regular_turn(recorded, sim):
    shop = recorded([1], every="3m", act=failing(1), retries=10)
    sim.advance("10m")
    assert shop.minutes_of(1) == [1, 2, 4, 7, 10]


def test_describe_shows_the_next_retry_and_success_clears_the_flag(recorded, sim):
    shop = recorded([1], act=failing(1))
    sim.tick()
    assert minute_of(shop.fleet.describe(1).next_due) == 2
    assert shop.fleet.status().failing == 1
    shop.act = None
    sim.tick()
    assert shop.fleet.describe(1).state == "ok"
    assert (list(shop.fleet.errors()), shop.fleet.status().failing) == ([], 0)


def hang_and_swallow_exceptions():
    while True:
        try:
            time.sleep(60)
        except Exception:
            continue


def swallow_the_timeout():
    try:
        time.sleep(60)
    except BaseException:
        return


@pytest.mark.parametrize(
    ("misbehave", "reason"),
    [
        (lambda: sys.exit(3), "SystemExit: 3"),
        (hang_and_swallow_exceptions, "Timed out after 100ms."),
        (swallow_the_timeout, "Timed out after 100ms."),
    ],
)
def test_the_rest_of_the_slot_goes_on(recorded, sim, misbehave, reason):
    shop = recorded(range(1, 300, 15), timeout="100ms", act=lambda a: a.id == 46 and misbehave())
    sim.tick()
    assert shop.ids_at(1) == list(range(1, 300, 15))
    assert [(each.id, each.error) for each in shop.fleet.errors()] == [(46, reason)]


def test_the_timeout_is_for_each_account_and_not_the_batch(recorded, sim):
    shop = recorded(range(1, 150, 15), timeout="300ms", act=lambda _: time.sleep(0.05))
    sim.tick()
    assert len(shop.calls) == 10
    assert list(shop.fleet.errors()) == []


def test_thousands_of_failures_are_all_recorded_and_few_are_logged(recorded, sim, caplog):
    shop = recorded(range(1200), every="1m", act=lambda _: 1 / 0, breaker=False)
    sim.tick()
    assert shop.ids_at(1) == [each.id for each in shop.fleet.errors()] == list(range(1200))
    assert 0 < len(caplog.records) <= 50
    shop.act = None
    sim.tick()
    assert shop.ids_at(2) == list(range(1200))
    assert shop.fleet.status().failing == 0


def test_secrets_reach_neither_the_store_nor_the_log(recorded, sim, caplog):
    password = "hunter" + "2"

    def leak(_):
        raise ConnectionError(f"postgres://app:{password}@db/shop")

    shop = recorded([1], act=leak)
    sim.tick()
    [record] = caplog.records
    assert isinstance(record.exc_info[1], ConnectionError)
    assert password not in shop.fleet.describe(1).error + logging.Formatter().format(record)


@pytest.mark.parametrize("junk", ['[1, "x', "{}", '["a"]'])
def test_a_corrupt_record_is_flagged_and_then_heals(recorded, sim, store, junk):
    shop = recorded([1, 16], act=failing(1), retries=0)
    sim.tick()
    stored = find_fleet(store, "shop")
    store.client.hset(stored.redis_key("records"), stored.key_of(1), junk)
    shop.act = None
    sim.advance("15m")
    assert "corrupt" in shop.fleet.describe(1).error
    assert shop.minutes_of(16) == [1, 16]
    sim.advance("15m")
    assert shop.fleet.describe(1).state == "ok"


def test_a_corrupt_id_is_flagged_and_its_page_goes_on(recorded, sim, store):
    shop = recorded([1, 16, 31])
    pages = find_fleet(store, "shop").redis_key("pages")
    [(page_id, page)] = store.client.hgetall(pages).items()
    store.client.hset(pages, page_id, page.replace("16", "1?"))
    sim.tick()
    assert shop.ids_at(1) == [1, 31]
    assert [each.error for each in shop.fleet.errors()] == ["Its stored id is corrupt."]


def test_a_fleet_that_lost_its_handler_is_flagged_and_stays_manageable(recorded, sim):
    recorded(range(30), name="gone")
    sim.tick()
    deployed = new_scheduler()
    calls = []
    deployed.fleet("kept", every="1m")(calls.append)
    sim.deploy(deployed)
    deployed.get_fleet("kept").add([1])
    sim.advance("5m")

    gone = deployed.get_fleet("gone")
    assert "No worker has declared its handler" in gone.status().problem
    assert deployed.get_fleet("kept").status().problem is None
    assert len(calls) == 5
    assert sorted(gone) == list(range(30))
    assert gone.remove(range(10)) == 10
    gone.delete()
    assert [fleet.name for fleet in deployed.fleets()] == ["kept"]


def test_an_error_that_quotes_a_huge_reply_is_flagged_with_its_frames(recorded, sim):
    def quote_the_reply(_):
        raise RuntimeError(
            "unexpected: " + '{"site":"https://shop.example","plan":"gold"},' * 10**5
        )

    shop = recorded([1], act=quote_the_reply, timeout="2s")
    sim.tick()
    [cause] = shop.fleet.causes()
    assert cause.error.startswith("RuntimeError: unexpected: ")
    assert "in quote_the_reply" in cause.traceback


def test_a_script_that_fails_under_a_lease_is_logged_and_not_retried(recorded, sim, store, caplog):
    def damage_the_store(_):
        store.client.set(find_fleet(store, "shop").redis_key("failing"), "of the wrong type")
        raise ValueError

    recorded([1], act=damage_the_store)
    sim.tick()
    assert caplog.text.count("script fleets/report_batch.lua failed") == 1
