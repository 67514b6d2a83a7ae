import html
import re
from unittest import mock

import pytest

from acctsched import Quota
from acctsched.control.workers import note_worker
from acctsched.dashboard import create_app
from acctsched.dashboard.pages import fleets as fleet_pages
from acctsched.fleets.status.freshness import Freshness
from tests.dashboard.reading import text_of
from tests.support.fleets import failing, new_scheduler

FLEET = "/fleet?fleet=shop"


def test_an_empty_store_says_how_to_begin(client):
    text = text_of(client.get("/"))
    assert "No fleets yet" in text
    assert "No jobs yet" in text
    assert "No tick has run yet" in text
    assert "acctsched up" in text


def test_a_fleet_without_accounts_says_how_to_add_some(client, recorded):
    recorded()
    assert "This fleet has no accounts" in text_of(client.get(FLEET))


def test_figures_agree_with_the_handlers_record(client, sim, recorded):
    shop = recorded(range(20), every="5m")
    sim.advance("5m")
    shop.act = failing(7)
    sim.advance("10m")
    failed = sum(call.id == 7 and call.minute > 5 for call in shop.calls)
    assert "20 accounts every 5m 1 stale · 1 failing" in text_of(client.get("/"))
    text = text_of(client.get(FLEET))
    assert "95% fresh" in text
    assert f"{len(shop.calls) - failed} refreshed and {failed} failed" in text
    assert "1 failing ValueError: no stock for 7" in text
    assert "7 ValueError" in text_of(client.get("/accounts?fleet=shop&state=stale"))
    assert "Throughput Refreshed" in text
    found = text_of(client.get("/account?fleet=shop&account=3"))
    assert f"Last success {15 - shop.minutes_of(3)[-1]:g}m ago" in found


def test_a_search_says_how_many_matching_quotas_it_leaves_out(client, scheduler):
    for number in range(14):
        with scheduler.take(Quota(f"api-{number}", cap="10/s")):
            pass
    assert "2 more quotas match" in text_of(client.get("/search?q=api"))


def test_one_stale_account_in_a_million_is_not_all_fresh():
    assert [Freshness(fresh=share).percent for share in (0.999999, 1, 0.29)] == [99.9, 100, 29]


def test_html_and_secrets_in_an_error_show_as_masked_text(client, sim, recorded):
    secret = "s3cr3t" + "-value"

    def act(account):
        raise ValueError(f"<b>no</b> Bearer {secret} at https://me:{secret}@shop.example/")

    recorded(["<i>a&b"], id_type=str, every="1m", act=act)
    sim.tick()
    response = client.get("/account", query_string={"fleet": "shop", "account": "<i>a&b"})
    assert "<b>no</b> Bearer *** at https://me:***@shop.example/" in text_of(response)
    assert "shop / <i>a&b" in text_of(response)
    assert not re.search(f"<b>no|<i>a|{secret}", response.text)


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("account?fleet=shop&account=9", "Nothing was found"),
        ("account?fleet=shop&account=nine", "Nothing was found"),
        ("fleet?fleet=shoe", "There is no fleet named 'shoe'. Did you mean 'shop'?"),
        ("fleet", "lacks its fleet"),
        ("cause?fleet=shop&cause=z", "not the id of a cause"),
        ("accounts?fleet=shop&state=odd", "state must be"),
        ("jobs?after=x", "Start again from the first page"),
        ("job?job=x", "There is no job named"),
        ("quota?quota=x", "There is no quota named"),
        ("search?q=%00", "Nothing was found"),
        ("?fleets=999", "1 account every 15m"),
    ],
)
def test_a_mistaken_query_gets_an_answer(client, recorded, query, answer):
    recorded([1])
    assert answer in text_of(client.get(f"/{query}", follow_redirects=True))


@pytest.mark.parametrize(
    ("query", "heading"),
    [
        ("fleet=shop&slots=all", "shop 1 account"),
        ("fleet=shop&account=1", "shop / 1"),
        ("account=1", "1 in shop"),
        ("jobs=2", "No jobs yet"),
    ],
)
def test_an_address_of_the_first_release_leads_to_its_page(client, recorded, query, heading):
    recorded([1])
    assert heading in text_of(client.get(f"/?{query}", follow_redirects=True))


def test_a_tick_that_differs_is_not_blamed_on_redis(redis_server):
    def scheduler_with(tick):
        return new_scheduler(broker_url=redis_server.url, acctsched_tick=tick)

    scheduler_with("1m").fleet("shop", every="1h")(print).add([1])
    client = create_app(scheduler_with("5s")).test_client()

    assert "does not match this code or its settings" in text_of(client.get("/"))
    assert "Redis cannot be read" not in text_of(client.get("/"))


def test_a_fleet_at_odds_with_its_code_says_so_on_its_card_and_its_page(sim, recorded):
    recorded([1])
    redeployed = new_scheduler()
    redeployed.fleet("shop", every="15m", ids=str)(print)
    sim.deploy(redeployed)
    sim.tick()
    client = create_app(redeployed).test_client()

    assert "Its accounts have int ids" in text_of(client.get("/"))
    assert "Fleet 'shop' is stored with ids=int" in text_of(client.get(FLEET))


@pytest.mark.parametrize("since", ["10m", "3h"])
def test_charts_leave_a_gap_for_an_outage(client, sim, recorded, since):
    recorded([1], every="15m")
    sim.advance("20m")
    sim.skip("20m")
    sim.advance(since)

    response = client.get(FLEET)

    assert (response.text.count("<polyline"), response.text.count('<rect class="gap"')) == (6, 2)
    assert "Lag Behind by 0s No ticks" in text_of(response)


