"""Quotas, holds and outages, as an operator sees them."""

import dataclasses

import pytest

from acctsched import Quota, RetryAfter
from acctsched.diagnosis.notes import fleet_notes
from tests.support.fleets import failing

API = Quota("api", rate="60/m", in_flight=10)


@pytest.fixture
def store_url():
    """The commands only read and print, so one store will do."""


def limits(quota):
    return quota["rate"], quota["in_flight"], quota["overridden"]


def test_limits_are_listed_overridden_one_by_one_and_reset(cli, recorded):
    assert "No quotas" in cli.output("limit")
    recorded([1], quota=API)

    assert limits(cli.json("limit api --rate 100/m")) == ("100/m", 10, True)
    assert limits(cli.json("limit api --in-flight 5")) == ("100/m", 5, True)
    for command in ("limit", "status"):
        assert "api 0 of 100/m - 0 of 5 - - operator shop" in " ".join(cli.output(command).split())
    cli.output("limit api --reset")
    assert list(map(limits, cli.json("limit"))) == [("60/m", 10, False)]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("api --rate fast", 2, "2500/m"),
        ("api --in-flight 0", 2, "--in-flight"),
        ("api --rate 1/s --reset", 2, "does not go with"),
        ("api --cap 1/s --reset", 2, "does not go with"),
        ("api --cap 5", 2, "A cap is a whole number"),
        (f"api --rate 1/s --key {'k' * 257}", 2, "256 bytes"),
        ("--reset", 2, "Name the quota"),
        ("--key a", 2, "Name the quota"),
        ("--end-hold", 2, "Name the quota"),
        ("apj --end-hold", 1, "Did you mean 'api'?"),
        ("apj --rate 1/s", 1, "Did you mean 'api'?"),
        ("apj", 1, "Did you mean 'api'?"),
    ],
)
def test_a_bad_limit_is_refused_and_changes_nothing(cli, recorded, words, status, cause):
    recorded([1], quota=API)

    result = cli.run(f"limit {words}")

    assert (result.exit_code, limits(cli.json("limit api"))) == (status, ("60/m", 10, False))
    assert cause in result.stderr


def test_a_lagging_fleet_names_its_quota_unless_something_else_holds_it(cli, sim, recorded):
    recorded(range(12), every="2m", quota=API)
    cli.output("limit api --rate 2/m")
    sim.advance("4m")

    cause = "waits for quota api (2/m, 10 in flight, set by an operator)."
    assert cause in cli.output("status")
    assert cause in cli.output("why shop 1")
    assert cli.json("health")["state"] == "healthy"
    cli.output("pause shop")
    assert cli.json("status")["notes"] == ["shop is paused: Paused by an operator."]


def test_a_hold_shows_on_every_fleet_of_the_quota(cli, sim, recorded):
    def throttled(account):
        raise RetryAfter("10m", scope="quota")

    recorded([1], quota=API, act=throttled)
    recorded([5], name="tier", quota=API)
    sim.tick()

    assert "tier is held until 1970-01-01 00:11:00 UTC (in 10m)" in cli.output("why tier 5")
    assert "in 10m" in cli.output("limit")


def test_the_breaker_shows_while_it_is_open_and_recovering(cli, sim, recorded):
    shop = recorded(range(60), every="1m")
    sim.tick()
    shop.act = failing(*range(60))
    sim.tick()
    assert "breaker is open" in cli.output("status")
    sim.advance("3m")
    assert cli.json("health")["state"] == "healthy"

    shop.act = None
    sim.advance("90s")
    assert "breaker is recovering" in cli.output("why shop 1")


def test_stuck_calls_are_reported_as_lost_capacity(scheduler, sim, recorded):
    shop = recorded([1])
    sim.tick()

    stuck = dataclasses.replace(shop.fleet.status(), stuck=2)
    [note] = (each.text for each in fleet_notes(stuck, scheduler.status(), is_outage=False))

    assert "shop has lost capacity to 2 stuck calls" in note


def test_a_cursor_is_short_masked_text_in_why_and_absent_from_errors(cli, sim, recorded):
    cursor = {"token": "hunter2", "page": "\x1b[2J\u202e" + "x" * 5000}

    def interrupted(account):
        account.checkpoint(cursor)
        raise ValueError("cut off")

    recorded([1], act=interrupted)
    sim.tick()

    [line] = [line for line in cli.output("why shop 1").splitlines() if line.startswith("Cursor")]
    assert '{"token": "***", "page": "\\u001b[2J\\u202exxx' in line
    assert len(line) < 110
    assert cli.json("why shop 1")["cursor"] == cursor
    assert "hunter2" not in cli.output("errors --each --json")
