"""The pages in a browser, on a simulation."""

import re

import pytest
from playwright.sync_api import expect

from acctsched import Quota, RetryAfter
from tests.support.browser import search, served, tab, update_until
from tests.support.fleets import failing


@pytest.fixture
def page(browser, scheduler, sim):
    with served(scheduler) as address, tab(browser, address, timezone_id="Asia/Kolkata") as opened:
        yield opened


def raising(error):
    def act(account):
        raise error

    return act


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def top_of(locator):
    return pytest.approx(locator.bounding_box()["y"], abs=1)


@pytest.mark.parametrize(
    ("hindrance", "waits_for", "next_try"),
    [
        ("pause", "pause", "when its fleet is resumed"),
        ("quota", "quota", "as soon as the quota has room"),
        ("breaker", "circuit breaker", "as the breaker lets calls return"),
        ("hold", "RetryAfter", "in 1h"),
    ],
)
def test_a_stale_account_says_why_and_when_it_is_tried(
    page, scheduler, sim, recorded, hindrance, waits_for, next_try
):
    shop = recorded(range(200), every="1m", quota=Quota("api", cap="1000/m"))
    sim.tick()
    match hindrance:
        case "pause":
            shop.fleet.pause("Stocktaking")
        case "quota":
            scheduler.set_limit("api", cap="1/h")
        case "breaker":
            shop.act = raising(ConnectionError("down"))
        case "hold":
            shop.act = raising(RetryAfter("2h", scope="quota"))
    sim.advance("5m")
    account = next(each for each in range(200) if shop.minutes_of(each) == [1])

    page.goto(f"account?fleet=shop&account={account}")

    expect(fact(page, "State")).to_have_text("stale")
    expect(fact(page, "Waits for")).to_contain_text(waits_for)
    expect(fact(page, "Next try")).to_contain_text(next_try)
    expect(page.locator(".good")).to_have_count(0)


def test_an_odd_error_has_its_own_cause_and_its_account_leads_there(page, sim, recorded):
    def read_price():
        return {}["price"]

    def read_stock():
        return {}["stock"]

    def act(account):
        if account.id < 11:
            raise RuntimeError(f"HTTP {500 if account.id else 401} for shop {account.id}")
        read_stock() if account.id == 21 else read_price()

    recorded(range(22), every="1m", act=act, breaker=False)
    sim.tick()

    page.goto("fleet?fleet=shop")
    expect(page.locator("summary b")).to_have_text(["10", "10", "1", "1"])
    search(page, "21")
    page.get_by_role("link", name="21", exact=True).click()
    expect(page.locator("pre")).to_contain_text("read_stock")
    page.get_by_role("link", name="1 account with this cause").click()
    expect(fact(page, "Where")).to_contain_text("read_stock")
    expect(page.locator("tbody .id")).to_have_text(["21"])


def test_a_fleet_that_puts_every_account_off_comes_first_with_the_reason(page, sim, recorded):
    for number in range(31):
        recorded([1], name=f"fine{number}", every="1m")
    last = recorded(range(5), name="zoo", every="1m")
    sim.tick()
    last.act = raising(RetryAfter("1h"))
    sim.advance("3m")

    page.goto("")

    expect(page.locator(".card").first).to_contain_text(re.compile(r"zoo.*0%.*RetryAfter", re.S))


def test_a_card_is_not_green_while_most_are_parked_or_were_never_called(page, sim, recorded):
    parked = recorded(range(200), name="parked", every="1m").fleet
    recorded(range(1000), name="young", every="15m")
    sim.advance("2m")
    for each in range(197):
        parked.park(each)

    page.goto("")

    figures = ["197 of 200 parked", "866 of 1,000 accounts not called yet"]
    expect(page.locator(".figure")).to_have_text(figures)
    expect(page.locator(".good")).to_have_count(0)


def test_one_of_many_jobs_is_found_with_its_runs_traceback_and_local_times(page, scheduler, sim):
    @scheduler.app.task(name="report", shared=False)
    def report(number, word):
        if number % 60 == 7:
            raise ValueError(f"no report {number}")

    with scheduler.bulk() as jobs:
        for number in range(500):
            jobs.schedule_every(f"report/{number:03}", report, "10m", args=[number, "hunter2"])
    sim.advance("11m")

    page.goto("")
    page.get_by_role("link", name="9 failing").click()
    expect(page.locator("tbody tr")).to_have_count(9)
    page.get_by_role("link", name="All", exact=True).click()
    page.get_by_role("link", name="Next", exact=True).click()
    expect(page.locator("tbody a").first).to_have_text("report/050")
    page.get_by_label("Part of a name").fill("/42")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(10)
    search(page, "427")
    page.get_by_role("link", name="report/427").click()

    expect(page.locator("pre")).to_contain_text("raise ValueError")
    expect(page.locator("#runs tbody tr").first).to_contain_text("1m ago 05:40:00")
    expect(page.locator("#turns p").first).to_have_text("in 9m 05:50:00")
    assert "hunter2" not in page.content()


