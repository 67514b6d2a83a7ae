import time
from datetime import timedelta

import pytest

from acctsched.jobs.definition import source_job
from tests.examples.support import copy_example, id_not_due_soon, post_webhook, run, scheduler_at
from tests.support.servers import free_port
from tests.support.waiting import wait_for

SETTINGS = """
from shop.settings import *

CELERY_ACCTSCHED_TICK = "1s"
"""

DATABASE_BEAT = """
INSTALLED_APPS += ["django_celery_beat"]
CELERY_BEAT_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"
"""

# One alias for each way that Django can keep a connection, each visible in pg_stat_activity.
REDBEAT_AND_ALIASES = """
CELERY_BEAT_SCHEDULER = "redbeat.RedBeatScheduler"
CELERY_REDBEAT_REDIS_URL = os.environ["CELERY_BROKER_URL"]
CELERY_IMPORTS = ["probes"]

for alias, options in {
    "brief": {},
    "checked": {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True},
    "kept": {"CONN_MAX_AGE": None},
}.items():
    DATABASES[alias] = DATABASES["default"] | options | {"OPTIONS": {"application_name": alias}}
"""

PROBES = """
import asyncio
from asgiref.sync import sync_to_async
from django.db import connections
from ledger import note
from shop.celery import scheduler
from shop.models import Customer

async_calls = []

def query(fleet, account):
    for alias in ("brief", "checked", "kept"):
        try:
            with connections[alias].cursor() as cursor:
                cursor.execute("SELECT pg_backend_pid()")
                note(fleet=fleet, id=account.id, alias=alias, backend=cursor.fetchone()[0])
        except Exception:
            note(fleet=fleet, failed=alias)
            raise

@scheduler.fleet("plain", every="1s")
def plain(account):
    query("plain", account)

@scheduler.fleet("threaded", every="1s", concurrency=3)
def threaded(account):
    query("threaded", account)

@scheduler.fleet("async", every="1s")
async def on_the_loop(account):
    await sync_to_async(query)("async", account)
    async_calls.append(account.id)

@scheduler.fleet("iterating", every="1s")
async def iterating(account):
    try:
        async for customer in Customer.objects.order_by("pk").aiterator(chunk_size=1):
            # Holds its cursor until another fleet has begun a batch on the same connection.
            enough = len(async_calls) + 7
            while customer.pk == 1 and len(async_calls) < enough:
                await asyncio.sleep(0.02)
    except Exception:
        note(fleet="iterating", failed="default")
        raise
    note(fleet="iterating", last_row=customer.pk)

iterating.source(every="1h")(lambda: [1])
for fleet in (plain, threaded, on_the_loop):
    fleet.source(every="1h")(lambda: range(6))
"""
ADD_CUSTOMER = "INSERT INTO shop_customer (id, active, plan) VALUES (%s, true, 'free') RETURNING id"
PROBE_FLEETS = ("plain", "threaded", "async")
PROBE_THREADS = 1 + 3 + 1


@pytest.fixture
def django_shop(postgres, deployment):
    def set_up(settings):
        copy_example("django_shop", deployment)
        deployment.write("local_settings", SETTINGS + settings)
        del deployment.env["ACCTSCHED_TICK"]  # so that the namespaced setting has to work
        deployment.env |= postgres.env | {"DJANGO_SETTINGS_MODULE": "local_settings"}
        run(deployment, "manage.py", "migrate")
        return scheduler_at(deployment, "django-shop")

    return set_up


def test_under_django_celery_beat_the_queryset_fills_the_fleet_and_a_webhook_refreshes_a_new_row(
    django_shop, deployment, postgres
):
    def refreshed():
        return postgres.column("SELECT id FROM shop_customer WHERE refreshed_at IS NOT NULL")

    scheduler = django_shop(DATABASE_BEAT)
    run(deployment, "manage.py", "add_customers", "120")
    postgres.column("UPDATE shop_customer SET active = false WHERE id = 7 RETURNING id")
    port = free_port()
    deployment.start("manage", "runserver", "--noreload", f"127.0.0.1:{port}")
    deployment.beat("shop")
    deployment.worker(app="shop", module=None, processes=1)

    wait_for(lambda: len({each % 60 for each in refreshed()}) >= 2, "two regular turns")
    assert set(scheduler.get_fleet("customers")) == set(range(1, 121)) - {7}
    assert "acctsched.tick" in postgres.column("SELECT task FROM django_celery_beat_periodictask")

    assert [post_webhook(port, each) for each in (7, 999, 10**30)] == [404, 404, 404]
    new_id = id_not_due_soon(scheduler)
    postgres.column(ADD_CUSTOMER, new_id)
    assert post_webhook(port, new_id) == 202
    wait_for(lambda: new_id in refreshed(), "the webhook's refresh")


