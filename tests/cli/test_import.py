import json
from datetime import UTC, datetime, timedelta

import pytest
from celery.beat import BeatLazyFunc, PersistentScheduler
from celery.schedules import crontab, schedule, solar
from redbeat import RedBeatScheduler, RedBeatSchedulerEntry
from redbeat.schedules import rrule

from tests.cli.support import Terminal, json_of, run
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

MONITORED = """
    import sentry_sdk
    from celery import Celery, signals
    from celery.schedules import crontab
    from sentry_sdk.integrations.celery import CeleryIntegration
    from acctsched import Scheduler

    app = Celery()
    app.conf.beat_schedule = {
        name: {"task": "greet", "schedule": when}
        for name, when in {"cron": crontab(), "slow": 60, "quick": 59, "quiet one": 60}.items()
    }
    Scheduler(app)

    def start_sentry(monitor=True, **_):
        celery = CeleryIntegration(monitor_beat_tasks=monitor, exclude_beat_tasks=["quiet.*"])
        sentry_sdk.init(dsn="", integrations=[celery], auto_enabling_integrations=False)
"""


class OwnScheduler(PersistentScheduler):
    pass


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
    is_incomplete = any(each["result"] == "refused" or each["lost"] for each in entries.values())
    assert result.exit_code == is_incomplete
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
    assert "last run is not known" in str(report["entries"])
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


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"options": {"priority": 1}}, "priority"),
        ({"options": {"priority": None}}, "priority"),
        ({"options": {"expires": 5}}, "expires"),
        ({"options": {"queue": "slow"}}, "queue"),
        ({"options": {"headers": {"celery_beat_task": True, "token": "hunter2"}}}, "headers"),
        ({"args": [True]}, "args"),
        ({"overlap": "skip"}, "overlap"),
        ({"missed": "skip"}, "missed"),
        ({"timeout": None}, "timeout"),
        ({"retries": 2}, "retries"),
        ({"track": False}, "track"),
        ({"first": datetime(2097, 1, 1, tzinfo=UTC)}, "start"),
    ],
)
def test_a_job_that_does_not_mean_all_that_its_entry_does_is_not_present(site, cli, change, named):
    site.app.conf.beat_schedule = {
        "report": {"task": "greet", "schedule": 60, "args": [1], "options": {"priority": 7}}
    }
    sending = {"priority": 7, "headers": {"celery_beat_task": True}}
    same = {"args": [1], "overlap": "allow", "timeout": False, "options": sending}
    site.schedule_every("report", "greet", "1m", **same)
    assert imported(cli)["report"]["result"] == "present"
    changed = same | change | {"options": sending | change.get("options", {})}
    site.schedule_every("report", "greet", "1m", **changed)

    reason = imported(cli)["report"]["reason"]

    assert named in reason
    assert "hunter2" not in reason
    assert imported(cli, "--replace")["report"]["result"] == "imported"
    assert imported(cli)["report"]["result"] == "present"


def test_a_job_off_the_boundaries_of_a_relative_interval_is_not_present(site, cli):
    site.app.conf.beat_schedule = {"hourly": {"task": "greet", "schedule": 3600}}
    imported(cli)
    site.app.conf.beat_schedule["hourly"]["relative"] = True

    assert "start" in imported(cli)["hourly"]["reason"]
    imported(cli, "--replace")
    assert f"{site.describe('hourly').next_due:%M:%S}" == "00:00"
    assert imported(cli)["hourly"]["result"] == "present"


def test_a_job_is_not_present_unless_it_is_paused_just_when_its_entry_is_disabled(site, cli, save):
    save("on", schedule(60))
    save("off", schedule(60), enabled=False)
    imported(cli)
    site.pause("on")
    site.resume("off")

    assert {entry["result"] for entry in imported(cli).values()} == {"refused"}

    entries = imported(cli, "--replace")
    assert (entries["on"]["result"], site.describe("off").state) == ("refused", "paused")
    assert "was not paused" in str(entries["off"]["notes"])


def test_replacing_an_earlier_import_lifts_its_timeout_and_repeats_no_turn(site, cli, save):
    long_ago = site.now - timedelta(days=9)
    save("hourly", schedule(3600), task="greet").reschedule(long_ago)
    site.schedule_every("hourly", "greet", "1h", first=site.now + timedelta(minutes=40))
    before = site.describe("hourly")

    imported(cli, "--replace")

    after = site.describe("hourly")
    assert (before.timeout, after.timeout) == (timedelta(hours=1), None)
    assert after.next_due == before.next_due


def test_one_long_name_does_not_widen_the_other_rows(site, cli):
    names = ["n" * 200, "short", "a little longer"]
    site.app.conf.beat_schedule = {name: {"task": "greet", "schedule": 60} for name in names}

    for command in ("jobs import", "jobs list"):
        lines = cli.output(command).splitlines()
        long, short, longer = (next(x for x in lines if x.startswith(name)) for name in names)
        assert "Every 1m" in long
        assert short.index("Every 1m") == longer.index("Every 1m") < 60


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


