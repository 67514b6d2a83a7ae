import json
from datetime import timedelta
from types import SimpleNamespace

import pytest

from acctsched import RetryAfter
from tests.support.fleets import failing


def test_refresh_calls_each_account_once_and_at_once(cli, sim, recorded):
    shop = recorded([7, -8, 9])

    assert "2 accounts" in cli.output("refresh shop 7 -8 7")
    sim.advance("1s")

    assert sorted(shop.ids_at(0)) == [-8, 7]


def test_refresh_says_when_an_account_waits_and_force_lifts_that(cli, sim, recorded):
    def put_off(_):
        raise RetryAfter("6h")

    shop = recorded([1], every="1m", act=put_off)
    sim.tick()
    assert "waits until 1970-01-01 06:01" in cli.output("refresh shop 1")
    assert [each["id"] for each in cli.json("refresh shop 1")["waiting"]] == [1]
    sim.advance("1s")
    assert len(shop.calls) == 1
    assert "waits" not in cli.output("refresh shop 1 --force")
    sim.advance("1s")
    assert len(shop.calls) == 2


@pytest.mark.parametrize(
    ("other", "status", "cause"),
    [("8", 1, "not in fleet"), ("x", 2, "not an integer"), ("9", 1, "is parked")],
)
def test_one_wrong_id_refreshes_nothing(cli, sim, recorded, other, status, cause):
    shop = recorded([7, 9])
    shop.fleet.park(9)

    result = cli.run(f"refresh shop 7 {other}")
    sim.advance("1s")

    assert (result.exit_code, shop.calls) == (status, [])
    assert cause in result.stderr


@pytest.mark.parametrize("end", ["--for 3m", "--until 1970-01-01T01:03 --tz Europe/Paris"])
def test_a_pause_shows_its_reason_and_ends_by_itself(cli, sim, recorded, end):
    shop = recorded([1])

    cli.output(f"pause shop --reason 'new \x1b[2J keys' {end}")

    note = "shop is paused until 1970-01-01 00:03:00 UTC (in 3m): new \\x1b[2J keys"
    assert note in cli.output("status")
    assert note in cli.output("refresh shop 1")
    sim.advance("4m")
    assert shop.calls[0].minute == 3


def test_resume_catches_up_what_a_pause_missed(cli, sim, recorded):
    shop = recorded([1])
    cli.output("pause shop")
    sim.advance("3m")
    assert shop.calls == []

    assert "1 slot to catch up" in cli.output("resume shop")
    sim.tick()

    assert len(shop.calls) == 1
    assert "was not paused" in cli.output("resume shop")


def test_a_bad_end_pauses_nothing(cli, recorded):
    shop = recorded([1])
    ends = ["--for 1h --until 2030-01-01T00:00Z", "--until noon", "--for 5", "--for 0s"]

    assert [cli.run(f"pause shop {end}").exit_code for end in ends] == [2, 2, 2, 2]
    assert shop.fleet.status().paused is None


def test_a_parked_account_is_left_out_until_it_is_unparked(cli, sim, recorded):
    shop = recorded([1, 2], every="2m")
    cli.output("park shop 1 --reason 'owes us'")
    sim.advance("2m")

    assert shop.minutes_of(1) == []
    assert cli.output("why shop 1").count("owes us") == 1

    result = cli.run("unpark shop 1 2")
    sim.advance("2m")

    assert "Unparked 1 account" in result.stdout
    assert "2 was not parked" in result.stderr
    assert shop.minutes_of(1)


def test_several_accounts_are_parked_unless_one_id_is_wrong(cli, recorded):
    fleet = recorded([1, 2, 3]).fleet

    assert (cli.run("park shop 1 9").exit_code, fleet.status().parked) == (1, 0)
    assert "Parked 2 accounts" in cli.output("park shop 1 3 3 --reason unpaid")
    assert [fleet.describe(each).parked for each in (1, 2, 3)] == ["unpaid", None, "unpaid"]


def test_every_fleet_is_paused_and_resumed_at_once(cli, recorded):
    fleets = [recorded([1], name=name).fleet for name in ("free", "paid")]

    assert cli.json("pause --all --reason upgrade")["paused"] == ["free", "paid"]
    assert [fleet.status().paused for fleet in fleets] == ["upgrade", "upgrade"]
    assert cli.json("resume --all")["resumed"] == ["free", "paid"]
    assert [fleet.status().paused for fleet in fleets] == [None, None]


