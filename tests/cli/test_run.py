"""`acctsched run` on a simulation. Signals and real workers are in tests/processes."""

import asyncio
import contextlib
import json
import threading
import time

import pytest

from acctsched import Park, Quota, RetryAfter
from tests.cli.support import Terminal
from tests.support.fleets import minute_of, new_scheduler

API = Quota("api", rate="100/s")


def refusal_of(cli, words):
    result = cli.run(words)
    assert result.exit_code == 1
    return result.stderr.splitlines()[-1]


def once_by_hand(shop, act):
    """`act` runs in the next call only."""

    def act_once(account):
        shop.act = None
        act(account)

    shop.act = act_once


def everything_in(store):
    """All that Redis has, but for the use of quotas and what only paces workers."""
    client, found = store.client, {}
    read = {
        "hash": client.hgetall,
        "zset": lambda key: client.zrange(key, 0, -1, withscores=True),
        "set": client.smembers,
        "list": lambda key: client.lrange(key, 0, -1),
        "string": client.get,
    }
    for key in client.scan_iter(f"*{store.key_prefix}*"):
        if "api" not in key and "taken" not in key:
            found[key] = read[client.type(key)](key)
    return found


@pytest.mark.parametrize("options", [{}, {"concurrency": 4}, {"bulk": 10}, {"is_async": True}])
def test_each_kind_of_handler_gets_its_hooks_wrappers_and_history(cli, scheduler, sim, options):
    seen, options = [], dict(options)

    def handle(given):
        [account] = given if "bulk" in options else [given]
        seen.append((account.cursor, minute_of(account.last_success)))
        threads.append(threading.current_thread())
        account.cursor = (account.cursor or 0) + 1

    async def handle_async(account):
        await asyncio.sleep(0)
        handle(account)

    threads, is_async = [], options.pop("is_async", False)
    shop = scheduler.fleet("shop", every="5m", **options)(handle_async if is_async else handle)
    shop.add([1])
    sim.advance("3m")
    sim.deploy(scheduler)
    seen.clear()
    scheduler.on_startup(lambda: seen.append("startup"))
    scheduler.on_shutdown(lambda: seen.append("shutdown"))

    @scheduler.around_call
    @contextlib.contextmanager
    def wrap(fleet_name, account):
        seen.append("enter")
        yield
        seen.append("exit")

    assert cli.output("run shop 1").endswith(" s.\nCursor: 2\n")
    assert seen == ["startup", "enter", (1, 1), "exit", "shutdown"]
    assert (threads[-1] is threading.main_thread()) != is_async
    account = shop.describe(1)
    assert (account.cursor, minute_of(account.last_success), account.running) == (2, 3, False)
    assert minute_of(account.next_due) == 6


def test_a_failure_is_shown_masked_and_stored(cli, recorded):
    def fetch(account):
        raise ValueError("GET https://api.example/?token=" + "hunter" + "2 \x1b[2J")

    shop = recorded([1], act=fetch)
    result = cli.run("run shop 1")
    assert result.exit_code == 1
    assert ", in fetch\n" in result.stdout
    assert "hunter2" not in result.output
    assert "\x1b" not in result.output
    assert result.stderr == ""
    assert shop.fleet.describe(1).failures == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_a_timeout_shows_where_the_call_was(cli, scheduler, sim, is_async):
    def hang(account):
        print("hanging")
        time.sleep(60)

    async def hang_async(account):
        await asyncio.sleep(60)

    scheduler.fleet("shop", every="5m", timeout="100ms")(hang_async if is_async else hang).add([1])
    result = cli.run("run shop 1 --json")
    said = json.loads(result.stdout)
    assert (result.exit_code, said["reason"]) == (1, "Timed out after 100ms.")
    assert "sleep(60)" in said["traceback"]


def _succeed(scheduler, account):
    account.cursor = "new"
    account.next_in("1d")


def _refuse_in_take(scheduler, account):
    with scheduler.take(API):
        raise RetryAfter("1h", scope=API)


def _raising(error):
    def act(scheduler, account):
        raise error

    return act


