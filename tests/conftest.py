import contextlib
import functools
import signal
from unittest import mock

import pytest
import redis
from celery import Celery

from acctsched import Scheduler
from acctsched.testing import Simulation, simulate
from tests.support.deployment import Deployment
from tests.support.fleets import Recorded
from tests.support.keys import leaked_keys
from tests.support.programs import skip_or_fail
from tests.support.servers import REDIS_PROGRAM, RedisServer

# A shell's background job ignores SIGINT, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def redis_program():
    if not REDIS_PROGRAM:
        skip_or_fail("no redis-server or valkey-server on PATH")


@pytest.fixture(scope="session")
def shared_redis(redis_program, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_server(redis_program, tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["fakeredis", "redis"])
def store_url(request):
    """What `simulate` takes as `redis_url`: each test runs on both stores."""
    return request.getfixturevalue("shared_redis").url if request.param == "redis" else None


@pytest.fixture(autouse=True)
def no_leaked_keys():
    """Fails a test whose simulation leaves a key behind. It looks just before the clean-up."""
    close, leaked = Simulation._close, []

    def look_and_close(simulation):
        with contextlib.suppress(redis.ConnectionError):  # Some tests stop their server.
            leaked.extend(leaked_keys(simulation._store.client, simulation._store.key_prefix))
        close(simulation)

    with mock.patch.object(Simulation, "_close", look_and_close):
        yield
    assert not leaked


@pytest.fixture
def scheduler():
    return Scheduler(Celery(set_as_current=False))


@pytest.fixture
def sim(scheduler, store_url):
    with simulate(scheduler, redis_url=store_url) as simulation:
        yield simulation


@pytest.fixture
def deployment(redis_server, tmp_path):
    with Deployment(tmp_path, redis_server.url) as running:
        yield running
        for log in tmp_path.glob("*.log"):
            print(f"--- {log.name}\n{log.read_text()[-6000:]}")
    # Some tests stop their server, or give it a password.
    with (
        contextlib.suppress(redis.ConnectionError),
        redis.Redis.from_url(redis_server.url, decode_responses=True) as client,
    ):
        assert not leaked_keys(client, "acctsched")


@pytest.fixture
def recorded(scheduler, sim):
    return functools.partial(Recorded, scheduler, sim)


@pytest.fixture
def store(sim):
    """The simulation's connection, for tests that tamper with or inspect what is stored."""
    return sim._store


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import chromium  # Only the tests of pages need Playwright.

    with chromium() as running:
        yield running
