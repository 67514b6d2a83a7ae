import pytest

from acctsched.dashboard.pages import fleets as fleet_pages
from tests.dashboard.reading import series_of, text_of
from tests.support.fleets import failing


def test_a_mixed_fleet_shows_its_schedules_and_looks_an_account_up_by_its_own(
    client, sim, recorded
):
    recorded([1, (7, "2m"), (8, "2m"), (9, "1h")], act=failing(7))
    sim.advance("10m")

    paths = "/", "/fleet?fleet=shop", "/account?fleet=shop&account=7"
    text = " ".join(text_of(client.get(path)) for path in paths)

    assert "4 accounts on 3 schedules" in text
    assert "1 account Every 15m (the fleet's) 2 accounts Every 2m 1 account Every 1h" in text
    assert "15 slots of the fleet's schedule" in text
    assert "State failing stale" in text
    assert "Schedule Every 2m, its own Slot 1 of 2" in text
    assert "Failing since 9m ago" in text


def test_many_other_schedules_do_not_hide_the_map_of_a_few_slots(client, recorded, monkeypatch):
    monkeypatch.setattr(fleet_pages, "MOST_SLOTS_UNASKED", 20)
    recorded([*range(30), (100, "2m"), (101, "1h")])

    assert 'title="Slot 0: 2 accounts' in client.get("/fleet?fleet=shop").text


def test_a_cron_fleets_slot_is_late_a_step_after_its_turn(client, sim, recorded):
    recorded([0, 1], every=None, cron="5 0 * * *", spread="2m")
    sim.skip("9m")

    response = client.get("/fleet?fleet=shop")

    assert 'title="Slot 0: 1 account, 3m late"' in response.text
    assert "2 accounts at 00:05 every day (UTC), spread over 2m" in text_of(client.get("/"))


def test_schedules_and_a_refresh_of_all_are_measured(client, sim, recorded):
    fleet = recorded([1, (2, "5m"), (3, "5m")], every="10m").fleet
    fleet.refresh_all()

    series = series_of(client)
    assert series["acctsched_fleet_scheduled_accounts", "shop"] == 2
    assert series["acctsched_fleet_schedules", "shop"] == 1
    assert series["acctsched_fleet_turns_per_second", "shop"] == pytest.approx(5 / 600)
    assert series["acctsched_fleet_refresh_all_remaining_accounts", "shop"] == 3
    assert "Refreshing all: 0 of 3 accounts" in text_of(client.get("/fleet?fleet=shop"))
    sim.tick()
    assert series_of(client)["acctsched_fleet_refresh_all_remaining_accounts", "shop"] == 0
