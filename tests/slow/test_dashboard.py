import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from acctsched.dashboard import create_app
from tests.support.programs import skip_or_fail
from tests.support.waiting import wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
UPDATE_MS = 5000


@pytest.fixture
def store_url(shared_redis):
    return shared_redis.url


@pytest.fixture
def page():
    if not CHROMIUM:
        skip_or_fail("no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        yield browser.new_page(viewport={"width": 375, "height": 700})
        browser.close()


@pytest.fixture
def server(scheduler, sim):
    running = make_server("127.0.0.1", 0, create_app(scheduler), threaded=True)
    threading.Thread(target=running.serve_forever, daemon=True).start()
    yield running
    running.shutdown()


def update_until_shown(page, text):
    def shown():
        page.clock.fast_forward(UPDATE_MS)
        return page.get_by_text(text).is_visible()

    wait_for(shown, repr(text), seconds=15)


def test_the_page_updates_itself_without_disturbing_its_reader(page, server, sim, recorded):
    def act(account):
        if account.id == 7:
            raise ValueError("<b>revoked</b> " + "long" * 60)

    shop = recorded(range(10), every="5m", act=act)
    sim.advance("15m")
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.clock.install()
    page.goto(f"http://127.0.0.1:{server.port}/")
    expect(page.locator(".card strong")).to_have_text("90%")
    page.locator("summary").click()
    page.get_by_label("Look up an account").fill("7")

    shop.fleet.add([10, 11])
    update_until_shown(page, "12 accounts")
    expect(page.locator("pre")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_contain_text("<b>revoked</b>")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert complaints == []

    page.context.set_offline(True)
    update_until_shown(page, "not answering")
