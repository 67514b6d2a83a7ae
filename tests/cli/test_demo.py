import re
import signal
from types import SimpleNamespace

import pytest

from acctsched.cli.demo import outage
from acctsched.cli.demo.calls import Call, CallStats, print_summary
from tests.cli.support import descendants, output_of, wait_until_gone


def test_the_demo_measures_itself_and_leaves_the_users_setup_alone(deployment, redis_server):
    deployment.write("celeryconfig", "raise SystemExit('the demo read celeryconfig')")
    deployment.env["ACCTSCHED_REDIS_URL"] = redis_server.url
    connections = redis_server.client.info()["total_connections_received"]

    report = output_of(deployment, "demo --seconds 2")

    assert "400 of the 400 accounts whose turn came (100.0%)" in report
    assert "of 500 allowed" in report
    assert "outage" not in report
    assert re.search(r"stock-report, due every 2s: [1-9]\d* run", report)
    assert re.search(r"welcome: 1 run, [\d,]+ ms after its time", report)
    assert redis_server.client.info()["total_connections_received"] == connections


def test_the_demo_falls_back_to_memory_and_ends_cleanly_on_ctrl_c(unconfigured):
    unconfigured.env["PATH"] = str(unconfigured.folder)
    demo = unconfigured.start("acctsched", "demo")
    unconfigured.wait_for_output(demo, " refreshed")
    children = descendants(demo)

    demo.send_signal(signal.SIGINT)

    assert demo.wait(90) == 0
    assert "in-memory" in unconfigured.output(demo)
    assert "Coverage" in unconfigured.output(demo)
    wait_until_gone(children)


def test_the_summary_shows_missed_turns_and_unflagged_failures(capsys):
    tally = CallStats(range(4), slots=2, steps=range(100, 103))
    tally.count([Call(0, 100.1, True), Call(2, 100.2, True)])
    tally.count([Call(1, 101.1, False), Call(3, 101.2, False), Call(0, 102.1, True)])

    print_summary(tally, flagged={1: "ValueError: no"}, rate=5)

    summary = capsys.readouterr().out
    assert "3 of the 4 accounts whose turn came (75.0%)" in summary
    assert "0 to 2 refreshes a step" in summary
    assert "median 2.0s" in summary
    assert "at most 2 calls in any second, of 5 allowed" in summary
    assert "1 of the 2 accounts that raised" in summary


def test_the_provider_is_down_only_in_the_planned_steps_of_a_long_demo(monkeypatch, tmp_path):
    monkeypatch.setenv(outage.OUTAGE_VARIABLE, str(tmp_path / "outage"))

    def call_at(now):
        monkeypatch.setattr(outage, "time", SimpleNamespace(time=lambda: now))
        outage.check_provider()

    assert outage.plan_outage(range(100, 103)) is None
    call_at(118)
    down = outage.plan_outage(range(100, 135)).steps
    call_at(down.start - 0.1)
    call_at(down.stop)
    with pytest.raises(outage.ProviderDown):
        call_at(down.start)


def test_an_outage_is_over_only_once_those_turned_away_are_refreshed():
    tally = CallStats(range(4), slots=2, steps=range(100, 110), outage_from=102)
    passing = outage.Outage(range(102, 104))

    def see(now, breaker, *calls):
        tally.count(calls)
        passing.observe(SimpleNamespace(breaker=breaker, overdue_slots=0), tally, now)
        return passing.phase(now)[0]

    assert "down, breaker open" in see(102.5, "open", Call(0, 102.1, False, True))
    see(103.5, "open", Call(1, 103.1, False, True))
    assert "back, breaker recovering" in see(104.5, "recovering", Call(1, 104.1, True))
    assert "catching up" in see(105.5, "closed", Call(2, 105.1, True), Call(3, 105.2, True))
    assert passing.facts(tally)["Catch-up"] == "not finished"
    assert "caught up" in see(106.5, "closed", Call(0, 106.1, True))

    facts = passing.facts(tally)
    assert "4 accounts came due; 2 calls reached it" in facts["Outage"]
    assert "open after 0.5s, then 1 call to 1 account" in facts["Breaker"]
    assert facts["Return"] == "1, 2 refreshes a step"
    assert "2.5s after" in facts["Catch-up"]
    assert tally.raised == set()
