import re
from unittest import mock

import pytest

from acctsched import Quota
from acctsched.dashboard import page
from acctsched.fleets.status.models import Freshness
from tests.dashboard.reading import text_of
from tests.support.fleets import failing


def test_an_empty_store_says_how_to_begin(client):
    text = text_of(client.get("/"))
    assert "No fleets yet" in text
    assert "No jobs yet" in text
    assert "No tick has run yet" in text


def test_a_fleet_without_accounts_says_how_to_add_some(client, recorded):
    recorded()
    assert "This fleet has no accounts" in text_of(client.get("/"))


def test_figures_agree_with_the_handlers_record(client, sim, recorded):
    shop = recorded(range(20), every="5m")
    sim.advance("5m")
    shop.act = failing(7)
    sim.advance("10m")
    failed = sum(call.id == 7 and call.minute > 5 for call in shop.calls)
    text = text_of(client.get("/"))
    assert "95% fresh" in text
    assert "20 accounts every 5m · 1 stale" in text
    assert f"{len(shop.calls) - failed} refreshed and {failed} failed" in text
    assert "1 failing ValueError: no stock for 7 Traceback" in text
    assert "Stalest: 7" in text
    assert "Throughput Refreshed" in text
    found = text_of(client.get("/?fleet=shop&account=3"))
    assert f"Slot 3 of 5 Last success {15 - shop.minutes_of(3)[-1]:g}m ago" in found


def test_one_stale_account_in_a_million_is_not_all_fresh():
    assert [Freshness(fresh=share).percent for share in (0.999999, 1, 0.29)] == [99.9, 100, 29]


def test_html_and_secrets_in_an_error_show_as_masked_text(client, sim, recorded):
    secret = "s3cr3t" + "-value"

    def act(account):
        raise ValueError(f"<b>no</b> Bearer {secret} at https://me:{secret}@shop.example/")

    recorded(["<i>a&b"], id_type=str, every="1m", act=act)
    sim.tick()
    response = client.get("/", query_string={"account": "<i>a&b"})
    assert "<b>no</b> Bearer *** at https://me:***@shop.example/" in text_of(response)
    assert "Account <i>a&b failing" in text_of(response)
    assert not re.search(f"<b>no|<i>a|{secret}", response.text)


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("account=9", "Account 9 is not in fleet 'shop'"),
        ("account=nine", "The ids of shop are whole numbers"),
        ("fleet=shoe", "There is no fleet named “shoe”"),
        ("jobs=-1&fleets=999", "1 account every 15m"),
    ],
)
def test_a_mistaken_query_gets_an_answer(client, recorded, query, answer):
    recorded([1])
    assert answer in text_of(client.get(f"/?{query}"))


def test_the_heat_map_shows_which_slots_an_outage_left_behind(client, sim, recorded):
    recorded(range(4), every="5m")
    sim.advance("5m")
    sim.skip("3m30s")
    cells = re.findall(r'class="cell (\w+)" role="img"', client.get("/").text)
    assert cells == ["age2", "late", "late", "age3", "empty"]


def test_a_sweep_that_is_left_unfinished_shows_as_late(client, sim, recorded):
    recorded(range(1, 100, 5), every="5m", quota=Quota("api", rate="1/m"))
    sim.advance("4m")
    assert 'title="Slot 1: 20 accounts, 2m late"' in client.get("/").text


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
    assert client.get("/").text.count('title="Slots ') == 240
    monkeypatch.setattr(page, "MOST_SLOTS_UNASKED", 10)
    assert "Draw the heat map" in client.get("/").text
    assert "Slots 6 to 11: 6 accounts" in client.get("/?slots=all").text


def test_many_fleets_are_paged_with_trouble_first(client, scheduler, sim, recorded):
    fleets = [recorded(name=f"shop{n}").fleet for n in range(10)]
    sim.deploy(scheduler)
    fleets[9].pause("Stocktaking.")
    first, second = client.get("/"), client.get("/?fleets=2")
    assert re.findall(r'id="card-shop(\d)', first.text + second.text) == list("9012345678")
    assert "Paused: Stocktaking." in text_of(first)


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
    response = client.get("/")
    assert "in 3m 2m ago" in text_of(response)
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
