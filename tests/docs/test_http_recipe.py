import asyncio
import sys
from collections import defaultdict
from datetime import datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise
from types import ModuleType, SimpleNamespace

import pytest

import acctsched
from acctsched.testing import simulate
from tests.docs.manual import code_blocks
from tests.docs.orders_api import OrdersApi, tenant_of

PAGE = "docs/howto/http-recipe.md"
[CODE] = code_blocks(PAGE)


@pytest.fixture
def api():
    with OrdersApi() as server:
        yield server


@pytest.fixture
def saved():
    return defaultdict(list)


@pytest.fixture
def tokens():
    return {}


@pytest.fixture
def recipe(scheduler, api, saved, tokens, monkeypatch):
    async def find_tenant(account_id):
        return tenant_of(account_id)

    async def load_token(tenant):
        token = tokens.setdefault(tenant, api.token_of(tenant))
        await asyncio.sleep(0)
        return token

    async def save_token(tenant, token):
        tokens[tenant] = token

    async def save_orders(account_id, orders):
        saved[account_id] += orders

    database = SimpleNamespace(
        tenant_of=find_tenant, load_token=load_token, save_token=save_token, save_orders=save_orders
    )
    monkeypatch.setitem(sys.modules, "orders_db", database)
    monkeypatch.setitem(vars(acctsched), "scheduler", scheduler)
    monkeypatch.setenv("ORDERS_API_URL", api.url)
    monkeypatch.setenv("no_proxy", "*")
    module = ModuleType("orders")
    exec(compile(CODE, PAGE, "exec"), vars(module))
    return module


@pytest.fixture
def sim(scheduler, recipe, api):
    with simulate(scheduler) as simulation:
        api.clock = lambda: simulation.now
        yield simulation


def test_one_client_serves_every_call_and_is_closed_at_the_end(scheduler, recipe, api):
    with simulate(scheduler) as sim:
        api.clock = lambda: sim.now
        recipe.orders.add([1, 2, 3])
        sim.advance("3m")
        assert not recipe.client.is_closed

    assert [request.account for request in api.requests] == [1, 2, 3]
    assert len({request.client_port for request in api.requests}) == 1
    assert recipe.client.is_closed


def test_pages_keep_to_the_rate_and_the_next_turn_fetches_only_news(sim, recipe, api, saved):
    api.orders[1] += "abcde"
    recipe.orders.add([1])
    sim.advance("1m5s")
    assert (saved[1], recipe.orders.describe(1).state) == (list("abcde"), "ok")

    api.orders[1] += "f"
    sim.advance("15m")

    assert [request.after for request in api.requests] == [0, 2, 4, 5]
    assert saved[1] == list("abcdef")
    assert min(b.at - a.at for a, b in pairwise(api.requests)) >= timedelta(seconds=0.5)


def test_a_tenant_at_its_cap_resumes_later_and_delays_no_other(scheduler, sim, recipe, api, saved):
    scheduler.set_limit("orders-tenant", key=tenant_of(1), cap="2/5m")
    api.orders[1] += "abcdefg"
    api.orders[107] += "abcdefg"
    recipe.orders.add([1, 107])

    sim.advance("3m")
    assert (saved[1], saved[107]) == (list("abcd"), list("abcdefg"))
    sim.advance("5m")

    assert [request.after for request in api.requests if request.account == 1] == [0, 2, 4, 6]
    assert recipe.orders.status().failed == 0


def test_accounts_of_one_tenant_share_its_rate(sim, recipe, api):
    ids = range(1, 100, 15)
    recipe.orders.add(ids)
    sim.advance("2m")
    assert sorted(request.account for request in api.requests) == list(ids)
    # The clock may move while a request is on its way, so only the last one's time is certain.
    assert api.requests[-1].at.timestamp() >= 60 + (len(ids) - 1) / 2


def test_accounts_that_are_called_together_renew_their_token_once(sim, recipe, api, tokens):
    tokens[tenant_of(1)] = api.token_of(tenant_of(1)) | {"expires_at": 0}
    recipe.orders.add([1, 16, 31])

    sim.advance("2m")

    assert api.renewals == {tenant_of(1): 1}
    assert sorted(request.account for request in api.requests) == [1, 16, 31]
    assert recipe.orders.status().failed == 0
    assert [recipe.orders.describe(each).state for each in (1, 16, 31)] == ["ok"] * 3


def test_an_import_that_fails_part_way_resumes_at_that_page(sim, recipe, api, saved):
    api.orders[1] += "abcdefg"
    api.refuse_once(1, 503, after=4)
    recipe.orders.add([1])

    sim.advance("1m30s")
    failing = recipe.orders.describe(1)
    sim.advance("2m")

    assert (failing.state, failing.cursor) == ("failing", 4)
    assert "503" in failing.error
    assert [request.after for request in api.requests] == [0, 2, 4, 4, 6]
    assert saved[1] == list("abcdefg")


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        pytest.param(lambda _: "150", 150, id="seconds"),
        pytest.param(lambda end: format_datetime(end, usegmt=True), 150, id="date"),
        pytest.param(datetime.ctime, 150, id="date without a zone"),
        pytest.param(lambda _: "soon", 60, id="unreadable"),
        pytest.param(lambda _: None, 60, id="missing"),
    ],
)
def test_a_429_holds_only_its_tenant_and_fails_none(sim, recipe, api, header, seconds):
    # Account 1 has its turn after a minute.
    text = header(sim.now + timedelta(seconds=60 + seconds))
    api.refuse_once(1, 429, {"Retry-After": text} if text else None)
    recipe.orders.add([1, 2, 107])

    sim.advance("5m")

    refused, *later = (request for request in api.requests if request.account != 107)
    [other_tenant] = (request for request in api.requests if request.account == 107)
    assert (other_tenant.at - refused.at).total_seconds() == pytest.approx(60, abs=1)
    assert (later[0].at - refused.at).total_seconds() == pytest.approx(seconds, abs=1)
    assert sorted(request.account for request in later) == [1, 2]
    assert recipe.orders.status().failed == 0


def test_a_revoked_token_parks_its_account_until_it_is_unparked(sim, recipe, api):
    api.refuse_once(1, 401)
    recipe.orders.add([1, 2])

    sim.advance("17m")
    assert [request.account for request in api.requests] == [1, 2, 2]
    assert recipe.orders.describe(1).parked == "The access token was revoked."

    recipe.orders.unpark(1)
    sim.advance("15m")
    assert recipe.orders.describe(1).state == "ok"
