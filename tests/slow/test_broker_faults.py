"""A worker outlives what happens to its broker."""

import json
import logging
from datetime import timedelta
from types import SimpleNamespace

import kombu
import pytest
import redis
from kombu.transport.redis import Channel

from acctsched.celery_integration.reconnect import SurviveBrokerLoss
from tests.celery_app.support import OwnApp, from_celery
from tests.support.fleets import new_scheduler
from tests.support.shops import scheduler_of, write_shop
from tests.support.waiting import wait_for


@pytest.fixture
def lost(redis_server):
    """A consumer whose connection was collected while it held a message, as Celery leaves it."""
    connection = kombu.Connection(redis_server.url)
    queue = connection.SimpleQueue("held")
    queue.put("not yet acknowledged")
    message = queue.get(timeout=5)
    other = connection.SimpleQueue("idle", channel=connection.channel())
    with pytest.raises(other.Empty):
        other.get(timeout=0.01)  # leaves a read pending on both channels
    redis_server.stop()
    connection.collect()
    return SimpleNamespace(
        connection=connection,
        connection_errors=connection.connection_errors,
        call_soon_ack=lambda answer, *arguments: answer(*arguments),
        message=message,
        pool=None,
        app=new_scheduler().app,
    )


def acknowledge(consumer):
    answer = consumer.message.ack_log_error
    consumer.call_soon_ack(answer, logging.getLogger(), consumer.connection_errors)


@from_celery(5, 7)
def test_kombu_still_fails_on_a_collected_connection(lost):
    with pytest.raises(AttributeError):
        lost.connection.close()
    with pytest.raises(AttributeError):
        acknowledge(lost)


def test_closing_and_acknowledging_on_a_collected_connection_are_forgiven(lost):
    SurviveBrokerLoss(lost).start(lost)
    lost.connection.close()
    acknowledge(lost)
    assert not lost.message.acknowledged


def test_a_worker_goes_on_after_its_broker_was_out_of_memory(deployment, redis_server):
    body = """
        note(id=account.id)
        while not os.path.exists("go on"):
            time.sleep(0.02)
    """
    fleet, scheduler = write_shop(deployment, 'every="1d"', body, ids=[1]), scheduler_of(deployment)
    worker = deployment.worker(processes=1)
    deployment.beat()
    wait_for(lambda: scheduler.status().last_tick, "a tick")
    fleet.refresh_now(1)
    wait_for(deployment.notes, "the call")

    redis_server.client.config_set("maxmemory", 1)
    (deployment.folder / "go on").touch()
    deployment.wait_for_output(worker, "Couldn't ack")
    redis_server.client.config_set("maxmemory", 0)
    later = scheduler.status().now + timedelta(seconds=2)
    wait_for(lambda: scheduler.status().last_tick > later, "more ticks")


def test_a_process_whose_result_is_half_read_when_the_broker_drops_gets_more_tasks(deployment):
    source = """
    import redis

    @app.task(name="fails")
    def fails():
        broker = redis.Redis.from_url(app.conf.broker_url)

        def drop_connections():
            broker.client_kill_filter(_type="normal")
            os.kill(os.getppid(), signal.SIGCONT)

        while broker.exists("unacked"):  # The worker has not yet seen this task start.
            time.sleep(0.02)
        # The worker then wakes to a full pipe and, after that, to its lost connection.
        os.kill(os.getppid(), signal.SIGSTOP)
        threading.Timer(1, drop_connections).start()
        raise ValueError("long" * 100_000)

    @app.task(name="own")
    def own():
        note()
    """
    app = OwnApp(deployment, source)
    worker = app.worker(processes=1)
    app.evaluate("fails.delay().id")
    deployment.wait_for_output(worker, "Connection to broker lost")
    app.evaluate("own.delay().id")
    wait_for(deployment.notes, "the next task", 15)


def test_a_worker_tries_its_broker_several_times_a_step_and_gives_up_no_sooner(
    deployment, redis_server
):
    worker = OwnApp(deployment, "app.conf.broker_connection_max_retries = 1").worker(processes=1)
    redis_server.stop()
    wait_for(lambda: deployment.output(worker).count("Trying again") >= 8, "eight tries")
    assert "Trying again in" not in deployment.output(worker)
    redis_server.start()
    wait_for(lambda: deployment.output(worker).count("Connected to redis") == 2, "it to reconnect")


def test_a_worker_reconnects_while_an_exited_process_is_not_yet_reaped(deployment, redis_server):
    source = """
    @signals.worker_ready.connect
    def leave_as_celery_does_on_seeing_an_exit(sender, **_):
        pool = sender.pool._pool
        pool._untrack_child_process(pool._pool[0], sender.hub)
        note(event="ready")

    @app.task(name="own")
    def own():
        note(event="own")
    """
    app = OwnApp(deployment, source)
    worker = app.worker(processes=1)
    wait_for(deployment.notes, "the worker")
    redis_server.stop()
    deployment.wait_for_output(worker, "Connection to broker lost")
    redis_server.start()
    app.evaluate("own.delay().id")
    wait_for(lambda: deployment.notes(event="own") or worker.poll() is not None, "the next task")
    assert worker.poll() is None


def test_a_job_is_sent_again_if_the_broker_reconnects_as_it_is_published(redis_server, monkeypatch):
    scheduler = new_scheduler(broker_url=redis_server.url)
    # In a queue of its own, which is declared only as the run is published.
    scheduler.schedule("report", "report", at_step=0, options={"queue": "reports"})
    declare, drops = Channel._size, [redis.ConnectionError()]

    def drop_once(channel, queue):
        if drops:
            raise drops.pop()
        return declare(channel, queue)

    monkeypatch.setattr(Channel, "_size", drop_once)
    scheduler.tick()
    assert not drops
    assert (scheduler.describe("report").state, scheduler.describe("report").error) == (
        "running",
        None,
    )


def test_a_queue_that_celery_refuses_holds_up_no_other_fleet(redis_server):
    scheduler = new_scheduler(
        broker_url=redis_server.url, task_create_missing_queues=False, acctsched_tick=1
    )
    for name, queue in (("a", None), ("b", "unknown"), ("c", None)):
        scheduler.fleet(name, every="1s", queue=queue)(print).add([1])
    step = scheduler.step
    wait_for(lambda: scheduler.step > step, "the next step")
    scheduler.tick()
    sent = (json.loads(each)["headers"] for each in redis_server.client.lrange("celery", 0, -1))
    assert sorted(headers["argsrepr"] for headers in sent) == ["('a', 0)", "('c', 0)"]


def test_each_fleet_gets_a_wake_up_before_any_gets_its_second(redis_server):
    scheduler = new_scheduler(broker_url=redis_server.url, acctsched_tick=1)
    for name in "abc":
        scheduler.fleet(name, every="1s")(print).add(range(3))
    step = scheduler.step
    wait_for(lambda: scheduler.step > step, "the next step")
    scheduler.tick()
    sent = (json.loads(each)["headers"] for each in redis_server.client.lrange("celery", 0, -1))
    assert [headers["argsrepr"][2] for headers in sent][::-1] == list("abcabcabc")