@pytest.mark.parametrize(
    ("act", "outcome"),
    [
        (_succeed, "ok"),
        (_raising(ValueError()), "failed"),
        (_raising(Park()), "parked"),
        (_raising(RetryAfter("1h", scope="quota")), "put_off"),
        (_refuse_in_take, "put_off"),
    ],
)
def test_no_save_leaves_redis_as_it_was(cli, scheduler, sim, store, recorded, act, outcome):
    @scheduler.on("account_failing")
    def listen(event): ...

    shop = recorded([1, 2], every="2m", quota=API)
    shop.act = lambda account: account.id == 2 and account.next_in("1h")
    sim.advance("3m")
    sim.skip("5s")
    before = everything_in(store)

    def checkpoint_and_act(account):
        account.checkpoint("half")
        act(scheduler, account)

    shop.act = checkpoint_and_act
    for account_id in (1, 2):
        said = json.loads(cli.run(f"run shop {account_id} --no-save --json").stdout)
        assert (said["outcome"], said["saved"]) == (outcome, False)
        assert said["cursor"] == ("new" if outcome == "ok" else "half")
        assert scheduler.quota("api").held_until is None
    assert everything_in(store) == before


@pytest.mark.parametrize("next_in", [False, True])
def test_a_turn_that_comes_during_an_unsaved_call_is_made_after_it(
    cli, scheduler, sim, recorded, next_in
):
    shop = recorded(
        [1, 6], every="5m", act=lambda account: account.next_in("5m") if next_in else None
    )
    sim.advance("5m48s")
    once_by_hand(shop, lambda account: sim.advance("18s"))
    cli.output("run shop 1 --no-save")
    assert shop.ids_at(6) == [6]
    sim.advance("1s")
    assert [round(each, 1) for each in shop.minutes_of(1)] == [1, 5.8, 6.1]
    assert shop.sinces_of(1) == [None, 1, 1]


def test_a_parked_account_of_a_paused_fleet_is_called_and_stays_so(cli, recorded):
    shop = recorded([1])
    shop.fleet.park(1, "Revoked.")
    shop.fleet.pause("Maintenance.")
    result = cli.run("run shop 1")
    assert result.exit_code == 0
    assert "parked, and stays so: Revoked." in result.stderr
    assert "paused, and stays so: Maintenance." in result.stderr
    account = shop.fleet.describe(1)
    assert (account.state, minute_of(account.last_success)) == ("parked", 0)
    assert shop.fleet.status().paused == "Maintenance."


@pytest.mark.parametrize(
    ("refusal", "then", "words"),
    [
        (None, 2, "Waiting for quota slow, until"),
        (RetryAfter("12s", scope="quota"), 2, "holds its whole fleet, until"),
        (RetryAfter("12s"), 1, "the end of its RetryAfter"),
    ],
)
def test_it_waits_for_a_quota_or_a_hold_and_says_so(cli, recorded, refusal, then, words):
    shop = recorded([1, 2], quota=Quota("slow", rate="1/s" if refusal else "5/m"))
    once_by_hand(shop, lambda account: _raising(refusal)(None, account) if refusal else None)
    cli.output("run shop 1")
    assert words in cli.run(f"run shop {then}").stderr
    assert shop.calls[1].minute >= 0.2


def test_an_account_that_a_worker_has_is_not_called(cli, scheduler, sim, recorded):
    shop, said = recorded([1]), []

    def run_meanwhile(account):
        other = new_scheduler()
        other.fleet("shop", every="15m")(print)
        with other._mount.running_on(sim._store, sim._host):
            said.append(refusal_of(Terminal(other.app), "run shop 1"))

    once_by_hand(shop, run_meanwhile)
    sim.advance("2m")
    assert "Another process has account 1 of fleet 'shop' now" in said[0]


def test_what_is_missing_is_named_in_one_line(cli, sim, recorded):
    recorded([1])
    assert "no fleet named 'shops'" in refusal_of(cli, "run shops 1")
    assert "Account 2 is not in fleet 'shop'" in refusal_of(cli, "run shop 2")
    assert cli.run("run shop x").exit_code == 2
    sim.deploy(bare := new_scheduler())
    assert "Import it with -I MODULE" in refusal_of(Terminal(bare.app), "run shop 1")
