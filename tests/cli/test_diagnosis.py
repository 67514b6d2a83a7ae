"""Judgements on setups that would be slow or impossible to build for real."""

import functools
import json
from dataclasses import replace
from datetime import timedelta

import pytest

from acctsched import Cron, Quota
from acctsched.control.workers import WorkerStatus
from acctsched.diagnosis.doctor import check_clocks, check_code
from acctsched.diagnosis.health import judge_health
from acctsched.diagnosis.plan import burst_note, plan_supposing, plans_for, verdict_on
from acctsched.errors import ScriptFailed
from tests.cli.support import Terminal
from tests.support.fleets import EPOCH, new_scheduler

SECOND = timedelta(seconds=1)
WORKER = WorkerStatus(
    "w1", EPOCH, 2, "prefork", ["celery"], ["shop", "tier"], timedelta(), timedelta()
)


@pytest.fixture
def store_url():
    """Nothing here depends on the store."""


@pytest.fixture
def recorded(recorded):
    return functools.partial(recorded, queue="celery")


def plan_of_shop(scheduler, worker=WORKER, **measured):
    report = scheduler.status()
    measured = {"accounts": 9000, "turns_per_second": 10, "call_time": SECOND} | measured
    fleets = [replace(fleet, **measured) for fleet in report.fleets]
    return plans_for(replace(report, fleets=fleets), [worker])["shop"]


def supposed_plan(scheduler, slots=0, accounts=0):
    report = scheduler.status()
    fleet = replace(report.fleets[0], call_time=SECOND)
    return plan_supposing(report, [WORKER], fleet, slots, accounts)


def test_demand_follows_each_accounts_schedule(scheduler, recorded):
    recorded([1, (2, "1m")], every="10m")

    assert supposed_plan(scheduler).calls_per_second == pytest.approx(11 / 600)
    assert supposed_plan(scheduler, slots=5).calls_per_second == pytest.approx(12 / 600)
    assert "its schedules fit, at 92% load" in verdict_on(supposed_plan(scheduler, accounts=200))
    assert "do not fit, at 183% load" in verdict_on(supposed_plan(scheduler, accounts=400))


@pytest.mark.parametrize(("spread", "lags"), [(None, True), ("74m", True), ("75m", False)])
def test_a_cron_fleet_is_told_the_spread_that_its_turn_needs(scheduler, recorded, spread, lags):
    recorded([1], every=None, cron="0 6 1 * *", spread=spread)

    plan = supposed_plan(scheduler, accounts=9000)

    assert plan.fits
    assert ('Declare spread="1h15m"' in burst_note(plan)) == lags
    assert supposed_plan(scheduler, slots=15, accounts=9000).burst is None


def test_a_cron_fleet_is_planned_for_its_busy_hours(scheduler, recorded):
    recorded([1], every=None, cron="*/15 9-17 * * MON-FRI", spread="15m")

    plan = supposed_plan(scheduler, accounts=3600)

    assert plan.calls_per_second == pytest.approx(4)
    assert "a turn every 15m does not fit; about 30m is achievable" in verdict_on(plan)


@pytest.mark.parametrize(
    ("options", "seconds", "limit"),
    [
        ({}, 4500, "processes"),
        ({"concurrency": 10}, 450, "processes"),
        ({"bulk": 10}, 450, "processes"),
        ({"concurrency": 10, "quota": Quota("api", rate="60/m")}, 9045, "rate"),
        ({"concurrency": 10, "quota": Quota("api", in_flight=3)}, 3000, "in_flight"),
    ],
)
def test_the_tightest_limit_sets_the_period(scheduler, recorded, options, seconds, limit):
    recorded([1], **options)

    plan = plan_of_shop(scheduler)

    assert plan.achievable / SECOND == pytest.approx(seconds)
    assert (plan.limited_by, plan.fits) == (limit, seconds <= 900)


@pytest.mark.parametrize(
    ("every", "own"), [("2m", "10m"), ("10m", "2m"), ("5m", Cron("*/10 * * * *"))]
)
def test_a_bulk_fleet_is_planned_by_the_slots_of_each_schedule(scheduler, sim, every, own):
    calls = []
    fleet = scheduler.fleet("shop", every=every, bulk=50, queue="celery")(calls.append)
    fleet.add([*range(120), *((each, own) for each in range(120, 360))])
    sim.advance("10m")

    assert supposed_plan(scheduler).calls_per_second == pytest.approx(len(calls) / 600)


