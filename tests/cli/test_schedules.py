import json
from types import SimpleNamespace

import pytest

from acctsched import Cron
from acctsched.cli.commands import refresh_all
from acctsched.fleets.members import membership
from tests.cli.support import json_of, output_of, run
from tests.support.fleets import failing
from tests.support.waiting import wait_for

PLANS = "id,plan\n1,5m\n2,\n3,0 8 * * * tz=Asia/Tokyo\n4,5m\n"
TOKYO = "At 08:00 every day (Asia/Tokyo)"


def own_schedules(fleet):
    described = map(fleet.describe, fleet)
    return {each.id: each.schedule for each in described if each.has_own_schedule}


@pytest.mark.parametrize(
    ("command", "most_looked_up"), [("sync", 0), ("add", 0), ("add", membership._MOST_LOOKED_UP)]
)
def test_a_column_sets_schedules_and_the_changed_members_are_counted(
    cli, recorded, tmp_path, monkeypatch, command, most_looked_up
):
    monkeypatch.setattr(membership, "_MOST_LOOKED_UP", most_looked_up)
    fleet = recorded([(1, "5m"), (2, "1h"), 3]).fleet
    (tmp_path / "plans.csv").write_text(PLANS)
    words = f"accounts {command} shop plans.csv --schedule-column plan"

    planned = cli.json(f"{words} --dry-run")
    assert (planned["added"], planned["rescheduled"]) == (1, 2)
    assert planned["input"]["first_ids"] == [1, 2, 3, 4]
    assert own_schedules(fleet) == {1: "Every 5m", 2: "Every 1h"}

    output = cli.output(words)
    assert "3 already present, 2 of them rescheduled." in output
    assert "1 account in 1 of 15 slots, 0 to 1 a slot, and 3 on 2 other schedules." in output
    assert own_schedules(fleet) == {1: "Every 5m", 3: TOKYO, 4: "Every 5m"}


@pytest.mark.parametrize("command", ["add", "sync"])
@pytest.mark.parametrize(
    ("row", "cause"), [("5,90s", "line 6: account 5"), ("4,1h", "4 is listed with two schedules")]
)
def test_a_bad_schedule_changes_nothing(cli, recorded, command, row, cause):
    fleet = recorded([1]).fleet

    result = cli.run(f"accounts {command} shop - --schedule-column plan", stdin=PLANS + row)

    assert (result.exit_code, list(fleet), own_schedules(fleet)) == (1, [1], {})
    assert cause in result.stderr


def test_options_give_all_the_accounts_one_schedule_and_bare_ids_leave_it(cli, recorded):
    fleet = recorded([1]).fleet

    assert cli.json("accounts add shop 1 2 --every 5m")["rescheduled"] == 1
    assert cli.json("accounts add shop 1 2")["rescheduled"] == 0
    assert own_schedules(fleet) == {1: "Every 5m", 2: "Every 5m"}
    cli.run("accounts sync shop - --cron '0 8 * * *' --tz Asia/Tokyo --spread 2h", stdin="1\n2\n")
    assert set(own_schedules(fleet).values()) == {f"{TOKYO}, spread over 2h"}
    cli.output("accounts add shop 1 2 --fleet-schedule")
    assert own_schedules(fleet) == {}


def test_rescheduling_changes_only_members(cli, recorded):
    fleet = recorded([1, (2, "5m"), 3]).fleet

    planned = cli.json("accounts reschedule shop 1 2 9 --every 5m --dry-run")
    assert (planned["rescheduled"], planned["unchanged"], planned["not_present"]) == (1, 1, 1)
    assert own_schedules(fleet) == {2: "Every 5m"}
    assert "Rescheduled 1 account" in cli.output("accounts reschedule shop 1 2 9 --every 5m")
    assert (own_schedules(fleet), len(fleet)) == ({1: "Every 5m", 2: "Every 5m"}, 3)


