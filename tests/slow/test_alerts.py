"""Runs docs/alerts.yml in promtool, on what a simulation's dashboard really exports."""

import json
import re
import subprocess
from unittest import mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from acctsched import Park, Quota
from acctsched.control.workers import note_worker
from acctsched.dashboard import create_app
from acctsched.storage.schema import root_key
from tests.docs.manual import text_of
from tests.slow.servers import program
from tests.support.deployment import CHECKOUT
from tests.support.fleets import failing

TARGET = {"job": "acctsched", "instance": "localhost:8050"}
# Each scrape stands for this many minutes, which is longer than any rule's `for`.
HELD = 20
CASES = {}


class Watch:
    """Notes scrapes, and what one alert should do after each."""

    def __init__(self, alert, scheduler):
        self._alert, self._client = alert, create_app(scheduler).test_client()
        self._scrapes, self._expected = [], []

    def expect_silence(self, scrape=None):
        self._note(scrape, [])

    def expect(self, summary, scrape=None, *, target=TARGET, severity="warning", **labels):
        notes = {"summary": summary, "runbook": f"docs/howto/operations.md#{self._alert.lower()}"}
        labels |= target | {"severity": severity}
        self._note(scrape, [{"exp_labels": labels, "exp_annotations": notes}])

    def _note(self, scrape, alerts):
        self._scrapes.append(self._scrape() if scrape is None else scrape)
        self._expected.append(alerts)

    def _scrape(self):
        families = text_string_to_metric_families(self._client.get("/metrics").text)
        return {series(s.name, **s.labels): s.value for each in families for s in each.samples}

    def has_fired_and_cleared(self):
        return any(self._expected) and not self._expected[-1]

    def for_promtool(self):
        def values(name):
            found = (each.get(name) for each in self._scrapes)
            return " ".join(str("stale" if v is None else v) for v in found for _ in range(HELD))

        names = {name for each in self._scrapes for name in each}
        checks = [
            {"alertname": self._alert, "eval_time": f"{HELD * at - 1}m", "exp_alerts": alerts}
            for at, alerts in enumerate(self._expected, 1)
        ]
        inputs = [{"series": name, "values": values(name)} for name in names]
        return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}


def series(name, **labels):
    pairs = (f"{label}={json.dumps(value)}" for label, value in (TARGET | labels).items())
    return f"{name}{{{','.join(pairs)}}}"


def case_of(alert):
    def note(test):
        CASES[test.__name__] = alert
        return test

    return note


