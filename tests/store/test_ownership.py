"""Which data each of the apps that share one Redis and key prefix finds."""

import pytest
from celery import Celery

from acctsched import Scheduler
from acctsched.celery_integration import worker_files
from acctsched.errors import IncompatibleStore

META = "acctsched:{s}:meta"


@pytest.fixture
def app(redis_server):
    def make(name="shop", *, prefix="", queue="celery", declares=True, **settings):
        made = Celery(name, set_as_current=False, broker=redis_server.url)
        made.conf.update(task_default_queue=queue, **settings)
        made.conf.broker_transport_options = {"global_keyprefix": prefix}
        scheduler = Scheduler(made)
        if declares:
            scheduler.fleet("shop", every="15m")(print)
        return scheduler

    return make


@pytest.fixture
def tick_as_worker(monkeypatch):
    def tick(scheduler):
        with monkeypatch.context() as patch:
            patch.setattr(worker_files, "is_worker", lambda: True)
            scheduler.tick()

    return tick


@pytest.fixture
def released(app, redis_server):
    """Data as release 0.1.0 left it, which records no owner."""
    shop(app()).add([1])
    redis_server.client.hdel(META, "owner")


def shop(scheduler):
    return scheduler.get_fleet("shop")


@pytest.mark.parametrize("other", [{"prefix": "staging:"}, {"name": "billing", "queue": "billing"}])
def test_the_first_app_keeps_the_prefix_and_another_gets_its_own(app, other):
    first, second = app(), app(**other)
    assert (len(shop(first)), len(shop(second))) == (0, 0)
    shop(first).add([1])
    shop(second).add([2])
    assert (list(shop(app())), list(shop(app(**other)))) == ([1], [2])
    assert first.key_prefix == "acctsched" != second.key_prefix


def test_a_client_finds_the_only_app_and_takes_nothing_from_it(app, tick_as_worker):
    client = app(None, declares=False)
    client.schedule_every("report", "report", every="1h")
    owner = app(queue="mine", prefix="prod:")
    tick_as_worker(owner)
    shop(owner).add([1])
    assert (owner.pending(), list(shop(client))) == (["report"], [1])


def test_a_client_follows_its_own_app_once_that_has_data(app):
    shop(app("billing", queue="billing")).add([1])
    client = app(declares=False)
    assert list(shop(client)) == [1]
    shop(app()).add([2])
    assert list(shop(client)) == [2]


def test_apps_stay_apart_when_redis_has_lost_their_data(app, redis_server):
    first, second = app(), app(prefix="staging:")
    for order in ((first, second), (second, first)):
        redis_server.client.flushall()
        for scheduler in order:
            shop(scheduler).add([1 if scheduler is first else 2])
        assert (list(shop(app())), list(shop(app(prefix="staging:")))) == ([1], [2])


@pytest.mark.parametrize("cause", ["task_default_queue", "virtual host"])
def test_the_same_app_with_new_settings_may_read_until_it_is_made_the_owner(
    app, redis_server, tick_as_worker, cause
):
    other_broker = {"acctsched_redis_url": redis_server.url, "broker_url": "memory:///staging"}
    changed = {"queue": "new"} if cause == "task_default_queue" else other_broker
    label = "new" if cause == "task_default_queue" else "staging/celery"
    shop(before := app()).add([1])
    after = app(**changed)
    assert list(shop(after)) == [1]
    with pytest.raises(IncompatibleStore, match=f"{cause}.*acctsched_owner='{label}'"):
        shop(after).add([2])

    tick_as_worker(app(**changed, acctsched_owner=label))
    assert shop(after).add([2]) == 1
    with pytest.raises(IncompatibleStore):
        shop(before).add([3])


def test_released_data_goes_to_the_only_app_on_its_broker(app, released, tick_as_worker):
    production = app(prefix="prod:")
    production.app.send_task("declares its queue")
    tick_as_worker(production)
    assert (production.ownership_problem(), list(shop(production))) == (None, [1])

    # Some of that data may be this app's, so it is not sent elsewhere in silence.
    staging = app(prefix="staging:")
    assert list(shop(staging)) == [1]
    with pytest.raises(IncompatibleStore, match="global_keyprefix is 'prod:'"):
        tick_as_worker(staging)


def test_released_data_on_a_shared_broker_is_run_only_by_the_named_owner(
    app, released, tick_as_worker
):
    for prefix in ("prod:", "staging:"):
        app(prefix=prefix).app.send_task("declares its queue")
    for prefix in ("prod:", "staging:"):
        scheduler = app(prefix=prefix)
        with pytest.raises(IncompatibleStore, match=f"acctsched_owner='{prefix}celery'"):
            tick_as_worker(scheduler)
        assert scheduler.ownership_problem()
        assert list(shop(scheduler)) == [1]

    for prefix, ids in (("prod:", [1]), ("staging:", [])):
        tick_as_worker(scheduler := app(prefix=prefix, acctsched_owner="prod:celery"))
        assert list(shop(scheduler)) == list(shop(app(prefix=prefix))) == ids


def test_a_mistyped_owner_hides_nothing(app, tick_as_worker):
    shop(app()).add([1])
    mistyped = app(acctsched_owner="celry")
    with pytest.raises(IncompatibleStore, match="label is 'celery'"):
        tick_as_worker(mistyped)
    assert list(shop(mistyped)) == list(shop(app())) == [1]


def test_an_app_with_a_prefix_of_its_own_keeps_its_data_through_a_new_queue(app, tick_as_worker):
    shop(app()).add([1])
    shop(billing := app("billing", queue="old")).add([2])
    advice = f"acctsched_key_prefix='{billing.key_prefix}' and acctsched_owner='new'"
    for settings in ({}, {"acctsched_owner": "new"}):
        with pytest.raises(IncompatibleStore, match=advice):
            tick_as_worker(app("billing", queue="new", **settings))

    settings = {"acctsched_key_prefix": billing.key_prefix, "acctsched_owner": "new"}
    tick_as_worker(renamed := app("billing", queue="new", **settings))
    assert (list(shop(renamed)), list(shop(app()))) == ([2], [1])


@pytest.mark.parametrize("staging_is_first", [True, False])
def test_a_web_process_that_declares_nothing_schedules_only_for_its_own_environment(
    app, tick_as_worker, staging_is_first
):
    if staging_is_first:
        tick_as_worker(app(prefix="staging:"))
    app(declares=False).schedule_every("report", "report", every="1h")
    for prefix, jobs in (("staging:", []), ("", ["report"])):
        tick_as_worker(scheduler := app(prefix=prefix))
        assert scheduler.pending() == jobs


def test_a_web_process_on_another_virtual_host_cannot_schedule_for_the_owner(app, redis_server):
    shop(app()).add([1])
    other_broker = {"acctsched_redis_url": redis_server.url, "broker_url": "memory:///staging"}
    with pytest.raises(IncompatibleStore):
        app(declares=False, **other_broker).call_soon("report")
