import asyncio
import contextvars
import inspect
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import kombu.pools
import pytest
import redis
from celery import Celery, shared_task

from acctsched import Fleet, Quota, Scheduler
from acctsched.api.aio import AsyncScheduler
from acctsched.errors import InvalidInput, NotFound
from acctsched.fleets.aio import AsyncFleet, AsyncSurvey
from acctsched.fleets.status.survey import Survey
from acctsched.runtime.awaitables import Stream
from acctsched.testing import simulate
from tests.support.fleets import failing, new_scheduler

# These use no Redis, but for `take`, which has `async with`.
NEED_NO_AWAITABLE_FORM = {
    Fleet: {"aio", "source"},
    Scheduler: {
        *("aio", "around_call", "fleet", "job", "of", "on", "on_shutdown", "on_startup"),
        *("queues", "setting_faults", "settings", "take", "tick_queue"),
    },
    Survey: set(),
}
FORMS = [(Fleet, AsyncFleet), (Scheduler, AsyncScheduler), (Survey, AsyncSurvey)]


def methods_to_await(blocking):
    public = {name for name in dir(blocking) if not name.startswith("_")}
    return public - NEED_NO_AWAITABLE_FORM[blocking]


def run(function):
    """Run an async function, and fail if its loop's thread sends anything to Redis."""
    loop_thread, send = threading.current_thread(), redis.Connection.send_packed_command

    def send_unless_on_loop(connection, *args, **kwargs):
        assert threading.current_thread() is not loop_thread, "Redis was used on the loop"
        return send(connection, *args, **kwargs)

    with mock.patch.object(redis.Connection, "send_packed_command", send_unless_on_loop):
        return asyncio.run(function())


@pytest.mark.parametrize(("blocking", "form"), FORMS)
def test_each_method_that_uses_redis_has_an_awaitable_form(blocking, form):
    assert methods_to_await(blocking) - set(dir(form)) == set()

    for name in methods_to_await(blocking) - {"bulk"}:
        method = getattr(blocking, name)
        original = inspect.signature(method.fget if isinstance(method, property) else method)
        awaited = getattr(form, name)
        assert list(inspect.signature(awaited).parameters) == list(original.parameters), name
        is_lazy = "Iterator" in str(original.return_annotation)
        assert inspect.iscoroutinefunction(awaited) != is_lazy, name


def test_a_fleet_is_edited_and_read_without_using_redis_on_the_loop(recorded, sim):
    shop, other = recorded(), recorded(name="other")
    fleet = shop.fleet.aio

    async def use():
        assert await fleet.add(range(5)) == 5
        assert await fleet.move([3], other.fleet) == await fleet.move([4], other.fleet.aio) == 1
        assert (await fleet.count(), await fleet.id_type()) == (3, int)
        assert [await fleet.contains(2), await fleet.contains(3)] == [True, False]
        assert [each async for each in fleet] == await fleet.ids() == [0, 1, 2]
        assert await fleet.refresh_now(2, force=True) == sim.now
        assert (await fleet.describe(2)).requested
        with pytest.raises(NotFound, match="Account 9 is not in fleet 'shop'"):
            await fleet.describe(9)

    run(use)
    sim.advance("1s")
    assert shop.ids_at(0) == [2]


def test_a_lazy_list_is_awaited_whole_or_read_in_chunks(recorded, sim):
    shop = recorded(range(450), every="1m", act=failing(*range(450)), breaker=False, retries=0)
    sim.advance("1m")

    async def use():
        errors = shop.fleet.aio.errors()
        assert sorted(each.id for each in await errors) == list(range(450))
        seen = []
        async for each in errors:
            seen.append(each.id)
            if len(seen) == 1:
                await shop.fleet.aio.remove(range(450))
        assert len(seen) == 200
        with pytest.raises(InvalidInput, match="not the id of a cause"):
            await shop.fleet.aio.parked("why")

    run(use)


def test_what_the_scheduler_returns_is_awaitable_too(scheduler, recorded, sim):
    recorded(range(3), quota=Quota("api", rate="10/s"))
    sim.advance("15m")

    async def use():
        aio = scheduler.aio
        assert (await aio.now(), await aio.step()) == (sim.now, 15)
        assert (await aio.key_prefix()).startswith("acctsched")
        assert await (await aio.get_fleet("shop")).count() == 3
        assert [(each.name, await each.count()) for each in await aio.fleets()] == [("shop", 3)]
        assert await (await aio.survey()).stale() == {"shop": []}
        await aio.set_limit("api", key="eu", rate="1/s")
        assert isinstance(keys := aio.overridden_keys("api"), Stream)
        assert [each.key for each in await keys] == ["eu"]

    run(use)