def test_fleets_on_the_same_workers_share_them(scheduler, recorded):
    recorded([1])
    recorded([1], name="tier")
    recorded([1], name="zone", queue="elsewhere")

    assert plan_of_shop(scheduler).achievable == 9000 * SECOND


def test_threads_of_a_pool_do_not_multiply_concurrency(scheduler, recorded):
    recorded([1], concurrency=10)

    assert plan_of_shop(scheduler, replace(WORKER, pool="thread")).achievable == 900 * SECOND


def test_no_period_is_promised_without_a_measurement_or_a_worker(scheduler, recorded):
    recorded([1])

    assert plan_of_shop(scheduler, call_time=None).fits is None
    assert plan_of_shop(scheduler, replace(WORKER, queues=[])).achievable is None
    assert "no call has been measured" in Terminal(scheduler.app).output("plan")


def test_a_system_is_starting_only_until_its_work_is_late(scheduler, sim, recorded):
    recorded([1], every="1m")
    assert judge_health(scheduler.status(), [WORKER], "celery", {}).state == "starting"
    assert judge_health(scheduler.status(), [], "celery", {}).state == "unhealthy"
    waited = replace(WORKER, uptime=timedelta(minutes=3))
    assert judge_health(scheduler.status(), [waited], "celery", {}).state == "unhealthy"

    sim.skip("4m")

    [problem] = judge_health(scheduler.status(), [WORKER], "celery", {}).problems
    assert "No tick has run yet. Check that beat" in problem


@pytest.mark.parametrize("jobs", [1, 10])
def test_jobs_that_wait_on_a_queue_with_no_consumer_are_unhealthy(scheduler, sim, jobs):
    @scheduler.app.task(shared=False)
    def report():
        pass

    def problems(worker):
        waits = scheduler.waiting_queues()
        return judge_health(scheduler.status(), [worker], "celery", waits).problems

    sim.deploy(scheduler)
    sim._host.send_runs = lambda messages: {}
    for number in range(jobs):
        scheduler.schedule(f"report{number}", report, at_step=1, options={"queue": "inline"})
    sim.advance("3m")
    assert problems(WORKER) == []
    sim.tick()

    [problem] = problems(WORKER)
    assert "Jobs have waited 3m on queue inline, which no worker consumes" in problem
    [problem] = problems(replace(WORKER, queues=["inline"]))
    assert "none is running. Look at w1" in problem


@pytest.mark.parametrize("waits_for", ["quota", "breaker", "copy"])
def test_a_fleet_that_no_worker_can_take_is_unhealthy_whatever_else_holds_it(
    scheduler, sim, recorded, waits_for
):
    recorded([1], every="1m")
    sim.tick()
    report = scheduler.status()
    fleet = replace(report.fleets[0], waits_for=waits_for, lag=600 * SECOND, last_progress=None)

    health = judge_health(replace(report, fleets=[fleet]), [replace(WORKER, fleets=[])], "q", {})

    assert "Start a worker that imports its handler" in health.problems[0]


@pytest.mark.parametrize("ends_by_itself", [False, True])
def test_a_fleet_is_not_stalled_just_after_its_pause(scheduler, sim, recorded, ends_by_itself):
    fleet = recorded([1], every="1m").fleet
    fleet.pause(until=sim.now + 610 * SECOND if ends_by_itself else None)
    sim.advance("10m20s")
    if not ends_by_itself:
        fleet.resume()

    assert judge_health(scheduler.status(), [WORKER], "celery", {}).problems == []


def test_jobs_that_can_never_run_fail_health_until_they_are_cancelled(scheduler, sim, store):
    @scheduler.job("dropped", every="1h")
    def dropped(): ...

    sim.deploy(scheduler)
    sim.deploy(scheduler := new_scheduler())
    for name in ("taskless", "corrupt"):
        scheduler.schedule_every(name, "no such task", every="1m")
    table = f"{store.root}jobs:table"
    store.client.hset(table, "corrupt", store.client.hget(table, "corrupt").replace("{", "["))
    sim.advance("5m")

    health = Terminal(scheduler.app).run("health")

    assert health.exit_code == 1
    for cause in ("taskless has been unable", "corrupt has been unable", "declares job dropped"):
        assert cause in health.stdout
    for name in ("taskless", "corrupt", "dropped"):
        scheduler.cancel(name)
    assert Terminal(scheduler.app).run("health").exit_code == 0


