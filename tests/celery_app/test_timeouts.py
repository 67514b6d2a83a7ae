"""Calls that outlast their timeout, and what becomes of their process."""

import pytest

from tests.celery_app.support import OwnApp, wait_for_exit, wait_for_steps
from tests.support.relay import Link
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

SLOW_NEIGHBOUR = """
    @scheduler.fleet("slow", every="30d")
    async def slow(account):
        note(fleet="slow", event="start")
        await await_file("finish")
        note(fleet="slow", event="end")

    @app.task(name="own")
    def own():
        note(task="own")
"""


def refresh(deployment, name, account_id=1):
    fleet = scheduler_of(deployment).get_fleet(name)
    fleet.add([account_id])
    fleet.refresh_now(account_id)
    return fleet


def start_slow_call(deployment):
    fleet = refresh(deployment, "slow")
    [started] = wait_for(lambda: deployment.notes(fleet="slow"), "the slow call")
    return fleet, started["pid"]


def finish_slow_call(deployment, fleet):
    (deployment.folder / "finish").touch()
    wait_for(lambda: fleet.describe(1).state == "ok", "the slow call to succeed")
    assert [note["event"] for note in deployment.notes(fleet="slow")] == ["start", "end"]
    assert fleet.status().failed == 0


@pytest.mark.parametrize(
    "hanging",
    [
        "concurrency=4)\n    def hangs(account):\n        note(fleet='hangs'); time.sleep(600)",
        ")\n    def hangs(account):\n        note(fleet='hangs'); time.sleep(600)",
        ")\n    def hangs(account):\n        note(fleet='hangs'); ignore_interrupts()",
        ")\n    async def hangs(account):\n        note(fleet='hangs'); await ignore_cancelling()",
        ")\n    async def hangs(account):\n        note(fleet='hangs'); await on_a_thread()",
    ],
    ids=["thread", "plain", "plain that ignores it", "async that ignores it", "async on a thread"],
)
def test_a_process_with_a_timed_out_call_takes_no_work_finishes_its_calls_and_is_replaced(
    deployment, hanging
):
    source = f"""
    def ignore_interrupts():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        threading.Event().wait()

    def on_a_thread():
        return asyncio.to_thread(time.sleep, 600)

    async def ignore_cancelling():
        while True:
            try:
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                pass

    @scheduler.fleet("hangs", every="30d", timeout="300ms", retries=0, {hanging}
    """
    worker = OwnApp(deployment, SLOW_NEIGHBOUR + source).start(processes=1)
    slow, pid = start_slow_call(deployment)
    hangs = refresh(deployment, "hangs")
    deployment.wait_for_output(worker, f"Its process {pid} will be replaced")
    wait_for(lambda: hangs.describe(1).error == "Timed out after 300ms.", "the flag")

    wait_for_steps(scheduler_of(deployment), 1)
    for _ in range(5):
        scheduler_of(deployment).app.send_task("own")
    wait_for(lambda: len(deployment.notes(task="own")) == 5, "the app's tasks, meanwhile")
    assert pid not in {note["pid"] for note in deployment.notes(task="own")}

    finish_slow_call(deployment, slow)
    wait_for_exit(pid)
    hangs.refresh_now(1)
    wait_for(lambda: len(deployment.notes(fleet="hangs")) == 2, "the account to be tried again")


@pytest.mark.parametrize(("cursor", "state"), [(None, "failing"), ("in time", "ok")])
def test_a_thread_past_its_timeout_cannot_checkpoint_and_has_failed_unless_it_had(
    deployment, cursor, state
):
    source = f"""
    import contextlib

    @scheduler.fleet("shop", every="30d", timeout="100ms", retries=0, concurrency=2)
    def shop(account):
        if account.cursor:
            return
        with contextlib.ExitStack() as stack:
            stack.callback(note, event="cleanup")
            account.checkpoint({cursor!r})
            wait_for_file("go on")
            try:
                account.checkpoint("late")
            except AcctschedError as error:
                note(event="refused", why=str(error))
    """
    OwnApp(deployment, source).start("--pool", "threads")
    fleet = refresh(deployment, "shop")
    wait_for(lambda: fleet.status().stuck, "the timeout")
    assert (deployment.notes(), bool(fleet.describe(1).error)) == ([], state == "failing")
    (deployment.folder / "go on").touch()
    wait_for(lambda: not fleet.status().stuck and deployment.notes(event="cleanup"), "its end")
    assert "timed out" in deployment.notes(event="refused")[0]["why"]
    wait_for(lambda: fleet.describe(1).state == state, "its last call")
    assert fleet.describe(1).cursor == cursor


def test_a_call_that_hangs_with_the_logging_lock_stops_neither_heartbeat_nor_exit(deployment):
    source = """
    class Hangs:
        def __str__(self):
            note(event="holds the lock")
            time.sleep(600)

    @scheduler.fleet("shop", every="30d", timeout="300ms", retries=0, concurrency=2)
    def shop(account):
        logging.getLogger("shop").error("%s", Hangs())
    """
    OwnApp(deployment, SLOW_NEIGHBOUR + source).start(processes=1)
    slow, pid = start_slow_call(deployment)
    fleet = refresh(deployment, "shop")
    wait_for(lambda: fleet.describe(1).error == "Timed out after 300ms.", "the flag")
    wait_for_steps(scheduler_of(deployment), 4)
    finish_slow_call(deployment, slow)
    wait_for_exit(pid)


