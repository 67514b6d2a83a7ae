import re

import pytest

from acctsched import Park
from acctsched.core import listing
from acctsched.errors import InvalidInput
from acctsched.fleets.refresh import batch_sizes
from acctsched.storage import walks
from tests.support.fleets import failing, new_scheduler
from tests.support.listings import every_item, every_page

QUIET = {"every": "1m", "breaker": False, "retries": 0}


@pytest.fixture(params=["few", "many"])
def any_size(request, monkeypatch):
    if request.param == "many":
        monkeypatch.setattr(walks, "FEW", 2)
        monkeypatch.setattr(walks, "AT_ONCE", 7)


def ids_of(fleet, *args, **named):
    return [each.id for each in every_item(fleet.list_accounts, *args, **named)]


def fail_or_park(account):
    if account.id % 4 == 0:
        raise ConnectionError(f"Straße {account.id} is 100% closed")
    if account.id % 4 == 1:
        raise KeyError("price")
    if account.id % 4 == 2:
        raise Park("Revoked" if account.id < 20 else "Left")


@pytest.fixture
def shop(recorded, sim):
    fleet = recorded(range(40), act=fail_or_park, **QUIET).fleet
    sim.tick()
    return fleet


def test_pages_have_each_failing_or_parked_account_once(shop, any_size):
    pages = every_page(shop.list_accounts, "failing", limit=5)
    assert [(len(page.items), page.total) for page in pages] == [(5, 20)] * 4
    assert [each for page in pages for each in page.items] == list(shop.errors())
    assert re.fullmatch(r"[\w-]+", pages[0].next)
    assert every_item(shop.list_accounts, "parked", limit=3) == list(shop.parked())
    assert shop.list_accounts("parked", limit=3).total == 10


def test_accounts_are_filtered_by_cause_and_by_plain_text_in_any_case(shop, any_size):
    assert ids_of(shop, "failing", shop.describe(1).cause, limit=3) == list(range(1, 40, 4))
    assert shop.list_accounts("failing", shop.describe(1).cause, limit=3).total == 10
    assert ids_of(shop, "parked", shop.describe(2).cause, limit=2) == [2, 6, 10, 14, 18]
    assert ids_of(shop, "failing", text="STRASSE 2", limit=2) == [20, 24, 28]
    assert ids_of(shop, "failing", text="0% c") == list(range(0, 40, 4))
    assert ids_of(shop, "failing", text="keyerror", cause=shop.describe(0).cause) == []
    assert ids_of(shop, "failing", text=".*") == ids_of(shop, "failing", text="null") == []
    assert ids_of(shop, "parked", text="left") == [22, 26, 30, 34, 38]
    assert ids_of(shop, "stale", shop.describe(1).cause, text="3") == [13, 33, 37]


def test_an_exact_id_comes_first_and_only_once(recorded, sim, any_size):
    ids = ["a-shop", "b-shop", "shop", "shop-c"]
    fleet = recorded([*ids, "hop"], id_type=str, act=failing(*ids), **QUIET).fleet
    sim.tick()
    assert ids_of(fleet, "failing", text="shop ", limit=1) == ["shop", "a-shop", "b-shop", "shop-c"]
    assert ids_of(fleet, "failing", text="hop", limit=1) == ids


@pytest.mark.parametrize("by_cause", [False, True])
def test_paging_goes_on_rightly_when_listed_accounts_go(shop, any_size, by_cause):
    cause = shop.describe(1).cause if by_cause else None
    wanted, seen, after = ids_of(shop, "failing", cause), [], None
    while after or not seen:
        page = shop.list_accounts("failing", cause, after=after, limit=3)
        seen += (each.id for each in page.items)
        shop.remove(seen)
        after = page.next
    assert seen == wanted


def test_a_search_that_runs_out_of_time_can_be_gone_on_with(shop, monkeypatch):
    monkeypatch.setattr(walks, "AT_ONCE", 1)
    monkeypatch.setattr(listing, "SECONDS", 0)
    pages = every_page(shop.list_accounts, "failing", text="e 36")
    assert (pages[0].items, pages[0].is_cut_short, pages[0].total) == ([], True, None)
    assert [each.id for page in pages for each in page.items] == [36]
    assert not pages[-1].is_cut_short


