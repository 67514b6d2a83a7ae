import pytest

from tests.cli.support import Terminal


@pytest.fixture
def cli(scheduler, sim):
    return Terminal(scheduler.app)


def test_refresh_calls_each_account_once_and_at_once(cli, sim, recorded):
    shop = recorded([7, -8, 9])

    assert "2 accounts" in cli.output("refresh shop 7 -8 7")
    sim.advance("1s")

    assert sorted(shop.ids_at(0)) == [-8, 7]


@pytest.mark.parametrize(
    ("other", "cause"), [("8", "not in fleet"), ("x", "not an integer"), ("9", "is parked")]
)
def test_one_wrong_id_refreshes_nothing(cli, sim, recorded, other, cause):
    shop = recorded([7, 9])
    shop.fleet.park(9)

    result = cli.run(f"refresh shop 7 {other}")
    sim.advance("1s")

    assert (result.exit_code, shop.calls) == (1, [])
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

    assert [cli.run(f"pause shop {end}").exit_code for end in ends] == [2, 2, 1, 1]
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