def test_an_update_keeps_typed_text_an_open_traceback_and_focus(page, sim, recorded):
    shop = recorded(range(10), every="1m", act=failing(7))
    other = recorded(range(10), name="other", every="1m")
    sim.tick()
    page.goto("fleet?fleet=shop")
    page.get_by_label("Search").fill("half a wo")
    page.locator("summary .error").click()
    link = page.locator("details p a")
    link.focus()
    before = top_of(link)

    other.act = raising(KeyError("price"))
    shop.act = lambda account: failing(7)(account) or (account.id < 3 and {}["price"])
    sim.tick()
    shop.fleet.pause("Stocktaking")
    update_until(page, "Stocktaking")

    expect(link.first).to_be_focused()
    expect(page.locator("pre").first).to_contain_text("no stock for 7")
    expect(page.locator("pre").first).to_be_visible()
    expect(page.get_by_label("Search")).to_have_value("half a wo")
    assert link.first.bounding_box()["y"] == before


@pytest.mark.parametrize("attend", ["hover", "focus"])
def test_cards_keep_their_places_until_the_reader_leaves_them(page, sim, recorded, attend):
    fleets = [recorded([1], name=name, every="1m").fleet for name in "abc"]
    sim.tick()
    page.goto("")
    getattr(page.locator(".card").first, attend)()

    fleets[2].pause("Stocktaking")
    update_until(page, "Stocktaking")
    expect(page.locator(".card b")).to_have_text(list("abc"))

    page.get_by_label("Search").click()
    fleets[2].pause("Audit")
    update_until(page, "Audit")
    expect(page.locator(".card b")).to_have_text(list("cab"))


def test_a_row_that_leaves_a_list_stays_under_the_pointer_in_grey(page, sim, recorded):
    shop = recorded(range(9), every="1m", act=failing(1, 2, 3))
    sim.tick()
    page.goto("accounts?fleet=shop")
    page.get_by_label("Part of an id").fill("unsent")
    link = page.get_by_role("link", name="2", exact=True)
    link.hover()
    before = top_of(link)

    shop.act = None
    sim.tick()
    update_until(page, "No account is failing")

    expect(page.locator("tr.gone .id")).to_have_text(["1", "2"])
    expect(page.get_by_label("Part of an id")).to_have_value("unsent")
    assert link.bounding_box()["y"] == before


def test_a_selection_survives_a_change_in_its_own_sentence(page, sim, recorded):
    recorded([1], every="1m")
    sim.tick()
    sim.skip("5m")
    page.goto("")
    page.locator("#notes p").dblclick(position={"x": 45, "y": 18})
    assert page.evaluate("String(getSelection()).trim()") == "tick"

    sim.skip("2m")
    update_until(page, "No tick has run for 7m")

    assert page.evaluate("String(getSelection()).trim()") == "tick"


def test_a_traceback_is_not_rewritten_while_it_is_selected(page, sim, recorded):
    shop = recorded(range(10), every="1m", act=failing(7))
    sim.tick()
    page.goto("fleet?fleet=shop")
    page.locator("summary .error").click()
    page.locator("pre").select_text()

    shop.act = failing(8)
    sim.advance("5m")
    shop.fleet.pause("Stocktaking")
    update_until(page, "Stocktaking")

    assert "no stock for 8" in shop.fleet.causes()[0].traceback
    assert "no stock for 7" in page.evaluate("String(getSelection())")


def test_figures_are_grey_whenever_they_may_be_old(page, sim, recorded):
    def set_hidden(is_hidden):
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    recorded([1], every="1m")
    sim.tick()
    page.goto("fleet?fleet=shop")
    main, held = page.locator("main"), []
    expect(main).to_have_css("filter", "none")

    page.route("**/fleet?*", lambda route: held.append(route))
    set_hidden(True)
    set_hidden(False)
    expect(main).to_have_css("filter", "grayscale(1)")
    expect(page).to_have_title(re.compile("Not current"))
    page.unroute_all()
    expect(main).to_have_css("filter", "none")

    page.route("**/fleet?*", lambda route: held.append(route))
    update_until(page, "Newer ones are on their way")
    expect(main).to_have_css("filter", "grayscale(1)")


def test_a_page_whose_subject_is_gone_says_so_and_keeps_what_it_showed(page, sim, recorded):
    shop = recorded([1], every="1m")
    sim.tick()
    page.goto("account?fleet=shop&account=1")

    shop.fleet.remove([1])
    update_until(page, "These figures are old. Not found: Account 1 is not in fleet")

    expect(fact(page, "State")).to_be_visible()


def test_a_fleet_opens_on_a_phones_screen(page, sim, recorded):
    for number in range(8):
        recorded([1], name=f"shop{number}", every="1m", act=raising(ValueError("long" * 60)))
    sim.advance("3m")
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto("")

    page.locator(".card").last.click()

    expect(page.get_by_role("heading", name="shop7")).to_be_in_viewport()
    expect(page.locator(".figure")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.parametrize(
    ("typed", "account"), [("42 ", "42"), ("../a b/%2F?#&.", "../a b/%2F?#&."), ("..", "..")]
)
def test_an_id_is_found_in_any_fleet(page, recorded, typed, account):
    recorded([1])
    recorded([account], name="eu/../b c?", id_type=str)
    page.goto("fleet?fleet=shop")

    search(page, typed)
    page.locator("tbody .id").click()

    expect(page.locator("h1")).to_have_text(f"eu/../b c? / {account}")
