"""Listeners on real workers."""

import pytest

from tests.support.shops import ids_noted, scheduler_of
from tests.support.waiting import wait_for

SHOP = """
import asyncio, os, signal, time
from acctsched import *
from ledger import note

@scheduler.fleet("shop", every="2s")
def shop(account):
    note(event="call", id=account.id)

@scheduler.on("account_parked", {options})
{kind} tell(event):
    note(event="told", id=event.account_id, event_id=event.id)
    {body}
    note(event="done", id=event.account_id)
"""


def start(deployment, body, *worker_options, kind="def", options="", processes=1):
    deployment.write("shop", SHOP.format(body=body, kind=kind, options=options))
    worker = deployment.worker(*worker_options, processes=processes)
    deployment.beat()
    scheduler = scheduler_of(deployment)
    scheduler.get_fleet("shop").add(range(20))
    return worker, scheduler, scheduler.get_fleet("shop")


@pytest.mark.parametrize(
    ("kind", "body", "pool"),
    [("def", "time.sleep(50)", "prefork"), ("async def", "await asyncio.sleep(50)", "solo")],
)
def test_a_slow_listener_holds_up_no_refresh_even_in_one_process(deployment, kind, body, pool):
    _, scheduler, shop = start(deployment, body, "-P", pool, kind=kind)
    for each in (1, 2, 3):
        shop.park(each)
    wait_for(lambda: ids_noted(deployment, event="told"), "the listener's call")
    before = len(ids_noted(deployment, event="call", id=0))
    wait_for(lambda: len(ids_noted(deployment, event="call", id=0)) >= before + 3, "three turns")
    assert (ids_noted(deployment, event="done"), scheduler.listeners()[0].waiting) == ([], 3)


def test_a_hung_listener_is_flagged_and_its_process_replaced(deployment):
    body = "time.sleep(500 * (event.account_id == 1))"
    worker, scheduler, shop = start(deployment, body, options="timeout='1s', retries=0")
    shop.park(1)
    wait_for(lambda: scheduler.listeners()[0].error == "Timed out after 1s.", "the flag")
    shop.park(2)
    deployment.wait_for_output(worker, "will be replaced")
    wait_for(lambda: ids_noted(deployment, event="done") == [2], "the next event")
    wait_for(lambda: scheduler.listeners()[0].waiting == 0, "the end of the hung run")
    assert scheduler.listeners()[0].dropped == 1


def test_an_event_that_kills_its_process_takes_no_other_with_it(deployment):
    body = "event.account_id == 10 and os.kill(os.getpid(), signal.SIGKILL)"
    _, scheduler, shop = start(deployment, body)
    scheduler.pause(name := scheduler.listeners()[0].name)
    for each in range(20):
        shop.park(each)
    scheduler.resume(name)
    wait_for(lambda: scheduler.listeners()[0].waiting == 0, "every event to be settled", 60)
    assert set(ids_noted(deployment, event="done")) == set(range(20)) - {10}
    assert scheduler.listeners()[0].dropped == 1
    assert len({note["event_id"] for note in deployment.notes(event="told", id=10)}) == 1


def test_a_warm_shutdown_waits_for_a_listener(deployment):
    worker, scheduler, shop = start(deployment, "time.sleep(2)")
    shop.park(1)
    wait_for(lambda: ids_noted(deployment, event="told"), "the listener's call")
    worker.terminate()
    worker.wait(30)
    assert (ids_noted(deployment, event="done"), scheduler.listeners()[0].waiting) == ([1], 0)


def test_a_listeners_failure_reaches_sentry_once_with_only_its_own_events_user(deployment):
    source = """
        import sentry_sdk
        from acctsched import scheduler
        from ledger import note

        class Transport(sentry_sdk.transport.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    note(event="sentry", id=event["tags"]["account_id"], user=event.get("user"))

        sentry_sdk.init("http://key@127.0.0.1/1", transport=Transport)
        shop = scheduler.fleet("shop", every="1h")(print)

        @scheduler.on("account_parked", retries=0)
        def tell(event):
            if event.account_id % 2:
                sentry_sdk.set_user({"id": event.account_id})
            assert event.account_id == 1
    """
    deployment.write("shop", source)
    deployment.worker(processes=1)
    deployment.beat()
    shop = scheduler_of(deployment).get_fleet("shop")
    shop.add([1, 2, 3])
    for each in (1, 2, 3):
        shop.park(each)
    wait_for(lambda: deployment.notes(event="sentry", id="3"), "the last failure")
    sent = [(note["id"], note["user"]) for note in deployment.notes(event="sentry")]
    assert sent == [("2", None), ("3", {"id": 3})]


def test_slow_listeners_in_processes_that_are_to_exit_stop_no_async_fleet(deployment):
    source = SHOP.format(body="time.sleep(50)", kind="def", options="")
    deployment.write("shop", source.replace("def shop(", "async def shop("))
    worker = deployment.worker("--max-tasks-per-child", "3", processes=2)
    deployment.beat()
    shop = scheduler_of(deployment).get_fleet("shop")
    shop.add(range(20))
    for each in range(1, 20):
        shop.park(each)
    wait_for(lambda: len(ids_noted(deployment, event="told")) >= 4, "four slow calls")
    before = len(ids_noted(deployment, event="call", id=0))
    wait_for(lambda: len(ids_noted(deployment, event="call", id=0)) >= before + 4, "turns", 20)
    assert "No async or threaded call starts" not in deployment.output(worker)


def test_a_hung_listener_is_logged_and_holds_up_no_other_event_on_a_threads_pool(deployment):
    body = "time.sleep(500 * (event.account_id == 1))"
    worker, _, shop = start(deployment, body, "-P", "threads", options="timeout='1s'", processes=2)
    shop.park(1)
    deployment.wait_for_output(worker, "failed: TimeoutError: Timed out after 1s.")
    shop.park(2)
    wait_for(lambda: ids_noted(deployment, event="done") == [2], "the next event")
