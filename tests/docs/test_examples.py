"""Runs the manual's Python blocks on the simulation, each page in one namespace."""

import ast
import asyncio
import collections.abc
import contextlib
import hmac
import re
from types import SimpleNamespace
from typing import Annotated
from unittest.mock import AsyncMock, MagicMock

import pytest
from celery import Celery

import acctsched
from acctsched import Account, Scheduler
from acctsched.testing import simulate
from tests.docs.manual import PAGES, code_blocks, fenced_blocks

# Each of these pages has a test file of its own, which takes every block.
RUN_ELSEWHERE = {
    "docs/howto/events.md",
    "docs/howto/http-recipe.md",
    "docs/howto/testing.md",
    "docs/tutorial.md",
}
LANGUAGES = {"python", "sh", "yaml", "text", "mermaid", ""}
STATED_RESULT = re.compile(r"^(\w.*\))  # (\d+|\[.*?\])", re.MULTILINE)
IDS = [1, 2]
SECRET, BODY = "secret", b'{"id": 1}'
SIGNATURE = hmac.new(SECRET.encode(), BODY, "sha256").hexdigest()


def django_model(rows=IDS):
    model = MagicMock()
    model.objects.filter().values_list().iterator.return_value = rows
    return model


def django_names(scheduler):
    return {
        "app": Celery(set_as_current=False),
        "Customer": django_model(),
        "HttpRequest": object,
        "settings": SimpleNamespace(WEBHOOK_SECRET=SECRET),
    }


def fastapi_names(scheduler):
    session = MagicMock()
    session().__enter__().scalars.return_value = IDS
    return {
        "app": Celery(set_as_current=False),
        "Session": session,
        "WEBHOOK_SECRET": SECRET,
        "HTTPException": PermissionError,
        **{name: MagicMock() for name in ("Customer", "select", "Request", "Header")},
    }


# By page, what its reader brings. Each function takes the bundled scheduler.
STUBS = {
    "docs/howto/django.md": django_names,
    "docs/howto/fastapi.md": fastapi_names,
    "docs/howto/fleets.md": lambda _: {"import_page": lambda account_id, page: None},
    "docs/howto/limits.md": lambda _: {
        "tenant_of": AsyncMock(return_value="acme"),
        "client": AsyncMock(),
    },
    "docs/howto/providers.md": lambda _: {
        "pull_changes": AsyncMock(return_value="a cursor"),
        "fetch_prices": dict.fromkeys,
        "fetch_orders": MagicMock(),
        "save_orders": lambda orders: "a cursor",
    },
    "docs/howto/schedules.md": lambda scheduler: {
        "Shop": django_model([(each, "1m") for each in IDS]),
        "import_page": lambda account_id, page: None,
    },
    "docs/howto/sync.md": lambda scheduler: {
        "inventory": scheduler.fleet("inventory", every="15m")(lambda account: None),
        "Shop": django_model(),
    },
}


@pytest.fixture
def simulations():
    return {}


@pytest.fixture
def run_page(simulations, monkeypatch):
    """Any scheduler that a page imports or makes is a new one, on a simulation."""

    def simulated(app):
        scheduler = Scheduler(app)
        simulations[scheduler] = stack.enter_context(simulate(scheduler))
        return scheduler

    def run(page):
        names = {
            "__name__": "shop",
            "Account": Account,
            "Annotated": Annotated,
            "Iterable": collections.abc.Iterable,
            "Iterator": collections.abc.Iterator,
            "Scheduler": simulated,
            "hmac": hmac,
            "pull_changes": lambda account_id, since: None,
            **(STUBS[page](bundled) if page in STUBS else {}),
        }
        for number, block in enumerate(code_blocks(page), start=1):
            exec(compile(block, f"{page}, block {number}", "exec"), names)
            for expression, result in STATED_RESULT.findall(block):
                assert eval(expression, names) == ast.literal_eval(result)
        return SimpleNamespace(**names)

    with contextlib.ExitStack() as stack:
        bundled = simulated(Celery(set_as_current=False))
        for name, value in ("Scheduler", simulated), ("scheduler", bundled), ("app", bundled.app):
            monkeypatch.setitem(vars(acctsched), name, value)
        yield run


@pytest.mark.parametrize("page", [p for p in PAGES if code_blocks(p) and p not in RUN_ELSEWHERE])
def test_a_pages_code_runs_and_its_handlers_and_jobs_succeed(page, run_page, simulations):
    run_page(page)

    for scheduler, sim in simulations.items():
        sim.deploy(scheduler)
        for fleet in scheduler.fleets():
            fleet.add([fleet.id_type(1)])
            fleet.refresh_now(fleet.id_type(1))
        for job in scheduler.jobs():
            scheduler.run_now(job.name)
        sim.tick()

        for fleet in scheduler.fleets():
            account = fleet.describe(fleet.id_type(1))
            assert (account.state, account.error) == ("ok", None)
        for job in scheduler.jobs():
            assert {(run.state, run.error) for run in job.history} == {("done", None)}


def test_the_webhook_refreshes_an_account_that_the_source_has_not_seen(run_page, simulations):
    page = run_page("docs/howto/sync.md")
    [sim] = simulations.values()

    page.on_webhook(7)
    sim.advance("0s")

    assert page.inventory.describe(7).state == "ok"


def test_the_django_check_accepts_only_the_right_signature(run_page):
    page = run_page("docs/howto/django.md")

    for signature in (SIGNATURE, "é", ""):
        request = SimpleNamespace(body=BODY, headers={"X-Signature": signature})
        assert page.is_signed(request) is (signature == SIGNATURE)


def test_the_fastapi_check_accepts_only_the_right_signature(run_page):
    page = run_page("docs/howto/fastapi.md")
    request = SimpleNamespace(body=AsyncMock(return_value=BODY))

    asyncio.run(page.signed(request, SIGNATURE))
    with pytest.raises(PermissionError):
        asyncio.run(page.signed(request, "é"))


def test_no_block_escapes_the_tests_under_another_label():
    for page in PAGES:
        for language, text in fenced_blocks(page):
            assert language in LANGUAGES, page
            if language in ("", "text"):
                with pytest.raises(SyntaxError):
                    ast.parse(text)