def test_a_job_that_is_interrupted_has_its_process_replaced(deployment):
    source = """
    @app.task(name="hangs")
    def hangs():
        note()
        time.sleep(600)
    """
    OwnApp(deployment, source).start(processes=1)
    scheduler = scheduler_of(deployment)
    scheduler.schedule("job", "hangs", at_step=0, timeout="200ms")
    wait_for(lambda: scheduler.describe("job").error == "Timed out after 200ms.", "the flag")
    wait_for_exit(deployment.notes()[0]["pid"])


@pytest.mark.parametrize(
    ("declaration", "named"),
    [
        ('scheduler.job("poll", every="1s", timeout="200ms")(hang)', "A run of job poll timed out"),
        (
            'scheduler.fleet("shop", every="1s", timeout="200ms")(hang).source()(lambda: [7])',
            "A call of shop (account 7) timed out",
        ),
    ],
    ids=["job", "fleet"],
)
def test_health_names_work_that_nothing_can_stop_until_it_ends(deployment, declaration, named):
    source = f"""
    def hang(*_):
        wait_for_file("go on")

    {declaration}
    """
    app = OwnApp(deployment, source)
    app.start("--pool", "threads", processes=4)
    app.wait_until_unhealthy(named)
    (deployment.folder / "go on").touch()
    wait_for(lambda: app.command("health").returncode == 0, "health to pass again")


def test_a_frozen_broker_costs_no_call_its_lease(deployment, redis_server):
    source = """
    @scheduler.fleet("shop", every="1s")
    def shop(account):
        note(id=account.id, event="start")
        wait_for_file("finish" if account.id == 0 else ".")
        note(id=account.id, event="end")
    """
    app, broker = OwnApp(deployment, source), Link(redis_server.port)
    deployment.env |= {"CELERY_BROKER_URL": broker.url, "ACCTSCHED_REDIS_URL": redis_server.url}
    app.worker(processes=1)
    scheduler = scheduler_of(deployment)
    fleet = scheduler.get_fleet("shop")
    fleet.add(range(3))
    fleet.refresh_now(0)
    wait_for(lambda: deployment.notes(id=0), "the long call")
    broker.freeze()
    # Work falls due, and no wake-up is under way, so the heartbeat's report must send one.
    redis_server.client.hset("acctsched:{s}:fleet:shop", "arrived", 10**6)
    deployment.env["CELERY_BROKER_URL"] = redis_server.url
    app.start(processes=1)
    wait_for_steps(scheduler, 6)
    broker.close()
    assert deployment.notes(id=1)
    assert len(deployment.notes(id=0)) == 1


def test_a_handler_that_uses_up_the_connections_costs_no_call_its_lease(deployment):
    source = """
    app.conf.acctsched_redis_options = {"max_connections": 1}

    @scheduler.fleet("shop", every="30d", concurrency=2)
    def shop(account):
        note()
        scheduler._runtime().store.client.blpop("never", 4.5)
    """
    OwnApp(deployment, source).start(processes=2)
    fleet = refresh(deployment, "shop")
    wait_for(lambda: fleet.describe(1).state != "new", "an outcome")
    assert (fleet.describe(1).state, len(deployment.notes())) == ("ok", 1)


@pytest.mark.parametrize("concurrency", [None, 2])
def test_a_frozen_process_is_ended_and_the_worker_logs_where_it_was(deployment, concurrency):
    source = f"""
    import ctypes

    @scheduler.fleet("shop", every="30d", concurrency={concurrency})
    def holds_the_gil(account):
        time.sleep(0.6)  # A thread's task has ended by now.
        ctypes.PyDLL(None).sleep(600)
    """
    worker = OwnApp(deployment, source).start(processes=1)
    refresh(deployment, "shop")
    deployment.wait_for_output(worker, "A pool process froze")
    assert "in holds_the_gil" in deployment.output(worker)


@pytest.mark.parametrize("body", ["time.sleep(600)", "while time.time(): pass"])
def test_calls_outlive_a_task_of_the_app_that_hits_its_hard_time_limit(deployment, body):
    source = f"""
    @app.task(name="limited", time_limit=0.5)
    def limited():
        try:
            {body}
        finally:
            note(task="limited")
    """
    worker = OwnApp(deployment, SLOW_NEIGHBOUR + source).start(processes=1)
    slow, pid = start_slow_call(deployment)
    scheduler = scheduler_of(deployment)
    scheduler.app.send_task("limited")
    deployment.wait_for_output(worker, "Hard time limit (0.5s) exceeded for limited")
    [ended] = wait_for(lambda: deployment.notes(task="limited"), "the task to be stopped")
    assert ended["pid"] == pid
    wait_for_steps(scheduler, 4)
    finish_slow_call(deployment, slow)
    wait_for_exit(pid)