def test_health_passes_again_once_a_worker_has_a_jobs_task(scheduler, sim):
    scheduler.schedule_every("daily", "late", every="1d", first_step=1)
    sim.advance("5m")
    assert Terminal(scheduler.app).run("health").exit_code == 1

    @scheduler.app.task(name="late", shared=False)
    def late(): ...

    sim.tick()
    assert Terminal(scheduler.app).run("health").exit_code == 0


def test_ticks_that_fail_before_they_start_jobs_fail_health(scheduler, sim, store):
    store.client.set(f"{store.root}jobs:due", "of the wrong type")
    for _ in range(5):
        with pytest.raises(ScriptFailed, match=r"script jobs/collect_due\.lua failed.*WRONGTYPE"):
            sim.tick()
    store.client.delete(f"{store.root}jobs:due")

    assert "ticks have failed" in Terminal(scheduler.app).run("health").stdout
    sim.tick()
    assert Terminal(scheduler.app).run("health").exit_code == 0


@pytest.mark.parametrize(
    ("url", "settings", "levels"),
    [
        ("rediss://host", {}, ["problem"]),
        ("rediss://host?ssl_cert_reqs=required", {}, []),
        ("rediss://host", {"broker_use_ssl": {"ssl_ca_certs": "ca.pem"}}, []),
        ("redis://host", {"task_always_eager": True}, ["warning"]),
    ],
)
def test_unsafe_celery_settings_are_found(url, settings, levels):
    faults = new_scheduler(broker_url=url, **settings).setting_faults()

    assert [fault.level for fault in faults] == levels


def test_the_queues_to_consume_follow_the_apps_routes():
    scheduler = new_scheduler(task_routes={"*": {"queue": "main"}})
    scheduler.fleet("shop", every="1m")(print)

    assert (scheduler.queues(), scheduler.tick_queue) == (["main"], "main")


def test_a_run_in_progress_on_one_queue_hides_no_wait_on_another(scheduler, sim, store):
    @scheduler.app.task(shared=False)
    def report(): ...

    sent = []
    sim._host.send_runs = lambda messages: sent.extend(messages) or {}
    for queue in ("hung", "busy") * 5:
        scheduler.schedule(
            f"{queue}{len(scheduler.pending())}", report, at_step=1, options={"queue": queue}
        )
    sim.advance("4m")
    ref = next(each.ref for each in sent if each.policy.options["queue"] == "busy")
    store.run("jobs/claim_runs", **ref._asdict(), holder="h", spacing=0, retries=0)
    assert scheduler.status().jobs.running == 1

    assert list(scheduler.waiting_queues(idle=True)) == ["hung"]


def test_doctor_reports_a_broker_whose_certificate_goes_unchecked(scheduler, sim):
    scheduler.app.conf.broker_url = "rediss://host"

    findings = json.loads(Terminal(scheduler.app).run("doctor --json").stdout)

    finding = next(each for each in findings if each["check"] == "settings")
    assert finding["level"] == "problem"
    assert "?ssl_cert_reqs=required" in finding["message"]


def test_doctor_still_reports_when_a_fleet_is_at_odds_with_its_code(sim, recorded):
    recorded([1])
    redeployed = new_scheduler()
    redeployed.fleet("shop", every="15m", ids=str)(lambda account: None)
    sim.deploy(redeployed)

    assert "No worker has the handler of shop" in Terminal(redeployed.app).run("doctor").stdout


def test_a_skewed_clock_is_named_with_its_direction():
    [finding] = check_clocks([WORKER, replace(WORKER, name="w2", clock_offset=-90 * SECOND)])

    assert "w2 is 1m 30s behind" in finding.message


def test_a_job_that_left_the_code_is_a_problem(scheduler, sim):
    @scheduler.job("report", every="1h")
    def report():
        pass

    sim.deploy(scheduler)
    sim.deploy(without_it := new_scheduler())
    sim.advance("5m")

    assert "No worker declares job report" in Terminal(without_it.app).run("doctor").stdout


def test_a_handler_on_the_wrong_queue_is_a_problem(scheduler, recorded):
    recorded([1])
    workers = [replace(WORKER, fleets=[]), replace(WORKER, queues=["other"])]

    [finding] = check_code(scheduler.status().fleets, workers, [])

    assert "No worker on queue celery has the handler of shop" in finding.message
