"""Imports of tables that the real django-celery-beat wrote."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.django_beat import DjangoSite, migrated_database, results_of
from tests.support.servers import free_port

HOUR = timedelta(hours=1)
LATER = datetime(2097, 3, 5, 12, tzinfo=UTC)
IN_CODE = """
    CELERY_BEAT_SCHEDULE = {"on": {"task": "greet", "schedule": 3600}}
    CELERY_BEAT_SCHEDULE["off"] = {"task": "greet", "schedule": 3600}
"""


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return migrated_database(tmp_path_factory.mktemp("django"))


@pytest.fixture
def site(deployment, database):
    return DjangoSite(deployment, database)


def stored_names(site):
    return {job.name for job in site.scheduler.jobs()}


def test_rows_keep_their_times_zones_and_arguments(site):
    start = site.scheduler.now.replace(microsecond=0)
    site.shell(f"""
        start, later = map(datetime.fromisoformat, ["{start}", "{LATER}"])
        add("ran", every(2, "hours"), last_run_at=start - hour, args="[1]", kwargs='{{"a": "é"}}')
        add("never ran", every(1, "days"))
        rows.filter(name="never ran").update(date_changed=start - hour)
        add("starts", every(1, "days"), start_time=later)
        add("starts again", every(1, "days"), start_time=later, last_run_at=start)
        add("ends", every(1, "days"), start_time=later, expires=later + 30 * hour)
        add("cron starts", cron("0", "9", timezone="UTC"), start_time=later)
        add("tokyo", cron("0", "9", day_of_week="fri", day_of_month="13", timezone="Asia/Tokyo"))
        add("clocked", once(later), queue="mail")
        add("clocked late", once(later), start_time=later + hour)
        add("interval once", every(3, "hours"), one_off=True, last_run_at=start)
        add("cron once", cron("30", "12", timezone="UTC"), one_off=True, start_time=later)
    """)

    site.imported()

    turns = {name: site.scheduler.preview(name, 3) for name in stored_names(site)}
    fridays = [turn.astimezone(ZoneInfo("Asia/Tokyo")) for turn in turns.pop("tokyo")]
    assert {f"{turn:%a %d %H:%M}" for turn in fridays} == {"Fri 13 09:00"}
    assert turns == {
        "ran": [start + hours * HOUR for hours in (1, 3, 5)],
        "never ran": [start + hours * HOUR for hours in (23, 47, 71)],
        "starts": [LATER + hours * HOUR for hours in (0, 24, 48)],
        "starts again": [LATER + hours * HOUR for hours in (0, 24, 48)],
        "ends": [LATER, LATER + 24 * HOUR],
        "cron starts": [LATER + hours * HOUR for hours in (21, 45, 69)],
        "clocked": [LATER],
        "clocked late": [LATER + HOUR],
        "interval once": [start + 3 * HOUR],
        "cron once": [LATER + HOUR / 2],
    }
    ran = site.scheduler.describe("ran")
    assert (ran.args, ran.kwargs) == ([1], {"a": "é"})
    assert site.scheduler.describe("clocked").queue == "mail"
    assert site.enabled_rows() == set()


def test_a_row_that_is_disabled_or_over_does_not_go_live(site):
    site.configure(IN_CODE)
    site.shell("""
        copy_beat_schedule()
        rows.filter(name="off").update(enabled=False)
        add("waits", once(now + hour), enabled=False)
        add("expired", every(60), expires=now - hour)
        add("expires first", once(now + 2 * hour), expires=now + hour)
        add("sent", once(now - hour))
        add("sent and disabled", once(now - hour))
        add("interval sent and disabled", every(1, "days"), one_off=True)
        beat = DatabaseScheduler(app)
        for name in rows.filter(name__contains="sent").values_list("name", flat=True):
            beat.reserve(beat.schedule[name])
        beat.sync()
        for row in rows.filter(name__contains="and disabled"):
            beat.Entry(row, app).is_due()
    """)

    entries = site.imported()

    states = {job.name: job.state for job in site.scheduler.jobs()}
    assert states == {"on": "pending", "off": "paused", "waits": "paused"}
    assert {entries[name]["result"] for name in entries.keys() - states.keys()} == {"ignored"}
    assert {"acctsched.tick", "celery.backend_cleanup"} <= site.enabled_rows()


def test_what_cannot_be_kept_is_named_and_stays_with_beat(site):
    site.configure("""
        CELERY_BEAT_SCHEDULE = {"enable its row": {"task": "greet", "schedule": 9, "enabled": True}}
    """)
    site.shell("""
        copy_beat_schedule()
        add("fine", every(60))
        sun = SolarSchedule.objects.create(event="sunrise", latitude=1, longitude=1)
        add("solar", {"solar": sun})
        add("1s or more", every(5, "microseconds"))
        add("cannot be read", every(60), kwargs='{"password": hunter2}')
        add("Invalid", cron("61"))
        add("must be JSON", every(60), args='[{"__type__": "decimal", "__value__": "1.5"}]')
        add("headers", every(60), headers="[1]")
        add("not one-off", once(now + hour))
        rows.filter(name="not one-off").update(one_off=False)
        add("paused job", every(60))
        add("different job", every(60), queue="mail")
    """)
    with (site.deployment.folder / "settings.py").open("a") as settings:
        settings.write('CELERY_BEAT_SCHEDULE["no row"] = {"task": "greet", "schedule": 9}')
    for name in ("paused job", "different job"):
        site.scheduler.schedule_every(name, "greet", every="1m")
    site.scheduler.pause("paused job")
    before = site.enabled_rows()

    entries = site.imported(status=1)

    refused = {name for name, result in results_of(entries).items() if result == "refused"}
    assert entries.keys() - refused == {"fine", "acctsched.tick", "celery.backend_cleanup"}
    assert "no row" in refused
    assert [name for name in refused if name not in entries[name]["reason"]] == []
    assert "hunter2" not in str(entries)
    assert site.enabled_rows() == before - {"fine"}


def test_a_later_import_brings_back_no_job_that_was_cancelled_or_changed(site):
    site.configure(IN_CODE)
    site.shell("""
        copy_beat_schedule()
        rows.filter(name="off").update(enabled=False)
        add("resumed", every(3600), enabled=False, description="Ask Ada first.")
    """)
    site.imported()
    site.scheduler.cancel("on")
    site.scheduler.cancel("off")
    site.scheduler.resume("resumed")
    site.shell("copy_beat_schedule(); add('new', every(3600))")

    site.imported("--replace")

    states = {job.name: job.state for job in site.scheduler.jobs()}
    assert states == {"resumed": "pending", "new": "pending"}
    assert site.enabled_rows() == {"acctsched.tick", "celery.backend_cleanup"}
    assert site.shell("print(rows.get(name='resumed').description)").startswith("Ask Ada first.\n")


def test_a_row_that_is_enabled_again_can_be_imported_again(site):
    site.shell("add('report', every(3600))")
    site.imported()
    site.shell("rows.update(enabled=True)")

    assert results_of(site.imported()) == {"report": "present"}
    assert site.enabled_rows() == set()


def test_a_row_stays_with_beat_until_its_job_keeps_its_meaning(site):
    site.shell("""
        add("urgent", every(3600), priority=7, headers='{"tenant": "x"}', expire_seconds=30)
        add("off", every(3600), enabled=False)
        add("starts", every(3600), start_time=now + 99 * hour)
    """)
    for name in ("urgent", "off", "starts"):
        site.scheduler.schedule_every(name, "greet", every="1h", timeout="1h")

    entries = site.imported(status=1)

    assert set(results_of(entries).values()) == {"refused"}
    assert "start" in entries["starts"]["reason"]
    assert site.enabled_rows() == {"urgent", "starts"}

    assert set(results_of(site.imported("--replace")).values()) == {"imported"}
    urgent, off, starts = map(site.scheduler.describe, ("urgent", "off", "starts"))
    assert (urgent.options["priority"], urgent.options["expires"], urgent.timeout) == (7, 30, None)
    assert off.state == "paused"
    assert starts.next_due > site.scheduler.now + 98 * HOUR
    assert site.enabled_rows() == set()


def test_replacing_a_job_repeats_no_run_that_its_row_has_not_seen(site):
    site.shell("""
        add("clocked", once(now - hour), task="foreign")
        add("hourly", every(3600), task="foreign", last_run_at=now - 2 * hour)
        add("cron", cron("0", "0", day_of_month="1"), task="foreign", last_run_at=now - 999 * hour)
    """)
    site.imported()
    site.scheduler.tick()
    before = {job.name: (job.runs, job.next_due, job.history) for job in site.scheduler.jobs()}
    assert [len(history) for *_, history in before.values()] == [1, 1, 1]
    site.shell("rows.update(enabled=True, priority=3)")

    entries = site.imported("--replace")

    after = {job.name: (job.runs, job.next_due, job.history) for job in site.scheduler.jobs()}
    assert (after, site.enabled_rows()) == (before, set())
    assert site.scheduler.describe("hourly").options["priority"] == 3
    assert "runs now" not in str(entries)


def test_a_dry_run_changes_neither_side(site):
    site.shell("add('report', cron(), last_run_at=now - hour)")

    assert "Would import 1 from django-celery-beat" in site.run_import("--dry-run").stdout
    assert (site.enabled_rows(), stored_names(site)) == ({"report"}, set())


def test_no_job_is_stored_if_its_row_cannot_be_disabled(site):
    site.shell("add('report', every(60))")
    site.configure("DATABASES['default']['NAME'] = 'file:db.sqlite3?mode=ro'")

    result = site.run_import()

    [line] = result.stderr.splitlines()
    assert (result.returncode, "readonly" in line, stored_names(site)) == (1, True, set())


def test_no_row_is_disabled_if_its_job_cannot_be_stored(site, redis_server):
    site.shell("add('report', every(60))")
    redis_server.client.config_set("min-replicas-to-write", 1)

    assert site.run_import().returncode == 1
    assert site.enabled_rows() == {"report"}


def test_nothing_is_imported_while_the_ticks_row_is_disabled(site):
    site.shell("""
        copy_beat_schedule()
        rows.update(enabled=False)
        add("report", every(60))
    """)

    result = site.run_import()

    assert (result.returncode, stored_names(site)) == (1, set())
    assert "acctsched.tick" in result.stderr


def test_beat_schedule_is_never_taken_for_the_tables_that_beat_reads(site):
    site.configure(IN_CODE)
    assert "--from django" in site.run_import("--from", "beat").stderr

    # This project may start beat with `-S django`, or may have left the tables behind.
    site.configure(IN_CODE + "    del CELERY_BEAT_SCHEDULER")
    site.shell("copy_beat_schedule(); add('from the admin', every(60))")
    result = site.run_import()
    assert (result.returncode, stored_names(site)) == (1, set())
    assert "--from django" in result.stderr

    site.imported("--from", "django")
    assert stored_names(site) == {"on", "off", "from the admin"}


def test_without_time_zones_rows_are_read_as_beat_reads_them(site):
    site.configure("USE_TZ = DJANGO_CELERY_BEAT_TZ_AWARE = False")
    site.shell("""
        add("daily", cron("0", "9", timezone="Asia/Tokyo"))
        row = add("clocked", once(datetime(2097, 3, 5, 12)))
        assert row.schedule.clocked_time == datetime(2097, 3, 5, 12, tzinfo=UTC)
    """)

    assert site.imported()["daily"]["schedule"] == "At 09:00 every day (Europe/Paris)"
    assert site.scheduler.preview("clocked") == [LATER]


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York"])
def test_without_time_zones_a_job_is_due_when_beat_would_send_its_row(site, zone):
    site.configure(f"""
        USE_TZ = DJANGO_CELERY_BEAT_TZ_AWARE = False
        TIME_ZONE = CELERY_TIMEZONE = "{zone}"
    """)
    sent_by_beat = site.shell("""
        for minutes in range(-330, 180, 60):
            add(f"clocked{minutes}", once(datetime.now() + timedelta(minutes=minutes)))
        for minutes in range(30, 400, 60):
            add(f"every{minutes}", every(minutes, "minutes"))
        print(*(name for name, row in DatabaseScheduler(app).schedule.items() if row.is_due()[0]))
    """).split()

    site.imported()

    now = site.scheduler.now
    due = {job.name for job in site.scheduler.jobs() if job.runs or job.next_due <= now}
    assert due == set(sent_by_beat) & stored_names(site) != set()


def test_a_database_that_cannot_be_read_is_one_line_without_its_password(site):
    site.configure(f"""
        DATABASES["default"] = dict(ENGINE="django.db.backends.postgresql", NAME="shop")
        DATABASES["default"].update(HOST="127.0.0.1", PORT={free_port()}, PASSWORD="hunter2")
    """)

    [line] = site.run_import().stderr.splitlines()

    assert "django-celery-beat's tables" in line
    assert "hunter2" not in line