def test_a_task_that_resists_its_hard_time_limit_is_killed_and_no_account_is_blamed(deployment):
    source = """
    @app.task(name="resists", time_limit=0.3)
    def resists():
        try:
            time.sleep(600)
        finally:
            time.sleep(600)
    """
    OwnApp(deployment, SLOW_NEIGHBOUR + source).start(processes=1)
    slow, _ = start_slow_call(deployment)
    scheduler = scheduler_of(deployment)
    for tries in (1, 2):
        scheduler.app.send_task("resists")
        wait_for(lambda n=tries: len(deployment.notes(event="start")) > n, "the call to run again")
    # This try would be blamed for a death, so it has its process to itself.
    scheduler.app.send_task("resists")
    end = scheduler.step + 5
    wait_for(lambda: scheduler.step > end, "more than a lease")
    (deployment.folder / "finish").touch()
    wait_for(lambda: slow.describe(1).state != "new", "an outcome")
    assert (slow.describe(1).state, slow.status().failed) == ("ok", 0)


def test_a_task_that_swallows_its_hard_time_limit_does_not_go_on_to_succeed(deployment):
    source = """
    @app.task(name="swallows", time_limit=0.5)
    def swallows():
        try:
            time.sleep(600)
        except BaseException:
            time.sleep(0.3)
            note(event="returns")

    @signals.task_success.connect(sender=swallows)
    def on_success(**_):
        note(event="success")
    """
    OwnApp(deployment, SLOW_NEIGHBOUR + source).start(processes=1)
    slow, pid = start_slow_call(deployment)
    scheduler_of(deployment).app.send_task("swallows")
    wait_for(lambda: deployment.notes(event="returns"), "the task to return")
    finish_slow_call(deployment, slow)
    wait_for_exit(pid)
    assert deployment.notes(event="success") == []


def test_many_retiring_processes_pause_long_calls_and_not_the_apps_tasks(deployment):
    worker = OwnApp(deployment, SLOW_NEIGHBOUR).start("--max-tasks-per-child", "1", processes=1)
    for account_id in range(4):
        fleet = refresh(deployment, "slow", account_id)
        wait_for(lambda n=account_id: len(deployment.notes(event="start")) > n, "another call")
    deployment.wait_for_output(worker, "4 pool processes are finishing their calls")
    refresh(deployment, "slow", 4)
    scheduler_of(deployment).app.send_task("own")
    wait_for(lambda: deployment.notes(task="own"), "the app's task")
    assert len(deployment.notes(event="start")) == 4
    (deployment.folder / "finish").touch()
    wait_for(lambda: fleet.status().refreshed == 5, "every call")


def test_a_process_at_its_last_task_holds_up_no_other_while_its_calls_finish(deployment):
    OwnApp(deployment, SLOW_NEIGHBOUR).start("--max-tasks-per-child", "2", processes=1)
    slow, _ = start_slow_call(deployment)
    for _ in range(4):
        scheduler_of(deployment).app.send_task("own")
    wait_for(lambda: len(deployment.notes(task="own")) == 4, "the app's tasks")
    finish_slow_call(deployment, slow)


@pytest.mark.parametrize("options", ["", "concurrency=4"])
def test_an_account_that_has_killed_a_process_waits_for_other_fleets_calls(deployment, options):
    source = f"""
    @scheduler.fleet("crashes", every="30d", retries=0, {options})
    def crashes(account):
        note(fleet="crashes")
        os.kill(os.getpid(), signal.SIGKILL)
    """
    deployment.env["ACCTSCHED_LEASE"] = "3s"
    OwnApp(deployment, SLOW_NEIGHBOUR + source).start(processes=1)
    crashes = refresh(deployment, "crashes")
    wait_for(lambda: crashes.describe(1).state == "failing", "the account to be flagged", 60)
    deaths = len(deployment.notes(fleet="crashes"))

    slow, _ = start_slow_call(deployment)
    crashes.refresh_now(1)
    scheduler = scheduler_of(deployment)
    end = scheduler.step + 4
    wait_for(lambda: scheduler.step > end, "more than a lease")
    assert len(deployment.notes(fleet="crashes")) == deaths
    finish_slow_call(deployment, slow)
    wait_for(lambda: len(deployment.notes(fleet="crashes")) > deaths, "its own call")


def test_a_retiring_process_lets_a_call_that_has_just_timed_out_clean_up(deployment):
    source = """
    @scheduler.fleet("late", every="30d", concurrency=2, timeout="2s", retries=0)
    def late(account):
        note(event="start")
        time.sleep(2.7)
        note(event="cleanup")
    """
    OwnApp(deployment, source).start("--max-tasks-per-child", "1", processes=1)
    late = refresh(deployment, "late")
    [started] = wait_for(lambda: deployment.notes(event="start"), "the call")
    wait_for_exit(started["pid"])
    assert late.describe(1).error == "Timed out after 2s."
    assert deployment.notes(event="cleanup")
