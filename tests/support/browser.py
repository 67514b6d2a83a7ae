"""Headless Chromium, and a dashboard for it to read."""

import contextlib
import shutil
import threading

from playwright.sync_api import sync_playwright
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from acctsched.dashboard import create_app
from tests.support.programs import skip_or_fail
from tests.support.waiting import wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
UPDATE_MS = 5500
PREFIX = "/ops/sched"


@contextlib.contextmanager
def chromium():
    if not CHROMIUM:
        skip_or_fail("no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        yield browser
        browser.close()


@contextlib.contextmanager
def served(scheduler, **options):
    """Yield the address of a dashboard. It is under a path prefix, which every link must keep."""
    app = DispatcherMiddleware(Response(status=404), {PREFIX: create_app(scheduler, **options)})
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}{PREFIX}/"
    server.shutdown()


@contextlib.contextmanager
def tab(browser, address, **options):
    """Yield a page whose clock tests can move. Any error of a script or policy fails."""
    context = browser.new_context(base_url=address, locale="en-GB", **options)
    page, complaints = context.new_page(), []
    page.set_default_timeout(10_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    if options.get("java_script_enabled", True):
        page.clock.install()
    yield page
    context.close()
    assert [each for each in complaints if "Failed to load resource" not in each] == []


def update_until(page, text):
    """Move the page's clock on until it shows this text."""

    def is_shown():
        page.clock.fast_forward(UPDATE_MS)
        return text in page.locator("body").inner_text()

    wait_for(is_shown, repr(text), seconds=15)


def search(page, text):
    page.get_by_label("Search").fill(text)
    page.keyboard.press("Enter")
    page.wait_for_url("**/search?*")
