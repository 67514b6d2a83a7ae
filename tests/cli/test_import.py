import json
from datetime import UTC, datetime, timedelta

import pytest
from celery.beat import BeatLazyFunc
from celery.schedules import crontab, schedule, solar
from redbeat import RedBeatScheduler, RedBeatSchedulerEntry
from redbeat.schedules import rrule

from tests.cli.support import Terminal, json_of
from tests.support.servers import free_port
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

SITE = """
    from celery import Celery
    from acctsched import Scheduler
    from ledger import note

    app = Celery()
    app.conf.beat_schedule = {
        "often": {"task": "greet", "schedule": 1, "args": ["Ada"], "options": {"queue": "mail"}}
    }
    Scheduler(app)

    @app.task(name="greet", bind=True)
    def greet(task, who):
        note(who=who, queue=task.request.delivery_info["routing_key"])
"""


class Weekdays(crontab):
    pass


@pytest.fixture
def site(deployment):
    scheduler = scheduler_of(deployment)
    scheduler.app.conf.timezone = "Europe/Paris"

    @scheduler.app.task(name="greet", shared=False)
    def greet(*args, **kwargs):
        pass

    return scheduler


@pytest.fixture
def cli(site):
    return Terminal(site.app)


@pytest.fixture
def save(site, deployment):
    """Writes an entry with the real RedBeat."""
    site.app.conf.update(redbeat_redis_url=deployment.redis_url, redbeat_key_prefix="old:")

    def save(name, when, task="greet", **fields):
        return RedBeatSchedulerEntry(name, task, when, app=site.app, **fields).save()

    return save


def imported(cli, words=""):
    result = cli.run(f"jobs import --json {words}")
    entries = {entry["name"]: entry for entry in json.loads(result.stdout)["entries"]}
    assert result.exit_code == any(entry["result"] == "refused" for entry in entries.values())
    return entries


def contents(server, pattern="*"):
    return {key: server.client.dump(key) for key in server.client.keys(pattern)}


def test_an_imported_entry_runs_with_its_arguments_on_its_queue(deployment):
    deployment.write("proj", SITE)
    deployment.write("after", "from proj import app\ndel app.conf.beat_schedule['often']")

    report = json_of(deployment, "-A proj jobs import")
    deployment.beat("after")
    deployment.worker("-Q", "celery,mail", app="proj", module=None)

    results = {entry["name"]: entry["result"] for entry in report["entries"]}
    assert results == {"often": "imported", "acctsched.tick": "ignored"}
    assert "nothing runs twice" in report["advice"]
    wait_for(lambda: deployment.notes(who="Ada", queue="mail"), "a run")


def test_what_cannot_be_kept_is_named_and_the_rest_is_imported(site, cli):
    refused = {
        "solar": {"schedule": solar.__new__(solar)},
        "Weekdays": {"schedule": Weekdays()},
        "nowfun": {"schedule": crontab(nowfun=datetime.now)},
        "BeatLazyFunc": {"schedule": 60, "args": [BeatLazyFunc(print)]},
        "countdown": {"schedule": 60, "options": {"countdown": 5}},
        "1s or more": {"schedule": 0.5},
        "whole hours": {"schedule": timedelta(minutes=90), "relative": True},
        "daylight": {"schedule": timedelta(days=2), "relative": True},
        "needs a task and a schedule": {},
    }
    site.app.conf.beat_schedule = {
        cause: {"task": "greet", **fields} for cause, fields in refused.items()
    }
    site.app.on_after_finalize.connect(
        lambda sender, **_: sender.add_periodic_task(60, sender.signature("greet"), name="fine"),
        weak=False,
    )

    entries = imported(cli)

    assert [cause for cause in refused if cause not in entries[cause]["reason"]] == []
    assert site.pending() == ["fine"]


