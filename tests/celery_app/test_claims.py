"""A job's task never runs from acctsched's message without having claimed its run."""

import pytest

from tests.celery_app.support import OwnApp, wait_for_steps
from tests.support.collectors import Collector
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for


def wait_until_done(scheduler, name):
    wait_for(lambda: scheduler.describe(name).state == "done", "the run to be recorded")


def test_under_sentry_a_job_and_its_retry_each_run_once(deployment):
    with Collector() as sentry:
        source = f"""
        import sentry_sdk
        sentry_sdk.init({sentry.sentry_dsn!r}, traces_sample_rate=1)

        @app.task(name="charge", bind=True)
        def charge(task):
            note(retries=task.request.retries)
            if not task.request.retries:
                raise task.retry(countdown=0)

        @scheduler.job("declared", every="1h")
        def declared():
            note(declared=True)
        """
        app = OwnApp(deployment, source)
        app.start()
        scheduler = scheduler_of(deployment)
        wait_until_done(scheduler, app.evaluate("scheduler.call_soon(charge)"))
        app.evaluate("scheduler.run_now('declared')")
        wait_for(lambda: scheduler.describe("declared").history, "the manual run")
        wait_for(lambda: sentry.reports, "Sentry's reports")
    assert [note.get("retries") for note in deployment.notes()] == [0, 1, None]


@pytest.mark.parametrize(
    ("pool", "when", "then"),
    [
        ("prefork", "celeryd_after_setup", ""),
        ("solo", "worker_init", ""),
        ("threads", "worker_ready", "sender.update_strategies(); sender.reset_rate_limits()"),
    ],
)
def test_a_task_that_is_registered_late_claims_its_run(deployment, pool, when, then):
    source = f"""
    class Charge(Task):
        name = "charge"

        def run(self):
            note()

    @signals.{when}.connect
    def add_plugins(sender, **_):
        app.register_task(Charge())
        {then}
    """
    OwnApp(deployment, source).start("--pool", pool)
    scheduler = scheduler_of(deployment)
    wait_until_done(scheduler, scheduler.call_soon("charge"))
    assert len(deployment.notes()) == 1


def test_a_task_that_works_in_its_own_call_method_runs_once_for_a_doubled_message(
    deployment, redis_server
):
    source = """
    class Works(Task):
        def __call__(self):
            note()

    @app.task(name="charge", base=Works)
    def charge(): ...
    """
    scheduler = scheduler_of(deployment)
    name = scheduler.call_soon("charge")
    scheduler.tick()
    for message in redis_server.client.lrange("celery", 0, -1):
        redis_server.client.lpush("celery", message.replace(b'_tag": "', b'_tag": "copy'))
    OwnApp(deployment, source).start(processes=1)
    wait_until_done(scheduler, name)
    wait_for_steps(scheduler, 1)
    assert len(deployment.notes()) == 1


def test_a_worker_without_acctsched_never_runs_a_job(deployment):
    task = '@app.task(name="charge")\ndef charge(): note(worker=app.main)'
    header = "from celery import Celery\nfrom ledger import note\napp = Celery('plain')\n"
    deployment.write("plain", header + task)
    plain = deployment.worker(app="plain", module=None, processes=1)
    scheduler = scheduler_of(deployment)
    name = scheduler.call_soon("charge")
    scheduler.tick()
    wait_for(lambda: "acctsched_task" in deployment.output(plain) or deployment.notes(), "its try")
    deployment.kill(plain)
    OwnApp(deployment, task).start()
    wait_until_done(scheduler, name)
    assert [note["worker"] for note in deployment.notes()] == ["shop"]


def test_a_job_whose_target_is_the_carrier_itself_fails_and_the_worker_goes_on(deployment):
    worker = OwnApp(deployment, "").worker()
    scheduler = scheduler_of(deployment)
    name = scheduler.call_soon("acctsched.run")
    assert "only carries" in wait_for(lambda: scheduler.describe(name).error, "the flag")
    assert worker.poll() is None


def test_jobs_and_alarms_work_under_celerys_first_protocol(deployment):
    source = """
    app.conf.task_protocol = 1

    @app.task(name="charge")
    def charge(amount):
        note(amount=amount)
    """
    app = OwnApp(deployment, source)
    app.worker()
    wait_until_done(scheduler_of(deployment), app.evaluate("scheduler.call_later(0.5, charge, 5)"))
    assert [note["amount"] for note in deployment.notes()] == [5]
