import contextlib
import sqlite3
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.examples.support import copy_example, id_not_due_soon, post_webhook, run, scheduler_at
from tests.slow.test_dashboard import page  # noqa: F401
from tests.support.servers import free_port
from tests.support.waiting import wait_for

PATIENCE_MS = 30_000

# The listeners get one recovery and then, late and twice, the failure before it.
OUT_OF_ORDER = """
from datetime import UTC, datetime
from acctsched import Event
from shop.tasks import clear_notice, show_notice

def event(kind, day, account_id):
    at = datetime(2027, 1, day, tzinfo=UTC)
    return Event(str(day), kind, at, account_id=account_id, error="No.")

clear_notice(event("account_recovered", 2, 1))
for account_id in (1, 1, 2, 2):
    show_notice(event("account_failing", 1, account_id))
"""


@pytest.fixture
def column(deployment):
    """Makes the sample's database, and returns a function that queries it."""

    def query(statement, *parameters):
        file = deployment.folder / "shop.sqlite3"
        with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as database:
            return [row[0] for row in database.execute(statement, parameters)]

    copy_example("fastapi_shop", deployment)
    run(deployment, "-m", "shop.add_customers", "120")
    query("UPDATE customer SET active = false WHERE id = 7")
    return query


@pytest.fixture
def shop(deployment, column):
    port = free_port()
    web = deployment.start("uvicorn", "shop.web:app", "--port", str(port))
    deployment.beat("shop.tasks")
    deployment.worker(app="shop.tasks", module=None, processes=1)
    deployment.wait_for_output(web, "Uvicorn running")
    scheduler = scheduler_at(deployment, "fastapi-shop")
    wait_for(lambda: [len(each) for each in scheduler.fleets()] == [119], "the source")
    return SimpleNamespace(
        port=port,
        url=f"http://127.0.0.1:{port}",
        web=web,
        scheduler=scheduler,
        fleet=scheduler.get_fleet("customers"),
    )


def test_the_query_fills_the_fleet_and_a_webhook_refreshes_a_new_row(shop, column, redis_server):
    def refreshed():
        return column("SELECT id FROM customer WHERE refreshed_at IS NOT NULL")

    wait_for(refreshed, "a regular turn")
    assert set(shop.fleet) == set(range(1, 121)) - {7}

    assert [post_webhook(shop.port, each) for each in (7, 999, 10**30)] == [404, 404, 404]
    new_id = id_not_due_soon(shop.scheduler)
    column("INSERT INTO customer (id, name, active, connected) VALUES (?, 'New', 1, 1)", new_id)
    assert post_webhook(shop.port, new_id) == 202
    wait_for(lambda: new_id in refreshed(), "the webhook's refresh")

    with httpx.Client(base_url=shop.url, trust_env=False, timeout=30) as client:
        answers = [client.get(f"/?page={each}").status_code for each in (99, 0, "x", 10**30)]
        assert answers == [200, 422, 422, 422]
        redis_server.stop()
        assert client.get("/").status_code == 503


def test_the_page_reports_a_sync_and_shows_a_notice_until_recovery(shop, column, deployment, page):  # noqa: F811
    def sync(customer_id, outcome):
        row = page.locator(f"#customer-{customer_id}")
        row.get_by_role("button", name="Sync now").click()
        expect(row.locator("output")).to_have_text(outcome, timeout=PATIENCE_MS)
        return row

    name = "<b>Tom</b> " + "long" * 30
    column("UPDATE customer SET name = ? WHERE id = 3", name)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(shop.url)
    notices = page.locator("#notices")

    expect(sync(1, "The sync is done.")).to_contain_text("Fresh Synced")
    assert column("SELECT refreshed_at FROM customer WHERE id = 1") != [None]

    failing = sync(3, "The sync failed. PermissionError: The provider has revoked our access.")
    expect(failing).to_contain_text("Failing Never synced")
    expect(notices).to_contain_text(f"{name} has stopped syncing.", timeout=PATIENCE_MS)
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    notices.get_by_role("button", name="Reconnect").click()
    expect(notices).to_be_empty(timeout=PATIENCE_MS)
    expect(failing).to_contain_text("Fresh")

    page.get_by_role("link", name="Next").click()
    expect(page.locator("li").first).to_contain_text("#27")
    assert complaints == []
    assert [url for url in requests if not url.startswith(shop.url)] == []

    shop.fleet.park(27)
    expect(sync(27, "Syncing is paused.")).to_contain_text("Paused")
    deployment.kill(shop.web)
    expect(page.get_by_role("alert")).to_be_visible(timeout=PATIENCE_MS)


def test_a_late_or_repeated_event_does_not_bring_a_notice_back(deployment, column):
    run(deployment, "-c", OUT_OF_ORDER)

    assert column("SELECT id FROM customer WHERE notice IS NOT NULL") == [2]
