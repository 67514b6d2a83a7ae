"""The dashboard's command in a browser, beside a real worker and beat."""

import re

import pytest
from playwright.sync_api import expect

from acctsched.cli.local.ports import free_port
from tests.support.browser import update_until

SHOP = """
    from acctsched import scheduler

    @scheduler.fleet("shop", every="2s")
    def shop(account):
        pass
"""


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 375, "height": 700}) as opened:
        yield opened


def test_the_page_names_what_has_died_while_a_word_is_selected(page, deployment):
    deployment.write("shop", SHOP)
    port = str(free_port())
    dashboard = deployment.start("acctsched", "dashboard", "--port", port, "--allow-actions")
    beat, worker = deployment.beat(), deployment.worker()
    deployment.run("-m", "acctsched", "accounts", "add", "shop", "1", "2", "3")
    deployment.wait_for_output(dashboard, port)
    page.clock.install()
    page.goto(f"http://127.0.0.1:{port}/")
    update_until(page, "100% fresh")
    update_until(page, "All is well")
    page.locator(".card b").select_text()

    deployment.kill(beat)
    update_until(page, "Beat is not running")
    health = deployment.run("-m", "acctsched", "health")
    assert "Beat is not running" in health.stdout + health.stderr
    assert "waits for a worker" not in page.inner_text("main")

    deployment.kill(worker)
    update_until(page, "no worker is alive")
    expect(page.locator(".good")).to_have_count(0)
    expect(page.locator(".card")).to_have_class(re.compile("bad"))
    assert page.evaluate("String(getSelection())") == "shop"
    page.locator(".card").click()
    expect(page.locator("main")).to_contain_text("no worker is alive")
    expect(page.locator("main")).not_to_contain_text("forget")

    page.goto(f"http://127.0.0.1:{port}/account?fleet=shop&account=1")
    for _ in range(2):
        with page.expect_navigation():
            page.get_by_role("button", name="Refresh now").click()
    logged = r"^\d{4}-\S+ Action by an unnamed user from 127.0.0.1: Refresh account 1 in shop\. "
    assert len(re.findall(logged, deployment.output(dashboard), re.MULTILINE)) == 2

    deployment.kill(dashboard)
    update_until(page, "The dashboard is not answering")