def test_a_bulk_is_stored_only_if_its_block_ends_well(scheduler, sim):
    async def schedule(name, error=None, **options):
        async with scheduler.aio.bulk(**options) as jobs:
            jobs.schedule_every(name, "report", "1h")
            if error:
                raise error
        return jobs

    async def use():
        with pytest.raises(KeyError):
            await schedule("failed", KeyError())
        await schedule("tried", dry_run=True)
        ended = await schedule("stored")
        with pytest.raises(InvalidInput, match="This bulk has ended"):
            ended.schedule_every("late", "report", "1h")
        assert await scheduler.aio.pending() == ["stored"]

    run(use)


def test_a_shared_task_is_that_of_the_schedulers_app():
    class Renaming(Celery):
        def gen_task_name(self, name, module):
            return f"renamed.{name}"

    scheduler, calls = Scheduler(Renaming(set_as_current=False)), []

    @shared_task
    def greet_from_async_code(name):
        calls.append(name)

    with simulate(scheduler) as sim:
        asyncio.run(scheduler.aio.call_soon(greet_from_async_code, name="Ada"))
        sim.advance("1s")
    assert calls == ["Ada"]


def test_an_async_handler_awaits_another_fleet(scheduler, recorded, sim):
    orders = recorded(name="orders", every="1h")

    @scheduler.fleet("shops", every="1m")
    async def shops(account):
        await orders.fleet.aio.add([account.id])
        await orders.fleet.aio.refresh_now(account.id)

    shops.add([30, 31])
    sim.advance("1m")
    assert sorted(orders.ids_at(1)) == [30, 31]


def test_a_call_has_its_callers_context_and_needs_no_default_executor(recorded):
    fleet, tenant = recorded().fleet, contextvars.ContextVar("tenant")

    async def use():
        closed = ThreadPoolExecutor()
        closed.shutdown()
        asyncio.get_running_loop().set_default_executor(closed)
        tenant.set(7)
        await fleet.aio.add(tenant.get() for _ in range(1))

    run(use)
    assert list(fleet) == [7]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_threads_of_its_own(redis_server):
    scheduler = new_scheduler(broker_url=redis_server.url)
    fleet = scheduler.fleet("shop", every="1h")(print)

    async def add(ids):
        adding = asyncio.gather(*(fleet.aio.add([each]) for each in ids))
        await asyncio.wait_for(adding, 10)

    asyncio.run(add(range(20)))
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: asyncio.run(add([20])))
    child.start()
    child.join()
    assert (child.exitcode, len(fleet)) == (0, 21)


def test_a_cancelled_call_runs_only_if_it_had_begun(recorded):
    fleet, begun, go_on = recorded().fleet, threading.Semaphore(0), threading.Event()

    def slowly(account_id):
        begun.release()
        go_on.wait(10)
        yield account_id

    async def use():
        calls = [asyncio.create_task(fleet.aio.add(slowly(each))) for each in range(20)]
        for _ in range(8):
            assert await asyncio.to_thread(begun.acquire, timeout=10)
        for call in calls:
            call.cancel()
        go_on.set()
        # Each thread must be free again for all of these to meet.
        barrier = threading.Barrier(8, timeout=10)
        await asyncio.gather(*(fleet.aio.members_among(iter_after(barrier)) for _ in range(8)))

    def iter_after(barrier):
        barrier.wait()
        yield 0

    run(use)
    assert sorted(fleet) == list(range(8))


def test_a_burst_of_requests_is_published_through_one_producer(redis_server, caplog):
    # All apps of a process share kombu's pools, and one that an earlier test used cannot shrink.
    kombu.pools.reset()
    scheduler = new_scheduler(broker_url=redis_server.url, broker_pool_limit=1)
    fleets = [scheduler.fleet(f"shop{each}", every="1h")(print) for each in range(20)]
    for fleet in fleets:
        fleet.add(range(25))

    async def use():
        requests = [fleet.aio.refresh_now(each) for fleet in fleets for each in range(25)]
        calls = [scheduler.aio.call_soon("report", each) for each in range(20)]
        return await asyncio.wait_for(asyncio.gather(*requests, *calls), 60)

    names = run(use)[500:]
    assert all(each.requested for fleet in fleets for each in fleet.describe_many(fleet).values())
    messages = redis_server.client.lrange("celery", 0, -1)
    assert all(any(f"'{fleet.name}'".encode() in each for each in messages) for fleet in fleets)
    assert sorted(scheduler.describe(name).args[0] for name in names) == list(range(20))
    assert any(b"acctsched.tick" in each for each in messages)
    assert caplog.messages == []
