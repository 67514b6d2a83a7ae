"""The manual's steps for taking over django-celery-beat, with a real beat and worker."""

import re
import time
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.django_beat import DjangoSite, migrated_database, results_of
from tests.support.waiting import wait_for

QUEUES = """
from kombu import Exchange, Queue
CELERY_TASK_QUEUES = [Queue("celery"), Queue("mail"), Queue("bills", Exchange("money"), "bills")]
CELERY_BEAT_MAX_LOOP_INTERVAL = 1
"""
IN_CODE = """
CELERY_BEAT_SCHEDULE = {
    name: {"task": "greet", "schedule": 3} for name in ("in code", "off in the admin")
}
"""
ROWS = """
copy_beat_schedule()
rows.filter(name="off in the admin").update(enabled=False)
add("mail", every(3), args='["Ada"]', kwargs='{"formal": true}', queue="mail", priority=6,
    headers='{"tenant": "acme"}', expire_seconds=600)
add("bills", every(3), exchange="money", routing_key="bills", expires=now + hour)
add("clocked before", once(now))
add("hourly", every(1, "hours"), last_run_at=now - 2 * hour)
add("yearly", cron(day_of_month="1", month_of_year="1", minute="0", hour="0-1"),
    last_run_at=now - 9000 * hour)
add("expired", every(1), expires=now)
"""
# These come due while no beat is running.
ROWS_OF_THE_GAP = """
add("clocked between", once(now))
add("yearly between", cron(day_of_month="1", month_of_year="1", minute="0", hour="0-1"),
    last_run_at=now - 9000 * hour)
for number in range(60):
    add(f"reminder {number}", once(now), args=f"[{number}]")
add("clocked after", once(now + timedelta(seconds=12)))
"""
REPEATING = ("in code", "mail", "bills")
ONCE_BY_BEAT = ("clocked before", "hourly", "yearly")
ONCE_AS_JOBS = ("clocked between", "yearly between", "clocked after")


def test_no_entry_runs_twice_is_lost_or_comes_back(deployment, tmp_path_factory):
    def runs(name, **facts):
        return deployment.notes(entry=name, **facts)

    def wait_for_two_more_rounds():
        since = time.time()
        wait_for(
            lambda: all(sum(run["at"] > since for run in runs(name)) >= 2 for name in REPEATING),
            "two more runs of each repeating entry",
            60,
        )

    def stop(beat):
        beat.terminate()
        beat.wait(30)

    site = DjangoSite(deployment, migrated_database(tmp_path_factory.mktemp("django")))
    site.configure(QUEUES + IN_CODE)
    site.shell(ROWS)
    deployment.worker(app="proj", module=None)
    beat = deployment.beat("proj")
    wait_for_two_more_rounds()
    wait_for(lambda: all(map(runs, ONCE_BY_BEAT)), "beat to send what is overdue")

    site.imported("--dry-run")
    stop(beat)
    site.shell(ROWS_OF_THE_GAP)
    site.imported()
    # The entries are still in the code, which must do no harm.
    beat = deployment.beat("proj")
    wait_for(lambda: all(map(runs, ONCE_AS_JOBS)), "the runs that came due meanwhile", 60)
    wait_for_two_more_rounds()

    stop(beat)
    site.configure(QUEUES)
    for name in (*ONCE_AS_JOBS, "off in the admin"):
        assert site.scheduler.cancel(name)
    assert set(results_of(site.imported("--replace")).values()) == {"ignored"}
    beat = deployment.beat("proj")
    wait_for_two_more_rounds()

    for sender, names in {"beat": ONCE_BY_BEAT, "job": ONCE_AS_JOBS}.items():
        for name in names:
            assert [run["by"] for run in runs(name)] == [sender], name
    assert runs("off in the admin") == runs("expired") == runs(None) == []
    # So many runs of one task may share a batch, in which each must keep its own headers.
    for number in range(60):
        assert [run["args"] for run in runs(f"reminder {number}")] == [[number]]
    for name in REPEATING:
        senders = [run["by"] for run in runs(name)]
        assert [pair for pair in pairwise(senders) if len(set(pair)) == 2] == [("beat", "job")]
        by_beat, as_job = runs(name, by="beat")[-1], runs(name, by="job")[0]
        assert as_job["at"] - by_beat["at"] > 2
        for fact in ("args", "kwargs", "queue", "priority", "tenant", "from_beat"):
            assert as_job[fact] == by_beat[fact], (name, fact)
        assert bool(as_job["expires"]) == bool(by_beat["expires"]), name
    assert runs("mail", by="job", queue="mail", priority=6, tenant="acme", args=["Ada"])
    assert runs("bills", by="job", queue="bills")


@pytest.mark.parametrize("zones", ["", "USE_TZ = DJANGO_CELERY_BEAT_TZ_AWARE = False"])
def test_going_back_repeats_no_run_and_loses_none(deployment, tmp_path_factory, zones):
    def senders(name):
        return [run["by"] for run in deployment.notes(entry=name)]

    site = DjangoSite(deployment, migrated_database(tmp_path_factory.mktemp("django")))
    site.configure(QUEUES + zones)
    site.shell("""
        from django.conf import settings
        now = now if settings.USE_TZ else now.replace(tzinfo=None)
        add("hourly", every(3600), last_run_at=now - 2 * hour, description="Ask Ada.")
        add("yearly", cron("0", "0-1", day_of_month="1", month_of_year="1"),
            last_run_at=now - 9000 * hour)
        add("clocked", once(now))
        add("often", every(2), last_run_at=now)
    """)
    names = ("hourly", "yearly", "clocked", "often")
    site.imported()
    deployment.worker(app="proj", module=None)
    beat = deployment.beat("proj")
    wait_for(lambda: all(map(senders, names)), "each job to run", 60)

    beat.terminate()
    beat.wait(30)
    for name in names:
        site.scheduler.pause(name)
    wait_for(lambda: not site.scheduler.running_jobs(), "the runs to end")
    manual = (Path(__file__).parents[2] / "docs/howto/importing.md").read_text()
    [code] = re.findall(r"shell <<'EOF'\n(.*?)EOF", manual, re.DOTALL)
    script = "".join(code.replace('"report"', repr(name)) for name in names)
    result = deployment.run("-m", "django", "shell", stdin=script)
    assert result.returncode == 0, result.stderr
    deployment.beat("proj")
    wait_for(lambda: senders("often").count("beat") >= 3, "beat to send its rows", 60)

    assert [senders(name) for name in names[:3]] == [["job"]] * 3
    assert site.scheduler.jobs() == []
    assert site.enabled_rows() & set(names) == {"hourly", "yearly", "often"}
    assert site.shell("print(*(row.description for row in rows.all()))").strip() == "Ask Ada."