@pytest.fixture
def watch(request, scheduler, sim, tmp_path):
    """Its `check` hands what the test has noted to promtool."""
    watch = Watch(CASES[request.function.__name__], scheduler)

    def check():
        assert watch.has_fired_and_cleared()
        plan = {"rule_files": [str(CHECKOUT / "docs/alerts.yml")], "tests": [watch.for_promtool()]}
        (file := tmp_path / "alerts_test.yml").write_text(json.dumps(plan))
        command = [program("promtool"), "test", "rules", file]
        ran = subprocess.run(command, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr

    watch.check = check
    return watch


def test_every_alert_has_a_case_and_a_runbook():
    alerts = set(re.findall(r"- alert: (\w+)", text_of("docs/alerts.yml")))
    assert alerts == set(CASES.values())
    assert alerts == set(re.findall(r"### (Acctsched\w+)", text_of("docs/howto/operations.md")))


@case_of("AcctschedDashboardDown")
def test_a_dashboard_that_is_down_or_no_longer_a_target(watch):
    summary = "The dashboard cannot be scraped, so no other alert can fire."
    watch.expect_silence({series("up"): 1})
    watch.expect(summary, {series("up"): 0}, severity="critical")
    another_job = {series("up", job="node"): 1}
    watch.expect(summary, another_job, target={"job": "acctsched"}, severity="critical")
    watch.expect_silence({series("up"): 1})
    watch.check()


@case_of("AcctschedRedisDown")
def test_a_store_that_cannot_be_read(watch, store):
    meta = root_key(store.key_prefix, "meta")
    watch.expect_silence()
    store.client.hset(meta, "format", 99)
    watch.expect("acctsched cannot read its store in Redis.", severity="critical")
    store.client.hset(meta, "format", 1)
    watch.expect_silence()
    watch.check()


@case_of("AcctschedNoTick")
def test_a_beat_that_has_never_run_or_has_stopped(watch, sim):
    summary = "None of beat's ticks has run for two steps, so due work is not being started."
    watch.expect(summary, severity="critical")
    sim.tick()
    sim.skip("2m")
    watch.expect_silence()
    sim.skip("1s")
    watch.expect(summary, severity="critical")
    sim.tick()
    watch.expect_silence()
    watch.check()


@case_of("AcctschedFleetStale")
def test_a_stale_fleet_unless_it_is_new_or_paused(watch, sim, recorded):
    shop = recorded(range(10), every="5m", act=failing(7))
    watch.expect_silence()
    sim.advance("15m")
    watch.expect("Only 90% of shop is fresh.", fleet="shop")
    shop.fleet.pause()
    watch.expect_silence()
    shop.act = None
    shop.fleet.resume()
    sim.advance("15m")
    watch.expect_silence()
    watch.check()


@case_of("AcctschedFleetParked")
def test_many_parked_accounts(watch, sim, recorded):
    def revoke(account):
        if account.id < 21:
            raise Park("revoked")

    shop = recorded(range(100), every="1m", act=revoke)
    sim.advance("2m")
    watch.expect("21 accounts of shop are parked, and so not refreshed.", fleet="shop")
    shop.fleet.remove([0, 1])
    watch.expect_silence()
    watch.check()


@case_of("AcctschedFleetLagging")
@pytest.mark.parametrize(("every", "bound"), [("10m", 5), ("1d", 60)])
def test_a_lag_of_half_a_period_or_an_hour_unless_paused(watch, sim, recorded, every, bound):
    shop = recorded(range(1440), every=every)
    sim.tick()
    sim.skip(f"{bound + 2}m")
    watch.expect_silence()
    sim.skip("1m")
    watch.expect(f"shop is {'6m' if bound == 5 else '1h 1m'} 0s behind its schedule.", fleet="shop")
    shop.fleet.pause()
    watch.expect_silence()
    shop.fleet.resume()
    sim.advance("1h")
    watch.expect_silence()
    watch.check()


@case_of("AcctschedTooFewWorkers")
def test_a_queue_with_no_worker_or_too_few_for_a_fleet_that_is_behind(watch, sim, store, recorded):
    def start_worker(processes):
        store.client.hset(root_key(store.key_prefix, "fleet") + "shop", "call_us", 20_000_000)
        details = {"pool": "prefork", "queues": ["shops"], "fleets": ["shop"], "clock": 0}
        note_worker(store, "w1", details | {"processes": processes, "uptime": 1})

    recorded(range(120), every="10m", queue="shops")
    watch.expect("Queue shops needs 1 worker processes, and has fewer.", queue="shops")
    sim.advance("2m")
    start_worker(2)
    watch.expect_silence()
    sim.skip("1d")
    sim.tick()
    start_worker(2)
    watch.expect("Queue shops needs 8 worker processes, and has fewer.", queue="shops")
    start_worker(8)
    watch.expect_silence()
    watch.check()


@case_of("AcctschedCapNearlyUsed")
def test_a_long_cap_that_is_nearly_used(watch, sim, recorded):
    shop = recorded(range(19), every="1m", quota=Quota("api", cap="20/d"))
    recorded(range(19), name="other", every="1m", quota=Quota("brief", cap="20/m"))
    watch.expect_silence()
    sim.tick()
    watch.expect("Quota api has used 95% of its cap.", quota="api", limit="cap")
    shop.fleet.pause()
    sim.skip("2d")
    watch.expect_silence()
    watch.check()


@case_of("AcctschedBreakerOpen")
def test_an_open_breaker_unless_its_fleet_is_paused(watch, sim, recorded):
    shop = recorded(range(120), every="10m")
    sim.advance("2m")
    shop.act = failing(*range(120))
    sim.advance("8m")
    watch.expect("Most calls of shop fail, so only probes are being made.", fleet="shop")
    shop.fleet.pause()
    watch.expect_silence()
    shop.act = None
    shop.fleet.resume()
    sim.advance("30m")
    watch.expect_silence()
    watch.check()


@case_of("AcctschedJobsFailing")
def test_a_failing_job(watch, scheduler, sim):
    divisors = [0]

    @scheduler.job("report", every="1m")
    def report():
        return 1 / divisors[-1]

    sim.advance("2m")
    watch.expect("Failing jobs: 1.")
    divisors.append(1)
    sim.advance("10m")
    watch.expect_silence()
    watch.check()


@case_of("AcctschedJobsWaiting")
def test_jobs_on_a_queue_that_no_worker_consumes(watch, scheduler, sim):
    @scheduler.job("report", every="1d", options={"queue": "reports"})
    def report():
        pass

    sim.tick()
    with mock.patch.object(sim._host, "send_runs", return_value={}):
        scheduler.run_now("report")
        sim.advance("2m")
        watch.expect_silence()
        sim.advance("8m")
        summary = "Jobs have waited 10m 0s on queue reports, and none is running."
        watch.expect(summary, queue="reports")
    sim.advance("1h")
    watch.expect_silence()
    watch.check()


@case_of("AcctschedEventsDropped")
def test_events_that_were_dropped_before_the_first_scrape(watch, scheduler, sim, recorded):
    scheduler.on("account_failing", max_backlog=2)(print)
    scheduler.pause(name := scheduler.listeners()[0].name)
    recorded([1, 2, 3], act=failing(1, 2, 3))
    sim.advance("5m")
    watch.expect(f"Listener {name} has dropped events in the last hour.", listener=name)
    sim.skip("1h")
    watch.expect_silence()
    watch.check()