def test_pausing_every_fleet_cuts_no_pause_short(cli, sim, recorded):
    banned, brief = recorded([1], name="banned").fleet, recorded([1], name="brief").fleet
    cli.output("pause banned --reason audit")
    cli.output("pause brief --for 1m")

    assert "banned keeps the pause" in cli.output("pause --all --for 1h --reason upgrade")

    assert (banned.status().paused, banned.status().paused_until) == ("audit", None)
    assert brief.status().paused_until == sim.now + timedelta(hours=1)


def test_each_control_reports_in_json(cli, scheduler, recorded):
    recorded([1, 2])

    assert cli.json("refresh shop 1 2")["requested"] == 2
    assert cli.json("park shop 1") == {"fleet": "shop", "parked": 1}
    assert cli.json("pause shop --for 1h")["until"] == "1970-01-01T01:00:00+00:00"
    assert cli.json("resume shop")["resumed"] == ["shop"]
    assert cli.json("resume shop")["unchanged"] == ["shop"]
    scheduler.declared_fleets.clear()
    assert cli.json("forget shop --dry-run") == {"fleet": "shop", "dry_run": True, "deleted": 2}
    assert json.loads(cli.run("forget shop --json", stdin="y\n").stdout)["deleted"] == 2


def test_accounts_move_with_their_history_but_not_in_a_dry_run(cli, sim, recorded, tmp_path):
    free, paid = recorded([1, 2], name="free"), recorded(name="paid")
    recorded(name="named", id_type=str)
    sim.tick()
    last_success = free.fleet.describe(1).last_success
    (ids := tmp_path / "ids").write_text("1\n9\n")

    planned = cli.json(f"accounts move free {ids} --to paid --dry-run")
    assert (planned["moved"], planned["not_present"], len(paid.fleet)) == (1, 1, 0)
    for unfit in ("free", "named"):
        assert "another fleet" in cli.run(f"accounts move free {ids} --to {unfit}").stderr

    assert "Moved 1 account from free to paid" in cli.output(f"accounts move free {ids} --to paid")
    assert list(free.fleet) == [2]
    assert paid.fleet.describe(1).last_success == last_success == sim.now


def test_an_id_may_start_with_a_dash(cli, recorded):
    fleet = recorded(["-Nh3x", "--x"], id_type=str).fleet

    cli.output("park shop -Nh3x")
    cli.output("park shop -- --x")

    assert fleet.status().parked == 2
    assert "Usage:" in cli.output("park -h")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("refresh shop 1 --yaml", "No such option"),
        ("unpark shop --al", "Did you mean"),
        ("refresh shop 1 -I shop", "Put -I before the command"),
        ("accounts list shop -A shop", "Put -A before the command"),
        ("pause shop --tz Europe/Paris", "--tz goes with --until"),
        ("accounts add shop - --encoding undefined", "is unknown"),
        ("accounts sync shop --encoding cp1252", "Give the FILE"),
    ],
)
def test_a_wrong_or_misplaced_option_is_explained(cli, recorded, words, message):
    recorded([1])

    result = cli.run(words)

    assert result.exit_code == 2
    assert message in result.stderr


def test_a_dry_run_counts_what_retry_and_unpark_then_do(cli, sim, recorded):
    fleet = recorded([1, 2, 3, 4], every="1m", act=failing(1, 2, 3)).fleet
    sim.tick()
    fleet.park(3, "unpaid")
    fleet.park(4, "closed")
    cause = next(each.id for each in fleet.causes() if each.error == "closed")

    assert cli.json("retry shop --dry-run")["retried"] == 2
    for which, count in [("--all", 2), (f"--cause {cause}", 1), ("1 3", 1)]:
        assert cli.json(f"unpark shop {which} --dry-run")["unparked"] == count
    sim.advance("1s")
    assert (fleet.status().parked, fleet.describe(1).failures) == (2, 1)

    assert cli.json("retry shop")["retried"] == 2
    assert cli.json("unpark shop --all")["unparked"] == 2


def test_forget_warns_of_a_worker_that_has_the_handler(cli, scheduler, recorded, monkeypatch):
    recorded([1])
    scheduler.declared_fleets.clear()
    worker = SimpleNamespace(name="one@host", fleets=["shop"])
    monkeypatch.setattr(scheduler, "workers", lambda: [worker])

    assert "Worker one@host has its handler" in cli.run("forget shop --dry-run").stderr
