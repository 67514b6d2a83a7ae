import re
from pathlib import Path

from acctsched.dashboard import create_app
from tests.dashboard.reading import series_of, text_of
from tests.support.fleets import failing, new_scheduler

DOCS = Path(__file__).parents[2] / "docs"


def test_metrics_agree_with_the_handlers_record(client, sim, recorded):
    shop = recorded(range(10), every="5m", act=failing(7))
    sim.advance("15m")
    series, failed = series_of(client), len(shop.minutes_of(7))
    assert series["acctsched_up",] == 1
    assert series["acctsched_fleet_failed_total", "shop"] == failed
    assert series["acctsched_fleet_refreshed_total", "shop"] == len(shop.calls) - failed
    assert series["acctsched_fleet_fresh_ratio", "shop"] == 0.9
    sim.skip("10m")
    assert series_of(client)["acctsched_last_tick_age_seconds",] == 600


def test_any_fleet_name_and_the_lack_of_a_tick_are_written_as_prometheus_reads_them(
    client, recorded
):
    name = 'caf\N{LATIN SMALL LETTER E WITH ACUTE} "{a}" \\n'
    recorded([1], name=name)
    assert series_of(client)["acctsched_fleet_accounts", name] == 1
    text = client.get("/metrics").text
    assert "\nacctsched_last_tick_age_seconds +Inf\n" in text
    assert "\n# TYPE acctsched_fleet_failed_total counter\n" in text


def test_series_do_not_grow_with_accounts_errors_or_time(client, scheduler, sim, recorded):
    shop = recorded(range(3), every="2m", act=failing(1, 11, 12))
    sim.advance("4m")
    before = set(series_of(client))
    shop.fleet.add(range(20))
    sim.advance("6m")
    assert set(series_of(client)) == before
    assert {key[1:] for key in before} == {(), ("shop",), (scheduler.fleets()[0].status().queue,)}


def test_each_metric_is_documented(client):
    names = set(re.findall(r"# TYPE (\w+)", client.get("/metrics").text))
    assert names == set(re.findall(r"acctsched_\w+", (DOCS / "reference/metrics.md").read_text()))


def test_both_routes_answer_when_redis_is_down(redis_server):
    redis_server.stop()
    url = redis_server.url.replace("//", "//:hunter2@")
    client = create_app(new_scheduler(broker_url=url)).test_client()
    assert series_of(client) == {("acctsched_up",): 0}
    response = client.get("/")
    assert response.status_code == 503
    assert f"Cannot reach Redis at 127.0.0.1:{redis_server.port}" in text_of(response)
    assert "hunter2" not in response.text


def test_a_fleet_at_odds_with_its_code_does_not_hide_the_others(sim, recorded):
    recorded([1], name="changed")
    recorded([1, 2], name="kept")
    redeployed = new_scheduler()
    redeployed.fleet("changed", every="15m", ids=str)(lambda account: None)
    sim.deploy(redeployed)
    client = create_app(redeployed).test_client()
    assert series_of(client)["acctsched_fleet_new_accounts", "kept"] == 2
    assert "kept" in text_of(client.get("/"))
    refusal = client.get("/?fleet=changed", follow_redirects=True)
    assert "Fleet 'changed' is stored with ids=int" in text_of(refusal)


def test_a_listeners_backlog_and_drops_are_exported_and_shown(client, scheduler, sim, recorded):
    scheduler.on("account_failing", max_backlog=2)(print)
    scheduler.pause(name := scheduler.listeners()[0].name)
    recorded([1, 2, 3], act=failing(1, 2, 3))
    sim.advance("5m")
    series = series_of(client)
    figures = ("waiting", "lag_seconds", "dropped_total")
    assert [series[f"acctsched_listener_{each}", name] for each in figures] == [2, 180, 1]
    assert "has dropped 1 event" in client.get("/").text
