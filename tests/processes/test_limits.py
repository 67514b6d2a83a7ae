"""`take` on real workers, through forks, deaths, restarts and timeouts."""

import importlib.util
import os
import signal
import textwrap
from itertools import pairwise

import pytest

from acctsched import Quota, RetryAfter
from tests.support.deployment import Deployment
from tests.support.fleets import most_in_any_window
from tests.support.servers import RedisServer
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

LOCK = Quota("token", in_flight=1)
HEADER = """
import asyncio, contextlib, os, time
from acctsched import *
from ledger import note

LOCK = Quota("token", in_flight=1)
"""


def start(deployment, source, *, lease, processes=2):
    deployment.env["ACCTSCHED_LEASE"] = lease
    deployment.write("shop", HEADER + textwrap.dedent(source))
    return scheduler_of(deployment), deployment.worker(processes=processes)


def send(scheduler, task, times=1):
    for _ in range(times):
        scheduler.app.send_task(task)


def is_granted(scheduler, quota):
    try:
        with scheduler.take(quota, wait=0):
            return True
    except RetryAfter:
        return False


def test_children_share_a_rate_and_a_lock_that_their_parent_used_before_it_forked(deployment):
    source = """
        from celery.signals import worker_init, worker_ready

        API = Quota("api", rate="20/s")
        held_by_parent = contextlib.ExitStack()

        @worker_init.connect
        def use_before_forking(**_):
            held_by_parent.enter_context(scheduler.take(API, LOCK))
            note(event="parent")

        @worker_ready.connect
        def let_go(**_):
            held_by_parent.close()

        @scheduler.app.task(name="send")
        def send():
            with scheduler.take(API, LOCK, cost=2, wait="30s"):
                began = time.time()
                time.sleep(0.02 if began % 1 < 0.5 else 0.15)
                note(event="sent", began=began)
    """
    scheduler, worker = start(deployment, source, lease="10m", processes=3)
    send(scheduler, "send", 24)
    wait_for(lambda: len(deployment.notes(event="sent")) == 24, "every task")
    sent = deployment.notes(event="sent")
    assert [note["pid"] for note in deployment.notes(event="parent")] == [worker.pid]
    assert len({note["pid"] for note in sent} - {worker.pid}) > 1
    assert all(earlier["at"] < later["began"] for earlier, later in pairwise(sent))
    assert most_in_any_window([note["began"] for note in sent], 1) <= 10


def test_a_lock_outlasts_its_lease_while_its_holder_lives_and_comes_back_when_it_dies(deployment):
    source = """
        @scheduler.app.task(name="hold")
        def hold():
            with scheduler.take(LOCK.per(7)):
                note()
                time.sleep(600)
    """
    scheduler, _ = start(deployment, source, lease="3s", processes=1)
    send(scheduler, "hold")
    [holder] = wait_for(deployment.notes, "the task to take the lock")
    with pytest.raises(RetryAfter), scheduler.take(LOCK.per(7), wait="4s"):
        pytest.fail("The lock was taken from a living holder.")
    os.kill(holder["pid"], signal.SIGKILL)
    with scheduler.take(LOCK.per(7), wait="4s"):
        assert scheduler.quota("token", key=7).running == 1


def test_a_cap_holds_through_a_restart_of_a_redis_that_keeps_its_data(redis_program, tmp_path):
    source = """
        API = Quota("api", cap="5/h")

        @scheduler.app.task(name="send")
        def send():
            try:
                with scheduler.take(API.per("tenant")):
                    note(is_granted=True)
            except RetryAfter:
                note(is_granted=False)
    """
    with (
        RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server,
        Deployment(tmp_path, server.url) as deployment,
    ):
        scheduler, _ = start(deployment, source, lease="1m", processes=1)
        send(scheduler, "send", 3)
        wait_for(lambda: len(deployment.notes()) == 3, "the first tasks")
        wait_for(lambda: not server.client.exists("unacked"), "their acknowledgements")
        server.stop()
        server.start()
        send(scheduler_of(deployment), "send", 4)
        wait_for(lambda: len(deployment.notes()) == 7, "the tasks after the restart")
        assert [note["is_granted"] for note in deployment.notes()] == [True] * 5 + [False] * 2


HANDLERS = {
    "plain": """
        @scheduler.fleet("shop", every="1d", timeout="500ms", retries=0)
        def shop(account):
            with scheduler.take(LOCK, wait="1m"):
                note()
                time.sleep(600)
    """,
    "async": """
        @scheduler.fleet("shop", every="1d", timeout="500ms", retries=0)
        async def shop(account):
            async with scheduler.take(LOCK, wait="1m"):
                note()
                await asyncio.sleep(600)
    """,
}


