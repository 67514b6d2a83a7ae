import socket
from datetime import UTC, datetime

import pytest
from celery import Celery

from acctsched import Account, AcctschedError, Scheduler
from acctsched.testing import simulate
from tests.support.fleets import Recorded, new_scheduler
from tests.support.servers import RedisServer, free_port


def test_declaring_opens_no_connection_and_the_fleet_calls_its_handler(scheduler, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    fleet = scheduler.fleet("shop", every="15m")(lambda account: account.id)
    assert fleet(Account(7)) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "90s"}, 'not a whole number of 1m steps.*"2m"'),
        ({"every": "0m"}, "above zero"),
        ({"every": 15}, "text with a unit"),
        ({"ids": float}, "int or str"),
        ({"placement": "random"}, "'modulo' or 'hash'"),
        ({"timeout": "0s"}, "above zero"),
        ({"retries": -1}, "retries"),
        ({"catch_up": "2"}, "catch_up"),
    ],
)
def test_a_bad_definition_is_refused(scheduler, options, message):
    with pytest.raises(AcctschedError, match=message):
        scheduler.fleet("shop", **{"every": "15m"} | options)(print)
    assert scheduler.declared_fleets == {}


def test_a_name_is_declared_once(scheduler):
    scheduler.fleet("shop", every="15m")(print)
    with pytest.raises(AcctschedError, match="declared already"):
        scheduler.fleet("shop", every="5m")(print)


def test_any_printable_name_is_a_fleet_of_its_own(recorded, sim):
    shops = [recorded([1], name=name) for name in ("a", "a:pages", "{a}", "é *")]
    sim.tick()
    assert [shop.ids_at(1) for shop in shops] == [[1]] * 4


def test_a_misspelt_fleet_gets_a_suggestion(scheduler, recorded):
    recorded(name="inventory")
    with pytest.raises(AcctschedError, match="Did you mean 'inventory'"):
        scheduler.get_fleet("inventroy")


def test_changing_the_id_type_is_flagged_and_calls_nothing(recorded, sim):
    recorded([1])
    deployed = new_scheduler()
    calls = []
    fleet = deployed.fleet("shop", every="15m", ids=str)(calls.append)
    sim.deploy(deployed)
    sim.tick()
    assert calls == []
    assert "ids=str" in fleet.status().problem
    with pytest.raises(AcctschedError, match="stored with ids=int"):
        fleet.add(["a"])


def test_mounting_adds_tasks_and_one_beat_entry_and_nothing_else():
    def app_with(mount):
        app = Celery(set_as_current=False)
        mounted = mount and Scheduler(app)
        app.conf.beat_schedule = {"mine": {"task": "mine", "schedule": 5}}
        app.finalize()
        return app, mounted

    (plain, _), (host, scheduler) = app_with(False), app_with(True)
    assert Scheduler.of(host) is scheduler
    assert {key for key in plain.conf if plain.conf[key] != host.conf[key]} == {"beat_schedule"}
    assert list(host.conf.beat_schedule) == ["mine", "acctsched.tick"]
    assert host.conf.beat_schedule["acctsched.tick"]["schedule"].seconds == 60
    added = set(host.tasks) - set(plain.tasks)
    names = ("tick", "refresh", "run", "batch", "replaced")
    assert added == {f"acctsched.{name}" for name in names}


def test_simulations_start_empty_and_leave_nothing(scheduler, redis_server):
    fleet = scheduler.fleet("shop", every="15m")(print)
    start = datetime(2027, 2, 1, 10, tzinfo=UTC)
    for _ in range(2):
        with simulate(scheduler, start=start, redis_url=redis_server.url) as sim:
            assert (sim.now, scheduler.step, len(fleet)) == (start, start.timestamp() // 60, 0)
            fleet.add([1])
    assert redis_server.client.keys() == []


def test_keys_stay_under_the_prefix_and_level_off(scheduler, redis_server):
    def footprint():
        client = redis_server.client
        sizes = {
            b"hash": client.hlen,
            b"zset": client.zcard,
            b"set": client.scard,
            b"list": client.llen,
        }
        return {key: sizes[client.type(key)](key) for key in client.scan_iter()}

    with simulate(scheduler, redis_url=redis_server.url) as sim:
        shop = Recorded(scheduler, sim, range(100), act=lambda account: 1 / (account.id % 9))
        sim.advance("2h")
        for _ in range(290):
            sim.skip("4m")
            sim.tick()
        sim.advance("1h")
        settled = footprint()
        sim.advance("1h")
        assert footprint() == settled
        assert all(key.startswith(sim._store.key_prefix.encode()) for key in settled)
        shop.fleet.delete()
        assert {key.split(b":")[-1] for key in footprint()} == {b"meta", b"tasks"}


def fleet_on(url, **settings):
    return new_scheduler(acctsched_redis_url=url, **settings).fleet("shop", every="15m")(print)


def test_an_unreachable_redis_is_one_clear_error_without_the_password():
    port = free_port()
    with pytest.raises(AcctschedError, match=f"Cannot reach Redis at 127.0.0.1:{port}") as raised:
        fleet_on(f"redis://:hunter2@127.0.0.1:{port}/0").add([1])
    assert "hunter2" not in str(raised.value)


def test_a_wrong_password_is_not_repeated(redis_program, tmp_path):
    with RedisServer(tmp_path, "--requirepass", "right") as server:
        with pytest.raises(AcctschedError, match="Check the user and password") as raised:
            len(fleet_on(server.url.replace("//", "//:hunter2@")))
        assert "hunter2" not in str(raised.value)


def test_a_broker_that_is_not_redis_needs_a_redis_url(monkeypatch):
    monkeypatch.delenv("CELERY_BROKER_URL", raising=False)
    with pytest.raises(AcctschedError, match="ACCTSCHED_REDIS_URL"):
        len(fleet_on(None, broker_url="memory://"))


def test_data_with_another_tick_is_refused_and_reading_stamps_nothing(redis_server):
    assert len(fleet_on(redis_server.url, acctsched_tick="5s")) == 0
    fleet_on(redis_server.url).add([1])
    with pytest.raises(AcctschedError, match="Set ACCTSCHED_TICK=1m"):
        fleet_on(redis_server.url, acctsched_tick=5).add([2])
    assert list(fleet_on(redis_server.url)) == [1]


def test_data_of_a_newer_format_is_refused(redis_server):
    redis_server.client.hset("acctsched:{s}:meta", "format", 99)
    with pytest.raises(AcctschedError, match=r"format version 99.*Upgrade acctsched"):
        fleet_on(redis_server.url).add([1])
    assert redis_server.client.dbsize() == 1


def test_a_full_redis_refuses_a_write_whole(redis_server):
    fleet = fleet_on(redis_server.url)
    fleet.add([1])
    redis_server.client.config_set("maxmemory", 1)
    with pytest.raises(AcctschedError, match="out of memory"):
        fleet.add([16, 2])
    redis_server.client.config_set("maxmemory", 0)
    assert (list(fleet), len(fleet)) == ([1], 1)


@pytest.mark.parametrize("setting", [{"acctsched_tick": "500ms"}, {"acctsched_lease": 1}])
def test_settings_below_their_limit_are_refused(setting):
    with pytest.raises(AcctschedError, match="or more"):
        new_scheduler(**setting).status()