@pytest.mark.parametrize("which", ["--all", " ".join(map(str, range(15)))])
def test_a_large_reset_needs_force(cli, sim, recorded, which):
    fleet = recorded(range(20), every="1m").fleet
    sim.tick()
    assert cli.json("accounts reset shop 19 99")["reset"] == 1

    refused, planned = (
        cli.run(f"accounts reset shop {which} {x}") for x in ("", "--dry-run --json")
    )
    assert (refused.exit_code, planned.exit_code, fleet.freshness().new) == (1, 1, 1)
    assert "--force" in refused.stderr
    assert 14 in json.loads(planned.stdout)["would_reset"]

    assert cli.json(f"accounts reset shop {which} --force")["reset"] == (
        20 if "all" in which else 15
    )
    assert fleet.describe(14).last_success is None


def test_a_refresh_of_all_shows_in_status_until_it_ends(cli, sim, recorded):
    shop = recorded(range(100, 104), every="1d")
    shop.fleet.park(100)

    assert "Asked for a refresh of 3 accounts" in cli.output("refresh shop --all")
    assert "Refreshing all: 0 of 4 accounts" in cli.output("status")
    sim.tick()
    assert sorted(call.id for call in shop.calls) == [101, 102, 103]
    assert "A refresh of all 4 accounts ended" in cli.output("status")


def test_waiting_for_a_refresh_of_all_stops_when_nothing_moves(cli, sim, recorded, monkeypatch):
    recorded([1], every="1d")
    monkeypatch.setattr(refresh_all, "workers_of", lambda *_: ["a hung worker"])
    monkeypatch.setattr(refresh_all, "time", SimpleNamespace(sleep=lambda _: sim.skip("1m")))

    result = cli.run("refresh shop --all --wait")

    assert result.exit_code == 1
    assert "No call has ended for" in result.stdout


def test_waiting_for_a_refresh_of_all_ends_with_it_or_says_what_stops_it(shop):
    output_of(shop, "-I shop accounts add inventory 1 2 3 --every 1d")

    def stopped():
        result = run(shop, "refresh inventory --all --wait --json")
        assert result.returncode == 1
        return json.loads(result.stdout)["stopped"]

    assert "No worker" in stopped()
    output_of(shop, "pause inventory")
    assert "paused" in stopped()
    output_of(shop, "resume inventory")
    shop.start("acctsched", "-I", "shop", "up", "-c", "1")
    wait_for(lambda: json_of(shop, "status inventory")["fleets"][0]["refreshed"], "a call")
    progress = json_of(shop, "refresh inventory --all --wait")["refresh_all"]
    assert progress["ended"]
    assert progress["done"] == 3


def test_status_and_the_listing_give_schedules_in_words(cli, sim, recorded):
    recorded([1, (2, "5m"), (3, "5m"), (4, Cron("0 8 * * *", "Asia/Tokyo"))])
    recorded([1], name="invoices", every=None, cron="0 8 * * *", tz="Asia/Tokyo")
    recorded([1], name="feeds", every="1m", act=lambda account: account.next_in("1h"))
    sim.tick()

    output = cli.output("status")
    assert "Schedule: every 15m; 3 accounts on 2 other schedules." in output
    assert "Schedule: at 08:00 every day (Asia/Tokyo)." in output
    assert "Schedule: every 1m; 1 account due by next_in." in output
    listed = [(each["schedule"], each["accounts"]) for each in cli.json("schedules shop")]
    assert listed == [("Every 15m", 1), ("Every 5m", 2), (TOKYO, 1)]
    assert "shop has 1 more" in cli.output("schedules --limit 2")
    assert "1h, as its last success asked" in cli.output("why feeds 1")


def test_a_failing_account_is_explained_by_its_own_schedule(cli, sim, recorded):
    recorded([(7, "2m")], every="1d", act=failing(7))
    sim.advance("10m")

    why = " ".join(cli.output("why shop 7").split())
    assert "State failing, stale Schedule Every 2m, its own Slot 1 of 2" in why
    assert "Failing since 1970-01-01 00:01:00 UTC" in why
    assert "Every 2m" in cli.output("stale")
    assert "first 9m ago" in cli.output("errors --each")


def test_neither_a_cron_without_spread_nor_other_schedules_count_as_uneven(cli, recorded):
    recorded(range(200), every=None, cron="@daily")
    recorded([(number, "1m") for number in range(200)], name="tier")

    findings = json.loads(cli.run("doctor --json").stdout)

    assert [each["level"] for each in findings if each["check"] == "slots"] == ["ok"]
    assert "200 accounts due together" in cli.output("accounts add shop 1")
