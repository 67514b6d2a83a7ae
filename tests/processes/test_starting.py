"""Every way to start it."""

import ast
import base64
import json
import shutil
import urllib.request

import pytest

from tests.support.deployment import CHECKOUT
from tests.support.servers import free_port
from tests.support.shops import ids_noted, write_shop
from tests.support.waiting import wait_for


def wait_for_two_rounds(deployment):
    wait_for(lambda: len(deployment.notes()) >= 8, "two rounds")
    assert set(ids_noted(deployment)) == {0, 1, 2, 3}


def test_a_bare_beat_and_a_worker_follow_the_checkouts_celeryconfig(deployment):
    write_shop(deployment, 'every="2s"', ids=range(4))
    del deployment.env["ACCTSCHED_TICK"]
    ours = (CHECKOUT / "celeryconfig.py").read_text()
    deployment.write("celeryconfig", f'{ours}\nimports = ["shop"]\nacctsched_tick = "1s"\n')
    deployment.worker(module=None)
    deployment.start("celery", "beat")
    wait_for_two_rounds(deployment)
    assert not list(deployment.folder.glob("celerybeat-schedule*"))


def test_a_worker_with_beat_inside_runs_the_users_own_entries_too(deployment):
    write_shop(deployment, 'every="2s"', ids=range(4))
    entry = {"mine": {"task": "celery.accumulate", "schedule": 1}}
    deployment.write("celeryconfig", f"beat_schedule = {entry}")
    worker = deployment.worker("-B")
    wait_for_two_rounds(deployment)
    deployment.wait_for_output(worker, "Sending due task mine")


def test_a_worker_keeps_the_scripts_it_started_with_when_its_files_are_upgraded(deployment):
    installed = shutil.copytree(CHECKOUT / "acctsched", deployment.folder / "acctsched")
    write_shop(deployment, 'every="2s"', ids=range(4))
    deployment.worker()
    for script in installed.rglob("*.lua"):
        script.write_text("error('of another release')")
    deployment.beat()
    wait_for_two_rounds(deployment)


def test_mounted_on_an_app_with_its_own_queue_and_time_limit(deployment):
    source = """
        import time
        from celery import Celery
        from acctsched import Scheduler
        from ledger import note

        app = Celery("mine")
        scheduler = Scheduler(app)
        app.conf.update(task_default_queue="mine", task_soft_time_limit=0.1, task_time_limit=0.2)

        @scheduler.fleet("shop", every="2s", queue="slow")
        def shop(account):
            time.sleep(0.3)
            note(id=account.id)
    """
    deployment.write("mine", source)
    deployment.run("-c", "import mine; mine.shop.add(range(4))")
    deployment.worker("-Q", "mine,slow", app="mine", module=None)
    deployment.beat(app="mine")
    wait_for_two_rounds(deployment)


@pytest.mark.parametrize(
    ("config", "message"),
    [("import not_installed", "not_installed"), ("acctsched_tick = 2", "Set ACCTSCHED_TICK=1s")],
)
def test_a_worker_with_a_broken_configuration_says_why_and_stops(deployment, config, message):
    write_shop(deployment, 'every="2s"', ids=[1])
    del deployment.env["ACCTSCHED_TICK"]
    deployment.write("celeryconfig", config)
    ended = deployment.run("-m", "celery", "-A", "acctsched", "worker", "-I", "shop")
    assert ended.returncode != 0
    assert message in ended.stderr


def test_flower_shows_ticks_and_refreshes_with_their_counts(deployment):
    body = "assert account.id % 4, 'no stock'"
    write_shop(deployment, 'every="2s", retries=0', body, ids=range(0, 60, 2))
    port = free_port()
    options = ["--address=127.0.0.1", f"--port={port}", "--basic_auth=test:test"]
    deployment.start("celery", "-A", "acctsched", "flower", *options)
    deployment.worker(processes=1)
    deployment.beat()

    def succeeded(name):
        login = {"Authorization": f"Basic {base64.b64encode(b'test:test').decode()}"}
        url = f"http://127.0.0.1:{port}/api/tasks?state=SUCCESS&taskname={name}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(urllib.request.Request(url, headers=login)) as response:
                tasks = json.load(response).values()
        except OSError:
            return []
        return [task | {"result": ast.literal_eval(task["result"])} for task in tasks]

    def whole_sweeps():
        return [task for task in succeeded("acctsched.refresh") if task["result"]["ok"] == 15]

    refresh = wait_for(whole_sweeps, "a refresh in Flower", 60)[0]
    assert refresh["args"] in ("('shop', 0)", "['shop', 0]")
    assert refresh["result"] == {
        "fleet": "shop",
        "slot": 0,
        "ok": 15,
        "failed": 15,
        "failed_ids": list(range(0, 40, 4)),
    }
    wait_for(
        lambda: {"shop": [0]} in [task["result"]["slots"] for task in succeeded("acctsched.tick")],
        "its tick in Flower",
    )