def test_redbeat_entries_keep_their_meaning_and_redbeat_is_untouched(site, cli, save, redis_server):
    last_run = site.app.now().replace(microsecond=0) - timedelta(minutes=20)
    save("hourly", schedule(3600), args=[1], kwargs={"a": "é"}).reschedule(last_run)
    save("friday 13th", crontab(0, 9, day_of_week="fri", day_of_month=13))
    save("off", schedule(60), enabled=False).reschedule(last_run)
    save("foreign", schedule(60), task="billing.charge")
    save("rule", rrule("WEEKLY"))
    save("dated", schedule(60), args=[datetime.now(UTC)])
    redis_server.client.hset(save("cut", schedule(60)).key, "definition", '{"task":')
    before = contents(redis_server, "old:*")

    entries = imported(cli)

    hourly = site.describe("hourly")
    assert hourly.next_due == last_run + timedelta(hours=1)
    assert (hourly.args, hourly.kwargs) == ([1], {"a": "é"})
    fridays = [run.astimezone(site.app.timezone) for run in site.preview("friday 13th")]
    assert {f"{run:%a %d %H:%M}" for run in fridays} == {"Fri 13 09:00"}
    assert (site.describe("off").state, site.describe("off").schedule) == ("paused", "Every 1m")
    assert "track=False" in entries["foreign"]["notes"][0]
    assert "rrule" in entries["rule"]["reason"]
    assert "must be JSON" in entries["dated"]["reason"]
    assert "cannot be read" in entries["cut"]["reason"]
    assert sorted(site.pending()) == ["foreign", "friday 13th", "hourly", "off"]
    assert contents(redis_server, "old:*") == before


def test_the_entries_that_redbeat_copies_from_the_settings_are_found(site, cli, save):
    site.app.conf.beat_schedule = {"daily": {"task": "greet", "schedule": crontab(0, 4)}}
    site.app.finalize()
    RedBeatScheduler(site.app)

    results = {name: entry["result"] for name, entry in imported(cli).items()}

    assert (results["daily"], results["acctsched.tick"]) == ("imported", "ignored")
    assert site.pending() == ["daily"]


def test_a_dry_run_stores_nothing(site, cli, save):
    save("on", schedule(60))
    save("off", schedule(60), enabled=False)

    assert "Would import 2 from RedBeat" in cli.output("jobs import --dry-run")
    assert site.jobs() == []


def test_a_second_import_changes_nothing_though_redbeat_ran_meanwhile(
    site, cli, save, redis_server
):
    entry = save("hourly", schedule(3600), args=[(1, 2)])
    save("off", crontab(), enabled=False)
    imported(cli)
    site.resume("off")
    entry.reschedule(site.app.now() + timedelta(minutes=5))
    before = contents(redis_server)

    assert {entry["result"] for entry in imported(cli).values()} == {"present"}
    assert contents(redis_server) == before


def test_another_job_of_the_same_name_is_only_replaced_on_request(site, cli, save):
    save("report", schedule(60))
    site.schedule_every("report", "greet", every="1d")

    assert "--replace" in imported(cli)["report"]["reason"]
    assert site.describe("report").schedule == "Every 1d"
    imported(cli, "--replace")
    assert site.describe("report").schedule == "Every 1m"


def test_options_name_a_redbeat_that_the_app_knows_nothing_of(deployment, save):
    save("daily", crontab(0, 4))
    stranger = Terminal(scheduler_of(deployment).app)
    source = f"--redbeat-url {deployment.redis_url}"

    assert "no entries under the prefix" in stranger.run(f"jobs import {source}").stderr
    entries = imported(stranger, f"{source} --redbeat-prefix old: --tz Asia/Tokyo")
    assert entries["daily"]["schedule"] == "At 04:00 every day (Asia/Tokyo)"


@pytest.mark.parametrize("scheme", ["redis", "redis-sentinel"])
def test_a_redbeat_that_cannot_be_read_is_one_line_without_its_password(cli, scheme):
    result = cli.run(f"jobs import --redbeat-url {scheme}://:hunter2@127.0.0.1:{free_port()}/0")

    [line] = result.stderr.splitlines()
    assert "RedBeat's" in line
    assert "hunter2" not in line