@pytest.mark.parametrize("scheduler", ["sqlalchemy_celery_beat:DatabaseScheduler", OwnScheduler])
def test_a_scheduler_whose_entries_cannot_be_seen_is_named(site, cli, scheduler):
    site.app.conf.beat_scheduler = scheduler
    site.app.conf.beat_schedule = {"daily": {"task": "greet", "schedule": crontab(0, 4)}}

    result = cli.run("jobs import")
    assert (result.exit_code, site.jobs()) == (1, [])
    assert "Scheduler, whose entries the import cannot see" in result.stderr

    result = cli.run("jobs import --from beat")
    assert (result.exit_code, site.pending()) == (1, ["daily"])
    assert "Scheduler, whose entries the import cannot see" in result.stderr


def test_importing_only_beat_schedule_under_redbeat_says_what_it_left_out(site, cli, save):
    site.app.conf.beat_scheduler = "redbeat.RedBeatScheduler"
    save("dynamic", schedule(60))

    result = cli.run("jobs import --from beat")

    assert result.exit_code == 1
    assert "--from redbeat" in result.stderr


def test_djangos_tables_cannot_be_imported_from_a_project_without_them(cli):
    assert "INSTALLED_APPS" in cli.run("jobs import --from django").stderr


@pytest.mark.parametrize(
    ("limits", "words", "timeout"),
    [
        ({}, "", None),
        ({"soft_time_limit": 4 * 3600}, "", None),
        ({"time_limit": 90}, "", timedelta(seconds=90)),
        ({}, "--timeout 10m", timedelta(minutes=10)),
        ({"soft_time_limit": 4 * 3600}, "--timeout 10m", None),
        ({"time_limit": 90}, "--timeout 10m", timedelta(seconds=90)),
    ],
)
def test_a_run_may_take_as_long_as_under_beat(site, cli, limits, words, timeout):
    @site.app.task(name="long", shared=False, **limits)
    def long():
        pass

    site.app.conf.beat_schedule = {"long": {"task": "long", "schedule": 60}}

    cli.output(f"jobs import {words}")

    assert site.describe("long").timeout == timeout


@pytest.mark.parametrize(("minutes_late", "calls"), [(20, 1), (40, 0)])
def test_a_late_crontab_runs_only_within_the_starting_deadline(scheduler, sim, minutes_late, calls):
    called = []

    @scheduler.app.task(name="greet", shared=False)
    def greet():
        called.append(True)

    scheduler.app.conf.beat_cron_starting_deadline = 1800
    soon = scheduler.now + timedelta(minutes=5)
    daily = crontab(soon.minute, soon.hour)
    scheduler.app.conf.beat_schedule = {"daily": {"task": "greet", "schedule": daily}}
    Terminal(scheduler.app).output("jobs import")

    sim.skip(timedelta(minutes=5 + minutes_late))
    sim.advance("1m")

    assert len(called) == calls


def test_a_starting_deadline_under_one_step_is_named(site, cli):
    site.app.conf.beat_cron_starting_deadline = 0
    site.app.conf.beat_schedule = {
        "cron": {"task": "greet", "schedule": crontab()},
        "midnights": {"task": "greet", "schedule": timedelta(days=1), "relative": True},
    }

    entries = imported(cli)

    assert "beat_cron_starting_deadline" in entries["cron"]["lost"][0]
    assert entries["midnights"]["lost"] == []


@pytest.mark.parametrize(("deadline", "runs"), [(None, 1), (3 * 3600, 1), (3600, 0)])
def test_a_crontab_turn_that_no_beat_sent_is_run_once(site, cli, save, deadline, runs):
    site.app.conf.beat_cron_starting_deadline = deadline
    turn = (site.now - timedelta(hours=2)).astimezone(site.app.timezone)
    daily = crontab(turn.minute, turn.hour)
    save("missed", daily, task="foreign").reschedule(turn - timedelta(days=3))
    save("sent", daily, task="foreign").reschedule(turn)
    save("off", daily, task="foreign", enabled=False).reschedule(turn - timedelta(days=3))

    cli.output("jobs import")
    cli.output("jobs import")

    counts = {job.name: len(job.history) for job in site.jobs()}
    assert counts == {"missed": runs, "sent": 0, "off": 0}


def test_an_overdue_interval_runs_now_and_then_a_whole_interval_later(site, cli, save):
    before = site.now
    save("hourly", schedule(3600)).reschedule(before - timedelta(minutes=119))

    cli.output("jobs import")

    first, second = site.preview("hourly", 2)
    assert first <= site.now
    assert second >= before + timedelta(hours=1)


@pytest.mark.parametrize(
    ("start", "named"),
    [
        ("start_sentry()", {"cron", "slow"}),
        ("start_sentry(monitor=False)", set()),
        ("signals.beat_init.connect(start_sentry)", {"cron", "slow", "quiet one"}),
    ],
)
def test_entries_whose_sentry_check_ins_stop_are_named(deployment, start, named):
    deployment.write("proj", f"{MONITORED}\n    {start}")

    result = run(deployment, "-A proj jobs import --json")

    entries = json.loads(result.stdout)["entries"]
    assert {entry["name"] for entry in entries if "Sentry" in str(entry.get("lost"))} == named
    assert result.returncode == bool(named)
