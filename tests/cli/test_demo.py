import re
import signal

from acctsched.cli.demo.record import Call
from acctsched.cli.demo.summary import print_summary
from acctsched.cli.demo.tally import Tally
from tests.cli.support import descendants, output_of, wait_until_gone


def test_the_demo_measures_itself_and_leaves_the_users_setup_alone(deployment, redis_server):
    deployment.write("celeryconfig", "raise SystemExit('the demo read celeryconfig')")
    deployment.env["ACCTSCHED_REDIS_URL"] = redis_server.url
    connections = redis_server.client.info()["total_connections_received"]

    report = output_of(deployment, "demo --seconds 2")

    assert "400 of the 400 accounts whose turn came (100.0%)" in report
    assert re.search(r"stock-report, due every 2s: [1-9]\d* run", report)
    assert re.search(r"welcome: 1 run, [\d,]+ ms after its time", report)
    assert redis_server.client.info()["total_connections_received"] == connections


def test_the_demo_falls_back_to_memory_and_ends_cleanly_on_ctrl_c(unconfigured):
    unconfigured.env["PATH"] = str(unconfigured.folder)
    demo = unconfigured.start("acctsched", "demo")
    unconfigured.wait_for_output(demo, " refreshed")
    children = descendants(demo)

    demo.send_signal(signal.SIGINT)

    assert demo.wait(30) == 0
    assert "in-memory" in unconfigured.output(demo)
    assert "Coverage" in unconfigured.output(demo)
    wait_until_gone(children)


def test_the_summary_shows_missed_turns_and_unflagged_failures(capsys):
    tally = Tally(range(4), slots=2, steps=range(100, 103))
    tally.count([Call(0, 100.1, True), Call(2, 100.2, True)])
    tally.count([Call(1, 101.1, False), Call(3, 101.2, False), Call(0, 102.1, True)])

    print_summary(tally, flagged={1: "ValueError: no"})

    summary = capsys.readouterr().out
    assert "3 of the 4 accounts whose turn came (75.0%)" in summary
    assert "0 to 2 refreshes a step" in summary
    assert "median 2.0s" in summary
    assert "1 of the 2 accounts that raised" in summary