def test_changing_a_plan_in_the_database_changes_the_period_and_keeps_the_cursor(
    django_shop, deployment, postgres
):
    def account():
        return customers.describe(customer_id)

    scheduler = django_shop("")
    run(deployment, "manage.py", "makemigrations", "--check")
    customer_id = id_not_due_soon(scheduler)
    postgres.column(ADD_CUSTOMER, customer_id)
    deployment.beat("shop")
    deployment.worker(app="shop", module=None, processes=1)
    wait_for(lambda: [each for each in scheduler.fleets() if customer_id in each], "the source")
    customers = scheduler.get_fleet("customers")
    customers.refresh_now(customer_id)
    free = wait_for(lambda: account().cursor and account(), "a first refresh")
    assert free.slots == 60

    # Only the source can find a change that Django did not make.
    postgres.column("UPDATE shop_customer SET plan = 'pro' RETURNING id")
    customers.pause()
    scheduler.run_now(source_job("customers"))
    pro = wait_for(lambda: account().slots == 10 and account(), "the source to run again")
    assert pro.cursor >= free.cursor
    assert pro.last_success >= free.last_success

    customers.resume()
    later = wait_for(lambda: account().cursor > pro.cursor and account(), "a turn of the new plan")
    assert later.next_due - later.last_success <= timedelta(seconds=10)

    # With the source paused, only the save can make this change.
    scheduler.pause(source_job("customers"))
    run(deployment, "manage.py", "set_plan", str(customer_id), "free")
    wait_for(lambda: account().slots == 60, "the saved plan")
    assert account().cursor >= later.cursor

    # An instance that was read before that change still has the old plan, and does not save it.
    outdated = f"Customer(pk={customer_id}, plan='pro').save(update_fields=['active'])"
    run(deployment, "manage.py", "shell", "-c", f"from shop.models import Customer; {outdated}")
    assert account().slots == 60


def test_under_redbeat_no_kind_of_handler_leaks_a_connection_or_keeps_a_dropped_one(
    django_shop, deployment, postgres, redis_server
):
    def backends(alias):
        query = "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
        return set(postgres.column(query, alias))

    def successes(fleet):
        return deployment.notes(fleet=fleet, alias="kept")

    def come_to_rest():
        for fleet in PROBE_FLEETS:
            scheduler.get_fleet(fleet).pause()
        wait_for(lambda: not any(map(is_running, PROBE_FLEETS)), "calls to end")
        wait_for(lambda: not backends("brief"), "idle threads to close connections")
        assert 0 < len(backends("kept")) <= PROBE_THREADS
        assert 0 < len(backends("checked")) <= PROBE_THREADS

    def is_running(name):
        return any(scheduler.get_fleet(name).describe(each).running for each in range(6))

    def has_recovered(name):
        ids = {note["id"] for note in successes(name) if note["at"] > dropped_at}
        return ids == set(range(6)) and not list(scheduler.get_fleet(name).errors())

    scheduler = django_shop(REDBEAT_AND_ALIASES)
    deployment.write("probes", PROBES)
    run(deployment, "manage.py", "add_customers", "2")
    deployment.beat("shop")
    deployment.worker(app="shop", module=None, processes=1)

    wait_for(lambda: all(len(successes(each)) >= 12 for each in PROBE_FLEETS), "two sweeps")
    assert wait_for(lambda: deployment.notes(fleet="iterating"), "a read")[0].get("last_row") == 2
    assert redis_server.client.exists("redbeat:acctsched.tick")
    come_to_rest()
    dropped = backends("kept")
    # Celery itself closes a plain handler's connections around each task.
    assert {note["backend"] for note in successes("threaded") + successes("async")} <= dropped

    for backend in dropped | backends("checked"):
        assert postgres.column("SELECT pg_terminate_backend(%s, 10000)", backend) == [True]
    dropped_at = time.time()
    for fleet in PROBE_FLEETS:
        scheduler.get_fleet(fleet).resume()
    wait_for(lambda: all(map(has_recovered, PROBE_FLEETS)), "every account to succeed again")
    come_to_rest()

    failures = [note["failed"] for note in deployment.notes() if "failed" in note]
    assert set(failures) == {"kept"}
    assert len(failures) <= PROBE_THREADS
    assert len({note["pid"] for note in deployment.notes()}) == 1


POOL = """
CELERY_IMPORTS = ["pooled"]
DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 4}}
"""

POOLED = """
from django.db import connection
from ledger import note
from shop.celery import scheduler

@scheduler.fleet("pooled", every="1s", concurrency=20, breaker=False)
def pooled(account):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(0.4)")
    note(id=account.id)

pooled.source(every="1s")(lambda: range(20))
"""


def test_threads_share_djangos_pool_while_other_tasks_come_and_go(django_shop, deployment):
    scheduler = django_shop(POOL)
    deployment.write("pooled", POOLED)
    deployment.beat("shop")
    deployment.worker(app="shop", module=None, processes=1)
    fleet = scheduler.get_fleet("pooled")
    wait_for(lambda: len(deployment.notes()) >= 40 or fleet.status().failed, "two rounds")
    assert fleet.status().failed == 0
