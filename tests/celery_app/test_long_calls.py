"""`should_stop` and Django's caches, on real workers."""

import pytest

from tests.celery_app.support import OwnApp
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

STOPPING = """
def plain(account):
    note(began=account.id)
    while not account.should_stop:
        time.sleep(0.02)
    account.cursor = "stopped"

async def on_the_loop(account):
    note(began=account.id)
    while not account.should_stop:
        await asyncio.sleep(0.02)
    account.cursor = "stopped"

options = dict(every="30d", timeout="5m", first_run="now")
scheduler.fleet("inline", **options)(plain)
scheduler.fleet("threads", concurrency=5, **options)(plain)
scheduler.fleet("async", **options)(on_the_loop)
"""


def test_calls_stop_for_a_park_a_removal_a_pause_and_a_shutdown(deployment):
    worker = OwnApp(deployment, STOPPING).start(processes=3)
    inline, threads, on_loop = map(
        scheduler_of(deployment).get_fleet, ("inline", "threads", "async")
    )
    threads.add([1, 2])
    on_loop.add([3, 4, 5])
    wait_for(lambda: len(deployment.notes()) == 5, "the calls on pools")
    inline.add([6])
    wait_for(lambda: deployment.notes(began=6), "the inline call")

    on_loop.park(3, "closed")
    on_loop.remove([4])
    threads.pause()
    wait_for(lambda: on_loop.describe(3).cursor, "the parked account's call to stop")
    wait_for(lambda: all(threads.describe(each).cursor for each in (1, 2)), "the paused calls")
    assert (on_loop.describe(5).cursor, inline.describe(6).cursor) == (None, None)

    worker.terminate()
    worker.wait(60)
    for fleet, each in [(threads, 1), (threads, 2), (on_loop, 3), (on_loop, 5), (inline, 6)]:
        account = fleet.describe(each)
        assert (account.cursor, account.last_success, account.failures) == ("stopped", None, 0)


def test_calls_share_their_runners_connection_to_djangos_cache(deployment):
    pytest.importorskip("django")
    source = f"""
    import django
    from django.conf import settings

    backend = "django.core.cache.backends.redis.RedisCache"
    caches = dict(default=dict(BACKEND=backend, LOCATION={deployment.redis_url!r}))
    settings.configure(CACHES=caches | dict(faulty=dict(BACKEND="missing.Cache")))
    django.setup()

    def connection():
        from django.core.cache import cache

        return cache._cache.get_client().client_id()

    def plain(account):
        note(kind=account.id // 100, connection=connection())

    async def on_the_loop(account):
        plain(account)

    options = dict(every="30d", first_run="now")
    scheduler.fleet("0", **options)(plain)
    scheduler.fleet("1", concurrency=2, **options)(plain)
    scheduler.fleet("2", concurrency=2, **options)(on_the_loop)
    """
    OwnApp(deployment, source).start(processes=1)
    for kind in range(3):
        scheduler_of(deployment).get_fleet(str(kind)).add(range(kind * 100, kind * 100 + 100))
    wait_for(lambda: len(deployment.notes()) == 300, "the calls")
    for kind in range(3):
        assert len({note["connection"] for note in deployment.notes(kind=kind)}) < 20
