"""A worker outlives what happens to its broker."""

from datetime import timedelta

from tests.support.shops import scheduler_of, write_shop
from tests.support.waiting import wait_for

UNTIL_TOLD = """
    note(id=account.id)
    while not os.path.exists("go on"):
        time.sleep(0.02)
"""


def start_a_call(deployment):
    fleet = write_shop(deployment, 'every="1d"', UNTIL_TOLD, ids=[1])
    worker = deployment.worker(processes=1)
    deployment.beat()
    wait_for(lambda: scheduler_of(deployment).status().last_tick, "a tick")
    fleet.refresh_now(1)
    wait_for(deployment.notes, "the call")
    return worker


def assert_works_on(deployment, worker):
    scheduler = scheduler_of(deployment)
    later = scheduler.status().now + timedelta(seconds=2)
    wait_for(lambda: worker.poll() is not None or scheduler.status().last_tick > later, "ticks")
    assert worker.poll() is None, deployment.output(worker)


def test_a_task_that_ends_after_the_broker_connection_was_lost(deployment, redis_server):
    worker = start_a_call(deployment)
    redis_server.client.client_kill_filter(_type="pubsub")
    wait_for(lambda: deployment.output(worker).count("Connected to") > 1, "a new connection")
    (deployment.folder / "go on").touch()
    assert_works_on(deployment, worker)


def test_a_broker_that_is_out_of_memory_for_a_while(deployment, redis_server):
    worker = start_a_call(deployment)
    redis_server.client.config_set("maxmemory", 1)
    (deployment.folder / "go on").touch()
    wait_for(lambda: "CRITICAL" in deployment.output(worker), "a refused acknowledgement")
    redis_server.client.config_set("maxmemory", 0)
    assert_works_on(deployment, worker)