def time_out_a_call(scheduler):
    fleet = scheduler.get_fleet("shop")
    fleet.add([1])
    fleet.refresh_now(1)
    assert "Timed out" in wait_for(lambda: fleet.describe(1).error, "the call to time out")


# The lease outlasts these two tests, so only the call itself can give its place back.


@pytest.mark.parametrize("kind", HANDLERS)
def test_a_holder_that_times_out_gives_its_place_back(deployment, kind):
    scheduler, _ = start(deployment, HANDLERS[kind], lease="10m", processes=1)
    time_out_a_call(scheduler)
    assert deployment.notes()
    wait_for(lambda: is_granted(scheduler, LOCK), "the lock to be free", 5)


@pytest.mark.parametrize("kind", HANDLERS)
def test_a_waiter_that_times_out_leaves_the_line_and_is_never_given_a_place(deployment, kind):
    scheduler, _ = start(deployment, HANDLERS[kind], lease="10m", processes=1)
    with scheduler.take(LOCK):
        time_out_a_call(scheduler)
        wait_for(lambda: not scheduler.quota("token").waiting, "the waiter to leave", 5)
    assert is_granted(scheduler, LOCK)
    assert not deployment.notes()


def test_tasks_on_a_gevent_worker_share_a_rate_and_a_lock_without_blocking_others(deployment):
    if not importlib.util.find_spec("gevent"):
        pytest.skip("gevent is not installed")
    source = """
        API = Quota("api", rate="10/s")

        @scheduler.app.task(name="send")
        def send():
            with scheduler.take(API, LOCK, wait="30s"):
                began = time.time()
                time.sleep(0.02 if began % 1 < 0.5 else 0.15)
                note(event="sent", began=began)

        @scheduler.app.task(name="other")
        def other():
            note(event="other")
    """
    deployment.write("shop", HEADER + textwrap.dedent(source))
    deployment.worker("--pool", "gevent", processes=30)
    scheduler = scheduler_of(deployment)
    with scheduler.take(LOCK):
        send(scheduler, "send", 24)
        wait_for(lambda: scheduler.quota("token").waiting == 24, "every task to wait")
        send(scheduler, "other")
        wait_for(lambda: deployment.notes(event="other"), "a task to run beside the waiters")
        assert not deployment.notes(event="sent")
    wait_for(lambda: len(deployment.notes(event="sent")) == 24, "every task")
    sent = deployment.notes(event="sent")
    assert all(earlier["at"] < later["began"] for earlier, later in pairwise(sent))
    assert most_in_any_window([note["began"] for note in sent], 1) <= 10


CROSSED_HANDLERS = {
    "plain": """
        @scheduler.fleet("shop", every="1d", concurrency=4)
        def shop(account):
            with scheduler.take(LOCK.per(account.id), wait="1s"):
                time.sleep(0.3)
                with timed(account), scheduler.take(LOCK.per(3 - account.id), wait="1s"):
                    note(event="both", id=account.id)
    """,
    "async": """
        @scheduler.fleet("shop", every="1d", concurrency=4)
        async def shop(account):
            async with scheduler.take(LOCK.per(account.id), wait="1s"):
                await asyncio.sleep(0.3)
                with timed(account):
                    async with scheduler.take(LOCK.per(3 - account.id), wait="1s"):
                        note(event="both", id=account.id)
    """,
}


@pytest.mark.parametrize("kind", CROSSED_HANDLERS)
def test_calls_that_take_two_locks_in_opposite_order_wait_no_longer_and_both_succeed(
    deployment, kind
):
    source = """
        @contextlib.contextmanager
        def timed(account):
            began = time.time()
            try:
                yield
            except RetryAfter:
                note(event="put off", id=account.id, waited=time.time() - began)
                raise
    """
    scheduler, _ = start(deployment, source + CROSSED_HANDLERS[kind], lease="10m", processes=1)
    fleet = scheduler.get_fleet("shop")
    fleet.pause()
    fleet.add([1, 2])
    fleet.refresh_now(1)
    fleet.refresh_now(2)
    fleet.resume()
    deployment.beat()
    wait_for(lambda: len(deployment.notes(event="both")) == 2, "both accounts to succeed")
    waits = [note["waited"] for note in deployment.notes(event="put off")]
    assert 1 <= len(waits) <= 2
    assert max(waits) < 1.5
    assert not fleet.status().failed