def test_every_kind_of_stale_account_is_listed_and_no_other(recorded, sim, any_size):
    def act(account):
        if account.id % 10 == 1:
            account.next_in("2m" if account.id < 40 else "1h")
        failing(3, 13)(account)

    fleet = recorded(range(60), act=act, **QUIET | {"every": "3m"}).fleet
    fleet.reschedule([4, 14], "2m")
    fleet.reschedule([5], "30m")
    sim.advance("6m")
    assert sorted(ids_of(fleet, "stale", limit=1)) == [3, 13]
    fleet.park(6)
    fleet.pause()
    fleet.add([100])
    for _ in range(5):
        sim.advance("1m")
        stale = [id for id, each in fleet.describe_many(fleet).items() if each.stale]
        assert sorted(ids_of(fleet, "stale", limit=7)) == sorted(stale)
    assert set(range(60)) - set(stale) <= {5, 6, 41, 51}
    assert sorted(ids_of(fleet, "stale", text="4", limit=3)) == [
        each for each in sorted(stale) if "4" in str(each)
    ]


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
@pytest.mark.parametrize("every", ["1m", "5h"])
def test_stale_accounts_are_listed_past_the_first_thousand(recorded, sim, every):
    fleet = recorded(range(6000), every=every).fleet
    sim.advance(every)
    fleet.pause()
    sim.advance("70m")
    stale = [id for id, each in fleet.describe_many(fleet).items() if each.stale]
    assert sorted(ids_of(fleet, "stale", limit=700)) == sorted(stale)
    assert len(stale) > 1000


def test_a_sweep_in_progress_leaves_only_its_rest_stale(recorded, sim, monkeypatch):
    monkeypatch.setattr(batch_sizes, "MAX_BATCH", 100)
    shop = recorded(range(1500), every="1m")
    sim.tick()
    shop.fleet.pause()
    sim.advance("5m")
    shop.act = lambda account: account.id == 900 and shop.fleet.pause()
    shop.fleet.resume()
    sim.tick()
    stale = [id for id, each in shop.fleet.describe_many(range(1500)).items() if each.stale]
    assert ids_of(shop.fleet, "stale", limit=1000) == stale
    assert 0 < len(stale) < 600


def test_bad_arguments_of_a_list_are_refused(shop):
    token = shop.list_accounts("failing", limit=1).next
    for after in ("", "nonsense", "é", token[:-2], 5):
        with pytest.raises(InvalidInput, match="Start again from the first page"):
            shop.list_accounts("failing", after=after)
    with pytest.raises(InvalidInput, match="with other filters"):
        shop.list_accounts("parked", after=token)
    with pytest.raises(InvalidInput, match="state must be 'failing' or"):
        shop.list_accounts("ok")
    with pytest.raises(InvalidInput, match="limit must be"):
        shop.list_accounts("failing", limit=0)
    with pytest.raises(InvalidInput, match="text must be a string"):
        shop.list_accounts("failing", text=5)
    assert shop.list_accounts("failing", text="\ud800\x00").items == []


def test_a_fleet_that_is_not_stored_yet_has_empty_lists(scheduler, sim):
    page = scheduler.fleet("new", every="1m")(print).list_accounts("stale")
    assert (page.items, page.next, page.total) == ([], None, 0)


def test_an_account_is_found_in_every_fleet_that_has_it(scheduler, recorded):
    huge = 10**40 + 7
    numbers = recorded([7, 70, -7, huge], name="numbers").fleet
    recorded([7, huge], name="hashed", placement="hash")
    recorded(["7", "7 ", "é\x01"], name="texts", id_type=str)
    recorded([7, 8], name="own").fleet.reschedule([7], "1h")
    recorded([71], name="other", every="1m")
    recorded(name="empty")

    def found(text):
        return {name: each.id for name, each in scheduler.find_account(text).items()}

    assert found(" 7\t") == {"hashed": 7, "numbers": 7, "own": 7, "texts": "7"}
    assert found("7 ")["texts"] == "7 "
    assert found("-7") == {"numbers": -7}
    assert found(str(huge)) == {"hashed": huge, "numbers": huge}
    assert found("é\x01") == {"texts": "é\x01"}
    assert scheduler.find_account("70") == {"numbers": numbers.describe(70)}
    for text in ("", " ", "9", "7" * 5000, "\ud800", "7_0"):
        assert found(text) == {}


def test_code_that_disagrees_on_the_id_type_hides_no_account(shop, scheduler):
    other = new_scheduler()
    other._runtime = scheduler._runtime
    fleet = other.fleet("shop", every="1m", ids=str)(print)
    assert other.find_account("1") == {"shop": shop.describe(1)}
    assert fleet.list_accounts("failing").total == 20
