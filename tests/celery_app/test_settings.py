"""What the app's own Celery settings do to acctsched, on real workers."""

import pytest

from tests.celery_app.support import OwnApp, wait_for_steps
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

FLEET = """
    @scheduler.fleet("shop", every="1s")
    def shop(account):
        note(id=account.id, include=app.conf.include)

    shop.source(every="1s")(lambda: note(source=True) or [1, 2])
"""


def wait_for_rounds(deployment, count):
    before = len(deployment.notes(id=2))
    wait_for(lambda: len(deployment.notes(id=2)) >= before + count, f"{count} rounds")


@pytest.mark.parametrize(
    "setting",
    [
        'task_default_rate_limit="1/m"',
        'task_annotations={"*": {"rate_limit": "1/m", "expires": 0.000001}}',
    ],
)
def test_limits_meant_for_the_apps_tasks_leave_ours_alone(deployment, setting):
    OwnApp(deployment, f"{FLEET}\n    app.conf.update({setting})").start()
    wait_for_rounds(deployment, 3)
    wait_for(lambda: len(deployment.notes(source=True)) >= 3, "three runs of the source")


@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ("task_soft_time_limit=0.2, task_time_limit=0.3", []),
        ('task_annotations={"*": {"soft_time_limit": 0.2}}', []),
        ("", ["--soft-time-limit", "0.2"]),
    ],
)
def test_a_jobs_own_timeout_outranks_the_apps_time_limits(deployment, setting, options):
    source = f"""
    app.conf.update({setting})
    shop = scheduler.fleet("shop", every="1h")(print)
    shop.source(timeout="10m")(lambda: time.sleep(0.7) or range(10))

    @scheduler.job("slow", every="1s", timeout="10m")
    def slow():
        time.sleep(0.7)

    @scheduler.job("careful", every="1s", timeout="10m")
    @app.task(soft_time_limit=0.1)
    def careful():
        time.sleep(0.7)
    """
    OwnApp(deployment, source).start(*options, processes=3)
    scheduler = scheduler_of(deployment)
    names = ("shop.source", "slow", "careful")
    wait_for(lambda: all(scheduler.describe(name).history for name in names), "a run of each")
    errors = [scheduler.describe(name).history[-1].error for name in names]
    assert errors[:2] == [None, None]
    # In Celery, an annotation replaces a limit that the task itself gives.
    assert ("SoftTimeLimitExceeded" in str(errors[2])) == ("annotations" not in setting)
    assert len(scheduler.get_fleet("shop")) == 10


def test_a_job_that_hits_the_workers_hard_time_limit_fails_once(deployment):
    source = """
    @app.task(name="work")
    def work():
        note()
        time.sleep(600)
    """
    OwnApp(deployment, source).start("--time-limit", "0.5")
    scheduler = scheduler_of(deployment)
    name = scheduler.call_soon("work")
    assert "hard time limit" in wait_for(lambda: scheduler.describe(name).error, "the flag")
    assert len(deployment.notes()) == 1


def test_after_cold_shutdowns_work_runs_again_and_nothing_is_blamed(deployment):
    source = """
    @scheduler.fleet("shop", every="30d")
    def shop(account):
        note(kind="call")
        time.sleep(1)

    @app.task(name="work")
    def work():
        note(kind="run")
        wait_for_file("finish")
    """
    deployment.env["REMAP_SIGTERM"] = "SIGQUIT"
    app, scheduler = OwnApp(deployment, source), scheduler_of(deployment)
    worker = app.start()
    name, fleet = scheduler.call_soon("work"), scheduler.get_fleet("shop")
    fleet.add([1])
    for count in (1, 2, 3):
        wait_for(lambda n=count: len(deployment.notes(kind="run")) >= n, "the run")
        fleet.refresh_now(1)
        wait_for(lambda n=count: len(deployment.notes(kind="call")) >= n, "the call")
        worker.terminate()
        worker.wait(60)
        worker = app.worker()
    (deployment.folder / "finish").touch()
    wait_for(lambda: scheduler.describe(name).history, "the run to end")
    assert (scheduler.describe(name).state, fleet.status().failed) == ("done", 0)


def test_a_worker_outlives_a_master_that_turns_into_a_replica(deployment, redis_server):
    worker = OwnApp(deployment, FLEET).start()
    wait_for_rounds(deployment, 1)
    redis_server.client.replicaof("127.0.0.1", redis_server.port)
    deployment.wait_for_output(worker, "read only replica")
    step = redis_server.client.time()[0]
    wait_for(lambda: redis_server.client.time()[0] > step + 3, "the outage to last")
    redis_server.client.replicaof("NO", "ONE")
    wait_for_rounds(deployment, 3)
    assert worker.poll() is None


def test_a_worker_changes_no_setting(deployment):
    deployment.write("handlers", "from ledger import note\ndef refresh(_): note()")
    source = """
    import handlers
    scheduler.fleet("shop", every="1s")(handlers.refresh)

    @signals.worker_ready.connect
    def tell(**_):
        note(include=app.conf.include)
    """
    OwnApp(deployment, source).worker()
    assert "handlers" not in wait_for(deployment.notes, "the worker's settings")[0]["include"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_live_workers_definitions_return_when_a_later_worker_has_gone(deployment, is_killed):
    source = """
    is_old = bool(os.environ.get("OLD"))
    quota = Quota("api", rate="5/s" if is_old else "9/s")
    scheduler.fleet("shop", every="5s" if is_old else "9s", quota=quota)(print)

    @scheduler.job("report", every="5h" if is_old else "9h")
    def report(): ...

    @scheduler.job("cancelled", every="1h")
    def cancelled(): ...
    """
    app, scheduler = OwnApp(deployment, source), scheduler_of(deployment)

    def stored():
        period = scheduler.get_fleet("shop").status().slots
        return period, scheduler.quotas()[0].rate, scheduler.describe("report").schedule

    app.start(processes=1)
    deployment.env["OLD"] = "yes"
    old = app.worker(processes=1)
    wait_for_steps(scheduler, 2)
    assert stored() == (5, "5/s", "Every 5h")
    scheduler.cancel("cancelled")
    deployment.kill(old) if is_killed else old.terminate()
    wait_for(lambda: stored() == (9, "9/s", "Every 9h"), "the live worker's definitions")
    assert scheduler.pending() == ["report"]


def test_worker_and_doctor_name_a_setting_that_cannot_work(deployment):
    source = """
    app.conf.task_create_missing_queues = False
    scheduler.fleet("shop", every="1s", queue="slow")(print)
    """
    app = OwnApp(deployment, source)
    deployment.wait_for_output(app.worker(), "queue slow, as task_create_missing_queues is off")
    assert "task_create_missing_queues" in app.command("doctor").stdout


def test_many_greenlets_wait_their_turn_for_a_connection(deployment):
    OwnApp(deployment, 'shop = scheduler.fleet("shop", every="15m")(print)')
    script = """
    from gevent import monkey; monkey.patch_all()
    import gevent, shop
    adding = [gevent.spawn(shop.shop.add, [each]) for each in range(150)]
    gevent.joinall(adding, raise_error=True)
    print(len(shop.shop))
    """
    deployment.write("web", script)
    assert deployment.run("web.py").stdout == "150\n"
