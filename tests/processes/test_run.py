"""`acctsched run` as a real process: its signals, its debugger, and workers beside it."""

import signal

import pytest

from tests.celery_app.support import OwnApp, wait_for_steps
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

APP = """
    scheduler.on_shutdown(lambda: note(hook="shutdown"))
    IS_BY_HAND = "run" in sys.argv

    @scheduler.fleet("plain", every="2s", quota=Quota("api", in_flight=5))
    def plain(account):
        note(fleet="plain", by_hand=IS_BY_HAND, failures=account.failures)
        if IS_BY_HAND:
            wait_for_file("end")

    @scheduler.fleet("awaited", every="2s")
    async def awaited(account):
        note(fleet="awaited", by_hand=IS_BY_HAND, failures=account.failures)
        if IS_BY_HAND:
            try:
                await await_file("end")
            finally:
                note(unwound=True)

    @scheduler.fleet("broken", every=os.environ.get("EVERY", "1h"))
    def broken(account):
        page = 6 * 7
        raise ValueError("no stock")
"""


@pytest.fixture
def shop(deployment):
    return OwnApp(deployment, APP)


def start_by_hand(deployment, fleet, *options):
    process = deployment.start("acctsched", "-A", "shop", "run", fleet, "1", *options)
    wait_for(lambda: deployment.notes(fleet=fleet, by_hand=True), "the call")
    return process


@pytest.mark.parametrize(("fleet", "number"), [("plain", "SIGINT"), ("awaited", "SIGTERM")])
def test_an_interrupt_ends_the_call_and_its_lease_and_stores_nothing(
    shop, deployment, redis_server, fleet, number
):
    deployment.env["ACCTSCHED_LEASE"] = "1h"
    shop.evaluate(f"{fleet}.add([1])")
    process = start_by_hand(deployment, fleet)
    assert shop.evaluate(f"{fleet}.describe(1).running")
    process.send_signal(getattr(signal, number))
    assert process.wait(30) == 1
    assert deployment.output(process).strip() == "Aborted!"
    account = shop.evaluate(f"vars({fleet}.describe(1))")
    assert (account["running"], account["state"]) == (False, "new")
    assert not redis_server.client.keys("*:rerun")
    assert shop.evaluate("scheduler.quota('api').running if len(plain) else 0") == 0
    assert deployment.notes()[-1]["hook"] == "shutdown"
    assert bool(deployment.notes(unwound=True)) == (fleet == "awaited")


def test_workers_leave_the_account_alone_for_longer_than_a_lease_and_then_go_on(shop, deployment):
    shop.start()
    shop.evaluate("plain.add([1])")
    wait_for(lambda: deployment.notes(by_hand=False), "a worker's call")
    process = start_by_hand(deployment, "plain", "--no-save")
    wait_for_steps(scheduler_of(deployment), 5)
    assert deployment.notes(fleet="plain")[-1]["by_hand"]
    (deployment.folder / "end").touch()
    assert process.wait(30) == 0
    wait_for(lambda: not deployment.notes(fleet="plain")[-1]["by_hand"], "a worker's next call")


def test_the_debugger_opens_at_the_failure_and_other_code_changes_no_definition(
    shop, deployment, redis_server
):
    shop.evaluate("broken.add([1])")
    [meta] = redis_server.client.keys("*:meta")
    before = redis_server.client.hgetall(meta)
    deployment.env["EVERY"] = "2h"
    words = ["-m", "acctsched", "-A", "shop", "run", "broken", "1", "--pdb"]
    ended = deployment.run(*words, stdin="p page\np broken.describe(1).running\nq\n")
    assert (ended.returncode, ended.stderr) == (1, "")
    assert "(Pdb) 42\n(Pdb) False" in ended.stdout
    assert redis_server.client.hgetall(meta) == before
    stored = shop.evaluate("vars(broken.status())")
    assert (stored["slots"], stored["failed"]) == (3600, 1)
    assert "No worker has declared its handler yet" in stored["problem"]
    assert shop.evaluate("scheduler.workers()") == []
