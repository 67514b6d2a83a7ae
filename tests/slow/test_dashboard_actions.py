"""Each action, done in a browser that runs no JavaScript."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from acctsched import Quota, RetryAfter
from tests.support.browser import served, tab, update_until
from tests.support.crowds import AWKWARD_KEY, SECRET, crowd
from tests.support.fleets import failing


@pytest.fixture
def address(scheduler, sim):
    with served(scheduler, allow_actions=True) as running:
        yield running


@pytest.fixture
def page(browser, address):
    with tab(browser, address, java_script_enabled=False) as opened:
        yield opened


def press(page, label):
    with page.expect_navigation():
        page.locator("main :is(a, button)").filter(has_text=label).last.click()


def confirm(page, label, asked, **typed):
    press(page, label)
    expect(page.locator("main")).to_contain_text(asked)
    for name, text in typed.items():
        page.locator(f"main [name={name}]").fill(text)
    press(page, "Confirm")


def outcome(page):
    return page.get_by_role("status").inner_text()


def test_a_fleet_is_paused_and_resumed(page, sim, recorded):
    fleet = recorded(range(30)).fleet
    page.goto("fleet?fleet=shop")

    confirm(page, "Pause", "its 30 accounts", reason="Stocktaking", length="2h")
    assert fleet.status().paused_until == sim.now + timedelta(hours=2)
    expect(page.locator("#notes")).to_contain_text("Stocktaking.")

    press(page, "Resume")
    assert (outcome(page), fleet.status().paused) == ("Resumed shop.", None)


def test_a_whole_fleet_is_refreshed(page, sim, recorded):
    shop = recorded(range(100, 130), every="1d")
    page.goto("fleet?fleet=shop")

    confirm(page, "Refresh all", "Refresh 30 accounts of shop?")
    expect(page.locator("#pass")).to_contain_text("0 of 30")
    sim.tick()

    assert len(shop.calls) == 30


def test_a_cause_is_retried_parked_and_unparked(page, sim, recorded):
    shop = recorded(range(6), every="1h", retries=0)
    shop.act = lambda account: failing(1, 2, 3)(account) or (account.id == 4 and {}["price"])
    sim.advance("10m")

    def open_largest_cause():
        page.locator("summary a").first.click()

    page.goto("fleet?fleet=shop")
    open_largest_cause()
    confirm(page, "Retry these", "Retry 3 failing accounts")
    shop.calls.clear()
    sim.tick()
    assert sorted(call.id for call in shop.calls) == [1, 2, 3]

    open_largest_cause()
    confirm(page, "Park these", "Park 3 failing accounts", reason="Out of stock")
    assert {each.id: each.parked for each in shop.fleet.parked()} == dict.fromkeys(
        [1, 2, 3], "Out of stock"
    )

    shop.fleet.park(5)
    page.locator("summary", has_text="Out of stock").locator("a").click()
    confirm(page, "Unpark these", "Unpark 3 parked accounts")
    assert [each.id for each in shop.fleet.parked()] == [5]

    page.locator("#count-parked").click()
    confirm(page, "Unpark all", "Unpark 1 parked account")
    assert not list(shop.fleet.parked())


def test_an_account_is_refreshed_parked_and_unparked(page, sim, recorded):
    odd = "a/b\n c"
    shop = recorded([odd], id_type=str, every="1d")
    page.goto("account?fleet=shop&account=a/b%0A+c")

    press(page, "Refresh now")
    sim.tick()
    assert [call.id for call in shop.calls] == [odd]

    confirm(page, "Park", "Park account", reason="Unpaid")
    assert shop.fleet.describe(odd).parked == "Unpaid"
    press(page, "Unpark")
    assert shop.fleet.describe(odd).parked is None


def test_a_refresh_waits_for_a_retry_after_unless_that_is_lifted(page, sim, recorded):
    def act(account):
        raise RetryAfter("2h")

    shop = recorded([1], every="1m", act=act)
    sim.tick()
    page.goto("account?fleet=shop&account=1")

    press(page, "Refresh now")
    assert "It waits until" in outcome(page)
    confirm(page, "despite RetryAfter", "Lift the RetryAfter")
    assert shop.fleet.describe(1).not_before is None


def test_a_schedule_is_changed_after_a_mistake_is_explained(page, recorded):
    fleet = recorded([1]).fleet
    page.goto("account?fleet=shop&account=1")

    confirm(page, "Change schedule", "every 15m", cron="0 9 * * *", tz="Paris")
    expect(page.get_by_role("alert")).to_contain_text("'Paris' is unknown")
    page.get_by_label("Zone").fill("Europe/Paris")
    press(page, "Confirm")
    assert fleet.describe(1).schedule == "At 09:00 every day (Europe/Paris)"

    confirm(page, "Change schedule", "at 09:00", every="5m")
    assert fleet.describe(1).schedule == "Every 5m"
    confirm(page, "Change schedule", "every 5m")
    assert not fleet.describe(1).has_own_schedule


def test_the_limits_of_a_quota_and_of_its_keys_are_changed_and_reset(page, scheduler, sim, caplog):
    crowd(scheduler, sim, AWKWARD_KEY)
    page.goto("quota?quota=host")

    confirm(page, "Change…", "cap 2/h", cap="7/h")
    assert scheduler.quota("host", key=AWKWARD_KEY).cap == "7/h"
    assert SECRET not in page.content() + caplog.text
    confirm(page, "Reset…", "cap 7/h")
    assert scheduler.quota("host", key=AWKWARD_KEY).cap == "2/h"

    confirm(page, "Change limits", "quota host?", in_flight="3", key="quiet")
    assert [scheduler.quota("host", key=key).in_flight for key in ("quiet", None)] == [3, None]
    confirm(page, "Change limits", "quota host?", cap="9/h")
    assert scheduler.quota("host").cap == "9/h"
    confirm(page, "Reset limits", "cap 9/h")
    assert scheduler.quota("host").cap == "2/h"


def test_a_hold_on_a_quota_is_ended(page, scheduler, sim, recorded):
    def act(account):
        raise RetryAfter("2h", scope="quota")

    recorded([1], every="1m", act=act, quota=Quota("api", cap="9/m"))
    sim.tick()
    page.goto("quota?quota=api")

    confirm(page, "End hold", "End the hold on quota api?")

    assert scheduler.quota("api").held_until is None


def test_a_job_is_run_paused_resumed_and_cancelled(page, scheduler, sim):
    runs = []

    @scheduler.app.task(name="report", shared=False)
    def report():
        runs.append(sim.now)

    scheduler.schedule_every("eu/report", report, "1d")
    page.goto("job?job=eu/report")

    confirm(page, "Run now", "Run job eu/report?")
    sim.tick()
    assert len(runs) == 1
    press(page, "Pause")
    assert scheduler.describe("eu/report").state == "paused"
    press(page, "Resume")
    assert scheduler.describe("eu/report").state == "pending"
    confirm(page, "Cancel", "cannot be undone")
    assert (outcome(page), scheduler.jobs()) == ("Cancelled job eu/report.", [])


def test_an_update_renews_a_session_that_was_lost_and_keeps_an_outcome(
    browser, address, sim, recorded
):
    fleet = recorded([1]).fleet
    fleet.pause()
    with tab(browser, address) as page:
        page.goto("fleet?fleet=shop")
        page.context.clear_cookies()
        fleet.add([2])
        update_until(page, "2 accounts")

        press(page, "Resume")
        fleet.add([3])
        update_until(page, "3 accounts")

        assert outcome(page) == "Resumed shop."


def test_buttons_stay_put_under_the_pointer(browser, address, sim, recorded):
    fleet = recorded(range(30)).fleet
    with tab(browser, address) as page:
        page.clock.install()
        page.goto("fleet?fleet=shop")
        button = page.get_by_role("link", name="Refresh all")
        button.hover()
        place = button.bounding_box()
        fleet.pause("Stocktaking")
        update_until(page, "Stocktaking")
        assert button.bounding_box() == place
        page.mouse.move(0, 0)
        update_until(page, "Resume")