def test_charts_give_no_latest_figure_during_an_outage(client, sim, recorded):
    recorded([1], every="1m")
    sim.advance("5m")
    sim.skip("20m")
    assert "Throughput Refreshed Failed No ticks" in text_of(client.get(FLEET))


def test_failing_accounts_are_paged_and_filtered(client, sim, recorded):
    recorded(range(100, 170), every="1m", act=failing(*range(200)), breaker=False)
    sim.tick()

    def ids_in(response):
        return [int(each) for each in re.findall(r'account=(\d+)"', response.text)]

    first = client.get("/accounts?fleet=shop")
    second = client.get(html.unescape(re.search(r'id="next" href="(.*?)"', first.text)[1]))
    assert sorted(ids_in(first) + ids_in(second)) == list(range(100, 170))
    assert ids_in(client.get("/accounts?fleet=shop&q=FOR+16")) == list(range(160, 170))


def test_events_are_listed_once_a_listener_is_declared(client, scheduler, sim, recorded):
    assert "no events are being recorded" in text_of(client.get("/events"))

    @scheduler.on("account_parked")
    def notify(event):
        pass

    fleet = recorded([7]).fleet
    sim.deploy(scheduler)
    fleet.park(7, "Unpaid")

    assert "Account parked Unpaid 7 in shop" in text_of(client.get("/events"))


def test_workers_are_shown_with_the_batches_that_run(client, sim, store, recorded):
    seen = []
    recorded([1], every="1m", act=lambda _: seen.append(text_of(client.get("/workers"))))
    details = {"processes": 4, "busy": 1, "pool": "prefork", "queues": ["q"], "fleets": ["shop"]}
    note_worker(store, "w1", details | {"clock": 0, "uptime": 60})
    sim.tick()
    assert "w1 prefork 1 of 4 q shop 1m" in seen[0]
    assert "Since Accounts shop 0" in seen[0]


def test_the_heat_map_shows_which_slots_an_outage_left_behind(client, sim, recorded):
    recorded(range(4), every="5m")
    sim.advance("5m")
    sim.skip("3m30s")
    cells = re.findall(r'class="cell (\w+)" role="img"', client.get(FLEET).text)
    assert cells == ["age2", "late", "late", "age3", "empty"]


def test_a_sweep_that_is_left_unfinished_shows_as_late(client, sim, recorded):
    recorded(range(1, 100, 5), every="5m", quota=Quota("api", rate="1/m"))
    sim.advance("4m")
    assert 'title="Slot 1: 20 accounts, 2m late"' in client.get(FLEET).text


def test_a_fleet_whose_accounts_are_all_parked_says_so(client, sim, recorded):
    shop = recorded([1], every="1m")
    sim.tick()
    shop.fleet.park(1)
    assert "1 of 1 parked" in text_of(client.get("/"))


def test_a_loss_of_data_is_shown_for_a_day(client, sim, store):
    sim.tick()
    store.client.delete(*store.client.keys(f"{store.key_prefix}:*"))
    sim.tick()
    assert "Redis came back empty" in text_of(client.get("/"))
    sim.skip("25h")
    assert "Redis came back empty" not in text_of(client.get("/"))


def test_many_slots_share_cells(client, recorded, monkeypatch):
    recorded(range(12), every="1d")
    assert client.get(FLEET).text.count('title="Slots ') == 240
    monkeypatch.setattr(fleet_pages, "MOST_SLOTS_UNASKED", 10)
    assert "Draw the heat map" in client.get(FLEET).text
    assert "Slots 6 to 11: 6 accounts" in client.get(f"{FLEET}&slots=all").text


def test_many_fleets_are_paged_with_trouble_first(client, scheduler, sim, recorded):
    fleets = [recorded(name=f"shop{n:02}").fleet for n in range(14)]
    sim.deploy(scheduler)
    sim.tick()
    fleets[13].pause("Stocktaking")
    first, second = client.get("/"), client.get("/?fleets=2")
    assert list(map(int, re.findall(r"<b>shop(\d+)", first.text + second.text))) == [13, *range(13)]
    assert "shop13 is paused: Stocktaking." in text_of(first)


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_only_the_first_of_many_failing_jobs_are_read(client, scheduler, sim, store):
    names = {f"job{number}": number for number in range(5000)}
    with scheduler.bulk() as jobs:
        for name in list(names)[:1500]:
            jobs.schedule(name, "report", at_step=9, track=False)
    store.client.zadd(f"{store.root}jobs:failing", names)
    with mock.patch.object(store.client, "zscan", wraps=store.client.zscan) as scan:
        assert client.get("/").status_code == 200
    assert scan.call_count <= 2
    assert len({job.name for job in scheduler.failing_jobs()}) == 1500


def test_jobs_show_their_runs_and_link_to_flower(client, scheduler, sim):
    @scheduler.job("report", every="5m")
    def report():
        pass

    sim.deploy(scheduler)
    sim.advance("7m")
    assert "in 3m 1970-01-01 00:10:00 UTC 2m ago" in text_of(client.get("/"))
    response = client.get("/job?job=report")
    task_id = scheduler.describe("report").history[0].task_id
    assert f'href="http://localhost:5555/task/{task_id}"' in response.text


def test_a_fleet_that_is_mostly_parked_does_not_look_fresh(client, sim, recorded):
    shop = recorded(range(20), every="1m")
    sim.tick()
    for each in range(17):
        shop.fleet.park(each)
    response = client.get("/")
    assert "17 of 20 parked" in text_of(response)
    assert "100%" not in text_of(response)
    assert "panel card bad" in response.text
