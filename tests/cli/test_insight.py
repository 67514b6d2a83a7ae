"""What is fresh, what is not, and why."""

import json
from types import SimpleNamespace

import pytest

from acctsched import Park, RetryAfter
from acctsched.fleets.status import survey
from tests.cli.support import Terminal
from tests.support.fleets import failing


@pytest.fixture
def store_url():
    """The commands only read and print, so one store will do."""


@pytest.fixture
def cli(scheduler, sim):
    return Terminal(scheduler.app)


def test_status_as_json_leaves_out_a_fleets_inner_fields(cli, recorded):
    recorded([1])

    assert "is_in_outage" not in cli.json("status")["fleets"][0]


def troubled(account):
    if account.id < 8:
        raise ValueError(f"no stock \x1b[2J for {account.id}")
    if account.id == 8:
        raise KeyError("price")
    raise Park("revoked" if account.id < 11 else "closed")


def test_status_leads_with_freshness_and_stale_names_the_accounts(cli, sim, recorded):
    shop = recorded(range(8), every="2m")
    assert cli.output("status").startswith("shop: 8 of 8 accounts not called yet")
    sim.advance("2m")
    assert cli.output("stale") == "No account is stale.\n"

    shop.act = failing(2, 5)
    sim.advance("6m")

    assert cli.output("status").startswith("shop: 75% fresh, 2 stale\n  Data age: p50")
    assert "  Latest sample: 0.05/s refreshed, 0.02/s failed." in cli.output("status")
    assert cli.json("status")["fleets"][0]["freshness"]["fresh"] == 0.75
    assert [each["id"] for each in cli.json("stale shop")] == [5, 2]
    assert "no stock for 5" in cli.output("stale --limit 1")
    assert cli.json("health") == {"state": "healthy", "problems": []}


def test_watch_shows_each_change_until_it_is_interrupted(cli, sim, recorded, monkeypatch):
    shop = recorded([1], every="1m")

    def pass_time(_):
        if shop.calls:
            raise KeyboardInterrupt
        sim.tick()

    monkeypatch.setattr("acctsched.cli.commands.status.time", SimpleNamespace(sleep=pass_time))

    readings = map(json.loads, cli.output("status --watch --json").splitlines())

    assert [each["fleets"][0]["refreshed"] for each in readings] == [0, 1]


def test_running_lists_a_job_only_during_its_run(cli, scheduler, sim):
    seen = []

    @scheduler.job("report", every="1m")
    def report():
        seen.append((cli.json("running")[0]["job"], cli.output("running").split()[3]))

    sim.deploy(scheduler)
    sim.advance("1m")

    assert seen == [("report", "report")]
    assert cli.output("running") == "Nothing is running.\n"


def test_errors_say_where_they_were_raised_and_their_status(cli, sim, recorded):
    def act(account):
        raise ConnectionError("HTTP 502")

    recorded([1], every="1m", act=act)
    sim.tick()

    (cause,) = cli.json("errors")
    assert "test_insight.py in " in cause["where"]
    assert f"  Raised at: {cause['where']}\n  Status: 502\n" in cli.output("errors")


def test_errors_are_grouped_by_cause_with_a_traceback_and_some_ids(cli, sim, recorded):
    recorded(range(12), every="1m", act=troubled)
    sim.tick()

    causes, text = cli.json("errors"), cli.output("errors --limit 1")

    groups = sorted((each["accounts"], each["parked"]) for each in causes)
    assert groups == [(1, False), (1, True), (2, True), (8, False)]
    assert len(set(causes[0]["ids"]) & set(range(8))) == 5
    for part in ("8 accounts failing", "in troubled", "and 3 more", "3 more causes", "\\x1b[2J"):
        assert part in text
    listed = cli.json(f"errors shop --each --cause {causes[0]['cause']}")
    assert sorted(each["id"] for each in listed) == list(range(8))
    assert len(cli.output("errors --each").splitlines()) == 12


def test_retry_and_unpark_touch_only_their_cause(cli, sim, recorded):
    shop = recorded(range(12), every="1m", act=troubled)
    sim.tick()
    stock, revoked, *_ = (each["cause"] for each in cli.json("errors"))
    shop.act = None
    shop.calls.clear()

    assert cli.json(f"retry shop --cause {stock}")["retried"] == 8
    sim.advance("1s")

    assert sorted(call.id for call in shop.calls) == list(range(8))
    assert "Use unpark" in cli.run(f"retry shop --cause {revoked}").stderr
    assert cli.json(f"unpark shop --cause {revoked}")["unparked"] == 2
    assert cli.json("unpark shop --all")["unparked"] == 1


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("retry shop --cause abc", 1),
        ("unpark shop --cause ''", 1),
        ("unpark shop", 2),
        ("unpark shop 1 --all", 2),
        ("errors --cause abc", 2),
        ("plan --every 1m", 2),
        ("plan shop --every 90s", 2),
        ("stale shoq", 1),
    ],
)
def test_an_unclear_request_is_refused(cli, recorded, words, status):
    shop = recorded([1])
    shop.fleet.park(1)

    assert (cli.run(words).exit_code, shop.fleet.status().parked) == (status, 1)


def test_status_shows_one_fleet_if_it_is_named(cli, scheduler, recorded):
    recorded([1], name="free").fleet.pause()
    recorded([1, 2], name="paid")
    scheduler.schedule_every("digest", "mail", "1h")

    output = cli.output("status paid")

    assert ("paid" in output, "free" in output, "1 job" in output) == (True, False, False)
    assert [fleet["name"] for fleet in cli.json("status paid")["fleets"]] == ["paid"]
    assert "Did you mean 'paid'?" in cli.run("status piad").stderr


def test_why_names_what_holds_each_account_back(cli, sim, recorded):
    def throttled(account):
        if account.id == 1:
            raise RetryAfter("1h")

    shop = recorded([1, 2, 3, 9], act=throttled)
    shop.fleet.park(3)
    sim.tick()
    sim.skip("3m")

    def waits():
        return [cli.json(f"why shop {each}")["waits_for"] for each in (1, 2, 3, 9)]

    assert waits() == ["own_retry_after", "worker", "parked", None]
    assert "Not before    1970-01-01 01:01:00" in cli.output("why shop 1")
    shop.fleet.pause()
    assert waits() == ["own_retry_after", "pause", "parked", "pause"]


def test_health_passes_a_pause_and_fails_once_ticks_stop(cli, sim, recorded):
    recorded([1], every="1m").fleet.pause()
    sim.advance("5m")
    sim.skip("2m")
    assert cli.run("health").exit_code == 0

    sim.skip("1s")
    result = cli.run("health")

    assert result.exit_code == 1
    assert "No tick has run for 2m 1s" in result.stdout


def test_errors_says_when_parked_accounts_were_sampled(cli, sim, recorded, monkeypatch):
    monkeypatch.setattr(survey, "MOST_PARKED", 5)
    recorded(range(11, 31), every="1m", act=troubled)
    sim.tick()

    assert "shop: about 20 accounts parked: closed" in cli.output("errors")
    assert "shop: 20 accounts parked: closed" in cli.output("errors --exact")
