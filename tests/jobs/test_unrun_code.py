"""Code that a call does not run is run after all or refused, and is never a success."""

import asyncio
import contextlib
import functools
from concurrent.futures import Future

import pytest
from celery import Task

from acctsched import AcctschedError

pytestmark = pytest.mark.parametrize("store_url", ["fakeredis"], indirect=True)


def generator(*_):
    yield


async def async_generator(*_):
    yield


async def coroutine(*_): ...


class Awaitable:
    def __await__(self):
        yield from ()


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


each_lazy_call = pytest.mark.parametrize(
    "lazy",
    [
        decorated(generator),
        decorated(async_generator),
        contextlib.contextmanager(generator),
        contextlib.asynccontextmanager(async_generator),
        decorated(coroutine),
        lambda *_: Awaitable(),
        lambda *_: map(print, [1]),
        lambda *_: [coroutine()],
        lambda *_: Future(),
    ],
)


@pytest.mark.parametrize("function", [generator, async_generator])
@pytest.mark.parametrize(
    "declare",
    [
        lambda scheduler: scheduler.job("report", every="1m"),
        lambda scheduler: scheduler.fleet("shop", every="1m"),
        lambda scheduler: scheduler.on_startup,
        lambda scheduler: scheduler.on_shutdown,
    ],
)
def test_a_generator_is_refused_where_it_is_declared(scheduler, sim, declare, function):
    with pytest.raises(AcctschedError, match=r"is a generator|is an async def"):
        declare(scheduler)(function)


def test_a_class_based_task_is_refused_unless_its_call_runs_the_generator(scheduler, sim):
    class Lazy(Task):
        name, run = "lazy", generator

    class Looping(Lazy):
        name = "looping"

        def __call__(self):
            return list(self.run())

    with pytest.raises(AcctschedError, match="is a generator"):
        scheduler.call_soon(scheduler.app.register_task(Lazy()))
    name = scheduler.call_soon(scheduler.app.register_task(Looping()))
    sim.tick()
    assert scheduler.describe(name).state == "done"


@each_lazy_call
def test_a_job_that_only_returns_its_work_fails(scheduler, sim, lazy):
    @scheduler.app.task(name="lazy", shared=False)
    def task():
        return lazy()

    name = scheduler.call_soon(task)
    sim.tick()
    assert "never ran" in scheduler.describe(name).error


@each_lazy_call
@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_plain_handler_that_only_returns_its_work_fails(scheduler, sim, lazy, concurrency):
    fleet = scheduler.fleet("shop", every="1m", concurrency=concurrency)(lazy)
    fleet.add([1])
    sim.tick()
    assert "never ran" in fleet.describe(1).error


def test_a_plain_handler_may_return_its_checkpoint(scheduler, sim):
    fleet = scheduler.fleet("shop", every="1m")(lambda account: account.checkpoint(5))
    fleet.add([1])
    sim.tick()
    assert (fleet.describe(1).state, fleet.describe(1).cursor) == ("ok", 5)


def test_what_an_async_handler_returns_is_awaited_or_flagged(scheduler, sim):
    class Client:
        def __await__(self):
            yield from ()
            return self

    async def fail():
        raise ValueError("it ran")

    async def forget_to_await():
        return fail()

    @scheduler.fleet("shop", every="1m")
    async def fleet(account):
        returns = [forget_to_await, lambda: asyncio.create_task(fail()), async_generator, Client]
        return returns[account.id]()

    fleet.add(range(4))
    sim.tick()
    errors = [fleet.describe(each).error for each in range(4)]
    assert errors[:2] == ["ValueError: it ran"] * 2
    assert "never ran" in errors[2]
    assert fleet.describe(3).state == "ok"


def test_what_a_hook_returns_is_awaited_or_flagged(scheduler, recorded, sim, caplog):
    ran = []

    async def connect():
        ran.append("connect")

    @scheduler.on_startup
    async def forget_to_await():
        return connect()

    scheduler.on_startup(contextlib.asynccontextmanager(async_generator))
    shop = recorded([1], every="1m")
    with pytest.raises(AcctschedError, match=r"startup hook failed.*never ran"):
        sim.tick()
    assert (ran, shop.calls) == (["connect"], [])


@pytest.mark.parametrize("function", [lambda: Awaitable(), async_generator])
def test_a_source_that_only_returns_its_work_fails(scheduler, recorded, sim, function):
    fleet = recorded([1]).fleet
    fleet.source("1m")(decorated(function))
    scheduler.tick()
    sim.tick()
    assert (scheduler.describe("shop.source").state, list(fleet)) == ("error", [1])


@pytest.mark.parametrize("function", [coroutine, async_generator])
def test_an_async_source_is_refused_where_it_is_declared(recorded, function):
    with pytest.raises(AcctschedError, match="is an async def"):
        recorded().fleet.source("1m")(function)
