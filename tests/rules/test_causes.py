import asyncio
import importlib.util
import io
import json
import urllib.error
from types import SimpleNamespace

import httpx
import pytest
import requests

from acctsched.core.http_status import status_in, status_of
from acctsched.core.secrets import describe_error
from acctsched.fleets.causes import cause_of, origin_of

SHOP = """
import json

def refresh(first, second, text="1"):
    data = first
    data["price"]
    data = second
    data["price"]
    json.loads(text)
    json.loads(text + "]")
"""
PRICED = {"price": 1}


def origin_in(function, *args, handler_module="shop.tasks"):
    with pytest.raises(Exception) as raised:  # noqa: PT011
        function(*args)
    return origin_of(raised.value, describe_error(raised.value), handler_module)


def load(folder, source, name="shop.tasks"):
    path = folder / f"{name.replace('.', '/')}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def origins_in(module):
    calls = [({}, {}), (PRICED, {}), (PRICED, PRICED, "x"), (PRICED, PRICED, ""), (PRICED, PRICED)]
    return [origin_in(module.refresh, *args) for args in calls]


def test_lines_tell_causes_apart_on_any_host_and_wherever_they_move(tmp_path):
    first, second, bad, empty, extra = origins = origins_in(load(tmp_path / "a", SHOP))
    assert (len({first, second, bad, extra}), bad) == (4, empty)
    assert {each.where for each in origins} == {"shop/tasks.py in refresh"}
    moved = "import os\n" + SHOP.replace("    data = first", "    os.getpid()\n\n    data = first")
    assert origins_in(load(tmp_path / "b/site-packages", moved)) == origins


def test_lines_tell_causes_apart_without_their_source():
    module = {"__name__": "shop.tasks"}
    exec(compile(SHOP, "shop/tasks.py", "exec"), module)
    assert len(set(origins_in(SimpleNamespace(**module)))) == 4


def test_two_faults_of_a_library_under_one_line_are_two_causes(tmp_path):
    source = "def get(data):\n    data['a']\n    data['b']\n"
    library = load(tmp_path / "site-packages", source, "sdk")
    one, other = (origin_in(lambda data: library.get(data), each) for each in ({}, {"a": 1}))
    assert one.cause != other.cause
    assert "test_causes.py in " in one.where


def test_a_task_group_has_the_cause_of_the_error_in_it():
    async def parse(text):
        json.loads(text)

    async def refresh(text):
        async with asyncio.TaskGroup() as group:
            group.create_task(parse(text))

    one, other = (origin_in(asyncio.run, refresh(text)) for text in ("x", None))
    assert one.cause != other.cause
    assert one.where.endswith(".parse")


def test_the_status_is_read_from_each_clients_error():
    response = requests.Response()
    response.status_code = 401
    request = httpx.Request("GET", "https://shop.example/500")
    wrapped = RuntimeError("sync failed")
    wrapped.__cause__ = requests.HTTPError(response=response)

    def error_with(**attributes):
        return type("Error", (Exception,), attributes)()

    errors = {
        wrapped: 401,
        httpx.HTTPStatusError("", request=request, response=httpx.Response(302)): 302,
        urllib.error.HTTPError(str(request.url), 404, "", {}, io.BytesIO()): 404,
        error_with(status=429): 429,
        error_with(response={"ResponseMetadata": {"HTTPStatusCode": 403}}): 403,
        requests.ConnectionError(): None,
        error_with(status="closed", response={}): None,
        error_with(response=property(lambda _: 1 / 0)): None,
    }
    assert {error: status_of(error) for error in errors} == errors


@pytest.mark.parametrize(
    "text",
    [
        "HTTP 503",
        "shop 404: HTTP/1.1 503.",
        "HTTP Error 503: down",
        "HTTPError: 503",
        "unexpected status code: 503, for 404",
        "failed (status_code=503)",
        '{"statusCode": 503}',
        "Error code: 503 - overloaded",
        "ConnectionError: 503 Service Unavailable",
        "503 Server Error: down for url: https://shop.example/404",
        "Shop 404 got 503 Service Unavailable",
    ],
)
def test_a_status_that_a_text_plainly_gives_is_found(text):
    assert status_in(text) == 503
    assert cause_of(text) != cause_of(text.replace("503", "500"))


@pytest.mark.parametrize(
    "text",
    [
        "Shop {} Not Found",
        "KeyError: {}",
        "{} is gone",
        "Error: {} Acme Ltd",
        "no status for {}",
        "returned {} rows",
        "GET https://shop.example/orders?status={}",
        "HTTP {}ms",
    ],
)
def test_an_id_that_looks_like_a_status_splits_no_cause(text):
    assert status_in(text.format(404)) is None
    assert cause_of(text.format(404)) == cause_of(text.format(7))
