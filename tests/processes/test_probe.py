"""`acctsched probe` on real workers, which also pins what it assumes of Celery's main loop."""

import importlib.util
import os
import signal

import pytest

from tests.celery_app.support import OwnApp
from tests.support.waiting import wait_for

APP = """
    from celery.worker.control import control_command

    @scheduler.fleet("shop", every="1h")
    def shop(account): ...

    @app.task
    def long():
        note(began=True)
        wait_for_file("end")

    @control_command()
    def hang(state):
        wait_for_file("unhang")
"""
# An idle worker's loop runs every two seconds, for Celery's own heartbeat.
SHORT = "--timeout 4s"
OUTLAST_SHORT = "import time; time.sleep(5)"


@pytest.fixture
def shop(deployment):
    deployment.env["TMPDIR"] = str(deployment.folder)
    return OwnApp(deployment, APP)


@pytest.fixture
def probe(deployment):
    def probe(options=""):
        ended = deployment.run("-m", "acctsched", "probe", *options.split())
        [line] = ended.stdout.splitlines()
        return ended.returncode, line

    return probe


def wait_until(probe, options, code, text):
    wait_for(lambda: (said := probe(options))[0] == code and text in said[1], text, 60)


def stays_alive(probe, deployment, text):
    """The wait is for longer than the probe's timeout, as nothing is to happen in it."""
    deployment.run("-c", OUTLAST_SHORT)
    code, line = probe(SHORT)
    assert (code, text in line) == (0, True), line


def test_it_fails_once_the_worker_is_frozen_or_killed_and_ignores_the_files_left(
    shop, probe, deployment
):
    assert probe() == (
        1,
        f"No worker is running here: none that is alive has its files in {deployment.folder}.",
    )
    worker = shop.worker("-n", "one@here")
    wait_until(probe, "--ready", 0, "Worker one@here is consuming.")
    worker.send_signal(signal.SIGSTOP)
    wait_until(probe, SHORT, 1, "has hung")
    assert probe(f"--ready {SHORT}")[0] == 1
    worker.kill()  # Its pool processes outlive it.
    worker.wait()
    [left] = deployment.folder.glob("*.vitals")
    assert probe()[0] == 1

    shop.worker("-n", "one@here", "-P", "solo")
    assert probe()[0] == 0
    assert not left.exists()
    shop.worker("-n", "two@here", "-P", "solo")
    assert probe() == (
        1,
        "Several workers are running here: one@here and two@here. Choose one with --worker.",
    )
    assert [probe(f"--worker {name}")[0] for name in ("two", "one@here", "three")] == [0, 0, 1]


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_it_is_alive_but_not_ready_while_redis_is_down(shop, probe, deployment, redis_server, pool):
    if pool == "gevent" and not importlib.util.find_spec("gevent"):
        pytest.skip("gevent is not installed")
    shop.worker("-P", pool)
    wait_until(probe, "--ready", 0, "is consuming")
    redis_server.stop()
    wait_until(probe, "--ready", 1, "lost its broker")
    stays_alive(probe, deployment, "lost its broker")
    redis_server.start()
    wait_until(probe, "--ready", 0, "is consuming")
    stays_alive(probe, deployment, "is consuming")


def test_it_finds_a_hung_main_loop_but_not_one_that_waits_for_a_frozen_redis(
    shop, probe, deployment, redis_server
):
    shop.worker("-P", "threads")
    shop.evaluate("app.control.broadcast('hang')")
    wait_until(probe, SHORT, 1, "has hung")
    (deployment.folder / "unhang").touch()
    wait_until(probe, f"--ready {SHORT}", 0, "is consuming")
    (deployment.folder / "unhang").unlink()
    shop.evaluate("app.control.broadcast('hang')")
    wait_until(probe, SHORT, 1, "has hung")
    redis_server.process.send_signal(signal.SIGSTOP)
    wait_until(probe, f"--ready {SHORT}", 1, "cannot store its definitions")
    redis_server.process.send_signal(signal.SIGCONT)


def test_a_broker_that_is_down_from_the_start_is_no_hang(shop, probe, deployment):
    deployment.env["ACCTSCHED_REDIS_URL"] = deployment.redis_url
    deployment.env["CELERY_BROKER_URL"] = f"redis+socket://{deployment.folder}/none.sock"
    deployment.start("celery", "-A", "shop", "worker", "-P", "solo")
    wait_until(probe, "--ready", 1, "is starting")
    stays_alive(probe, deployment, "is starting")


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_long_task_and_a_warm_shutdown_that_waits_for_it_are_no_hang(
    shop, probe, deployment, pool
):
    worker = shop.worker("-P", pool)
    shop.evaluate("long.delay()")
    wait_for(deployment.notes, "the task")
    stays_alive(probe, deployment, "is running a task" if pool == "solo" else "is consuming")
    assert probe("--ready")[0] == 0
    os.kill(worker.pid, signal.SIGTERM)
    wait_until(probe, "--ready", 1, "is shutting down")
    stays_alive(probe, deployment, "is shutting down")
    (deployment.folder / "end").touch()
    worker.wait(60)
    assert probe()[0] == 1
    assert not list(deployment.folder.glob("acctsched-*"))


def test_a_full_pool_of_greenlets_is_no_hang(shop, probe, deployment):
    if not importlib.util.find_spec("gevent"):
        pytest.skip("gevent is not installed")
    shop.worker("-P", "gevent", "-c", "2")
    shop.evaluate("[long.delay() for _ in range(3)]")
    wait_for(deployment.notes, "the tasks")
    stays_alive(probe, deployment, "is running a task")


def test_it_imports_neither_celery_nor_redis(deployment):
    imported = deployment.run(
        "-X", "importtime", "-m", "acctsched", "probe", "--worker", "x"
    ).stderr
    packages = {line.rpartition("| ")[2].strip().split(".")[0] for line in imported.splitlines()}
    assert "click" in packages
    assert not packages & {"celery", "kombu", "redis"}
