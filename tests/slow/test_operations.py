"""health, plan and doctor, on real processes."""

import signal
import statistics
import time
from itertools import pairwise

import pytest

from tests.cli.support import Terminal
from tests.support.shops import scheduler_of, write_shop
from tests.support.waiting import wait_for


@pytest.fixture
def cli(deployment):
    return Terminal(scheduler_of(deployment).app)


def wait_until_healthy(cli):
    wait_for(lambda: cli.run("health").stdout.startswith("Healthy"), "health to pass")


def complaint_within_three_ticks(cli):
    began = time.monotonic()
    failed = wait_for(lambda: (result := cli.run("health")).exit_code and result, "health to fail")
    assert time.monotonic() - began <= 3
    return failed.stdout


def findings_of(cli):
    lines = cli.run("doctor").stdout.splitlines()[1:]
    return {check: level for check, level, *_ in map(str.split, lines)}


def test_health_fails_while_beat_is_frozen(deployment, cli):
    write_shop(deployment, 'every="1s"', ids=[1])
    beat = deployment.beat()
    deployment.worker(processes=1)
    wait_until_healthy(cli)

    beat.send_signal(signal.SIGSTOP)

    assert "Beat is not running" in complaint_within_three_ticks(cli)
    beat.send_signal(signal.SIGCONT)
    wait_until_healthy(cli)


def test_health_fails_when_a_worker_answers_ping_but_consumes_nothing(deployment, cli):
    write_shop(deployment, 'every="1s", queue="shops"', ids=[1])
    deployment.beat()
    deployment.worker("-Q", "celery,shops", processes=1)
    control = scheduler_of(deployment).app.control
    wait_for(deployment.notes, "a refresh")
    wait_until_healthy(cli)

    assert control.cancel_consumer("shops", reply=True, limit=1, timeout=10)

    assert "shop has had work due" in (complaint := complaint_within_three_ticks(cli))
    assert "ueue shops" in complaint
    assert control.cancel_consumer("celery", reply=True, limit=1, timeout=10)
    wait_for(lambda: "No tick has run" in cli.run("health").stdout, "ticks to be missed")
    assert control.ping(limit=1, timeout=10)


def test_health_fails_without_redis(cli, redis_server):
    redis_server.stop()

    result = cli.run("health --json")

    assert result.exit_code == 1
    assert '"unhealthy"' in result.stdout
    assert "Cannot reach Redis" in result.stdout


def test_watch_outlasts_an_outage_of_redis(deployment, redis_server):
    redis_server.stop()
    watch = deployment.start("acctsched", "status", "--watch")
    deployment.wait_for_output(watch, "Trying again")

    redis_server.start()

    deployment.wait_for_output(watch, "Last tick")


def test_an_evicting_redis_is_flagged_at_start_and_by_doctor(deployment, cli, redis_server):
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru")
    write_shop(deployment, 'every="1h"', ids=[1])
    worker = deployment.worker(processes=1)
    wait_for(scheduler_of(deployment).workers, "the worker to report")

    assert "allkeys-lru" in deployment.output(worker)
    assert cli.run("doctor").exit_code == 1
    fine = dict.fromkeys(["owner", "settings", "queues", "clocks", "slots", "code"], "ok")
    assert findings_of(cli) == {"eviction": "problem", "persistence": "warning", **fine}

    redis_server.client.execute_command("ACL", "SETUSER", "default", "-info", "-config")

    assert cli.run("doctor").exit_code == 0
    assert findings_of(cli) == {"eviction": "unknown", "persistence": "unknown", **fine}


def test_doctor_finds_uneven_slots_and_work_that_nobody_runs(deployment, cli):
    write_shop(deployment, 'every="10s", queue="shops"', ids=range(0, 10_000, 10))

    findings = findings_of(cli)

    assert [findings[check] for check in ("queues", "code")] == ["problem", "problem"]
    assert findings["slots"] == "warning"
    assert "-Q shops" in cli.run("doctor").stdout


def test_plan_predicts_the_period_of_an_overloaded_fleet(deployment, cli):
    write_shop(deployment, 'every="2s"', "note(id=account.id); time.sleep(0.1)", ids=range(80))
    deployment.beat()
    deployment.worker(processes=2)
    wait_for(lambda: len(deployment.notes()) >= 80, "a first round")
    [plan] = cli.json("plan")
    assert "does not fit" in cli.output("plan shop")
    assert "10s fits" in cli.output("plan shop --every 10s")
    wait_for(lambda: "part of slot" in cli.output("running"), "a batch to be listed")
    wait_for(lambda: cli.json("running shop"), "a batch to be listed in JSON")

    wait_for(lambda: len(deployment.notes()) >= 240, "three rounds")

    turns = ([note["at"] for note in deployment.notes(id=each)] for each in range(80))
    period = statistics.mean(later - at for times in turns for at, later in pairwise(times))
    print(f"predicted {plan['achievable']:.2f} s, measured {period:.2f} s")
    assert plan["achievable"] == pytest.approx(period, rel=0.2)
    assert plan["limited_by"] == "processes"
