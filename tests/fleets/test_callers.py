"""Async, threaded and bulk handlers."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest

from acctsched import Account, AcctschedError, Park, Quota, RetryAfter
from acctsched.fleets.refresh import batch, cursors
from acctsched.testing import simulate
from tests.support.fleets import minute_of
from tests.support.waiting import wait_for


class Gauge:
    def __init__(self):
        self.now, self.peak, self.ids = 0, 0, []
        self.is_closed = False
        self._lock = threading.Lock()

    def enter(self, account):
        with self._lock:
            self.now += 1
            self.peak = max(self.peak, self.now)
            self.ids.append(account.id)

    def leave(self):
        with self._lock:
            self.now -= 1


def waiting_fleet(scheduler, kind, gauge, seconds, **options):
    """Each call waits `seconds(account)`, or on a thread until the gauge is closed."""

    def on_a_thread(account):
        gauge.enter(account)
        try:
            ends = time.monotonic() + seconds(account)
            while time.monotonic() < ends and not gauge.is_closed:
                time.sleep(0.005)
        finally:
            gauge.leave()

    async def on_the_loop(account):
        gauge.enter(account)
        try:
            await asyncio.sleep(seconds(account))
        finally:
            gauge.leave()

    return scheduler.fleet("shop", every="1m", **options)(
        on_the_loop if kind == "async" else on_a_thread
    )


@pytest.mark.parametrize(
    ("kind", "options", "peak"), [("async", {}, 10), ("threads", {"concurrency": 6}, 6)]
)
def test_calls_run_at_once_up_to_the_concurrency(scheduler, sim, kind, options, peak):
    gauge = Gauge()
    fleet = waiting_fleet(scheduler, kind, gauge, lambda _: 0.05, **options)
    fleet.add(range(30))
    sim.tick()
    assert (sorted(gauge.ids), gauge.peak) == (list(range(30)), peak)
    assert {minute_of(fleet.describe(each).last_success) for each in range(30)} == {1}


@pytest.mark.parametrize("kind", ["async", "threads"])
def test_a_hung_account_holds_one_place_until_its_timeout(scheduler, sim, kind):
    gauge, others_done_at = Gauge(), []

    def seconds(account):
        others_done_at.append(time.monotonic())
        return 60 if account.id == 0 else 0

    fleet = waiting_fleet(scheduler, kind, gauge, seconds, concurrency=2, timeout="700ms")
    fleet.add(range(40))
    sim.tick()
    assert sorted(gauge.ids) == list(range(40))
    assert max(others_done_at) - min(others_done_at) < 0.7
    assert [(each.id, each.error) for each in fleet.errors()] == [(0, "Timed out after 700ms.")]
    assert gauge.now == (kind == "threads")
    gauge.is_closed = True
    wait_for(lambda: not (gauge.now or fleet.status().stuck), "the thread to end and be released")


def test_a_checkpoint_on_the_loop_holds_up_only_its_own_call(scheduler, sim, monkeypatch):
    other_has_run, save = threading.Event(), cursors.save_checkpoint
    monkeypatch.setattr(cursors, "save_checkpoint", lambda *a: other_has_run.wait(5) and save(*a))

    @scheduler.fleet("shop", every="1m")
    async def shop(account):
        if account.id == 0:
            await account.checkpoint("saved")
        other_has_run.set()

    shop.add([0, 1])
    sim.tick()
    assert (shop.describe(0).state, shop.describe(0).cursor) == ("ok", "saved")


def test_checkpoints_that_are_not_awaited_are_saved_in_order_and_survive_a_failure(scheduler, sim):
    @scheduler.fleet("shop", every="1m")
    async def shop(account):
        for page in range(30):
            account.checkpoint(page)
        raise ValueError

    shop.add([1])
    sim.tick()
    assert (shop.describe(1).state, shop.describe(1).cursor) == ("failing", 29)


def test_a_hold_from_the_loop_holds_up_only_its_own_call(scheduler, sim, monkeypatch):
    other_has_run, hold, waits = threading.Event(), batch.hold_calls, []

    def slow_hold(*arguments, **named):
        waits.append(other_has_run.wait(5))
        return hold(*arguments, **named)

    monkeypatch.setattr(batch, "hold_calls", slow_hold)

    @scheduler.fleet("shop", every="1m")
    async def shop(account):
        if account.id == 0:
            raise RetryAfter("1h", scope="quota")
        await asyncio.sleep(0.05)
        other_has_run.set()

    shop.add([0, 1])
    sim.tick()
    assert (waits, shop.status().waits_for) == ([True], "retry_after")


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError(), KeyboardInterrupt()])
def test_an_async_handler_may_raise_anything(scheduler, sim, error):
    @scheduler.fleet("shop", every="1m")
    async def shop(account):
        if account.id == 1:
            raise error

    shop.add(range(3))
    sim.tick()
    assert [shop.describe(each).state for each in range(3)] == ["ok", "failing", "ok"]


def test_hooks_run_once_around_all_calls_on_the_handlers_loop(scheduler, store_url):

    events = []

    async def note(event):
        events.append((event, asyncio.get_running_loop()))

    scheduler.on_startup(lambda: note("startup"))
    scheduler.on_shutdown(lambda: note("shutdown"))

    async def handler(_):
        await note("call")

    fleets = [scheduler.fleet(name, every="1m")(handler) for name in ("gold", "free")]
    with simulate(scheduler, redis_url=store_url) as sim:
        for fleet in fleets:
            fleet.add([1])
        sim.advance("2m")
    assert [event for event, _ in events] == ["startup", *["call"] * 4, "shutdown"]
    assert len({loop for _, loop in events}) == 1


def test_a_startup_hook_that_fails_leaves_the_work_due(scheduler, recorded, sim):
    outcomes = [ValueError("no credentials")]

    @scheduler.on_startup
    def connect():
        if outcomes:
            raise outcomes.pop()

    shop = recorded([1])
    with pytest.raises(AcctschedError, match="startup hook failed: ValueError: no credentials"):
        sim.tick()
    sim.tick()
    assert shop.minutes_of(1) == [2]


@pytest.mark.parametrize("options", [{}, {"concurrency": 3}])
def test_a_bulk_handler_gets_full_lists(scheduler, sim, options):
    lists = []
    fleet = scheduler.fleet("shop", every="1m", bulk=100, **options)(
        lambda accounts: lists.append([a.id for a in accounts])
    )
    fleet.add(range(10_000, 11_050))
    sim.tick()
    assert sorted(map(len, lists)) == [50] + [100] * 10
    assert sorted(each for ids in lists for each in ids) == list(range(10_000, 11_050))


def test_members_of_a_bulk_call_have_outcomes_of_their_own(scheduler, sim):
    @scheduler.fleet("shop", every="1m", bulk=10)
    async def shop(accounts):
        for account in accounts:
            account.cursor = account.id
        accounts[1].fail("unknown id")
        accounts[2].fail(Park("revoked"))

    shop.add(range(4))
    sim.tick()
    assert [(each.state, each.error, each.cursor) for each in map(shop.describe, range(4))] == [
        ("ok", None, 0),
        ("failing", "unknown id", None),
        ("parked", "revoked", None),
        ("ok", None, 3),
    ]


def test_when_a_whole_bulk_call_raises_the_retries_find_the_bad_id(scheduler, sim):
    sizes = {}

    @scheduler.fleet("shop", every="15m", bulk=100)
    def shop(accounts):
        sizes.setdefault(scheduler.step, []).append(len(accounts))
        assert all(account.id != 15 * 42 + 1 for account in accounts)

    shop.add(range(1, 3000, 15))
    sim.advance("16m")
    assert [each.id for each in shop.errors()] == [631]
    assert sizes.pop(16).count(1) == 1
    assert sizes == {1: [100, 100], 2: [10] * 10, 4: [1] * 10}


def test_a_handler_can_be_tried_alone(scheduler):
    @scheduler.fleet("shop", every="1m")
    async def shop(account):
        await account.checkpoint(account.cursor + 1)

    asyncio.run(shop(account := Account(1, cursor=4)))
    assert account.cursor == 5


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_calls_that_cannot_be_stopped_stay_within_in_flight_and_do_not_pile_up(scheduler, sim):
    gauge, release = Gauge(), threading.Event()

    def stuck(account):
        gauge.enter(account)
        release.wait()

    options = {"every": "1m", "concurrency": 2, "timeout": "100ms"}
    fleets = [
        scheduler.fleet("limited", quota=Quota("api", in_flight=3), **options)(stuck),
        scheduler.fleet("unlimited", ids=str, **options)(stuck),
    ]
    fleets[0].add(range(9))
    fleets[1].add(list("abcdefghi"))
    try:
        sim.tick()
        # The pool is full at four, and one more call may have started before the fourth timed out.
        assert [fleet.status().stuck for fleet in fleets] in ([3, 4], [3, 5])
    finally:
        release.set()


def test_slow_calls_do_not_shrink_the_batches_of_a_pool_that_has_room(scheduler, sim):
    @scheduler.fleet("shop", every="1m", concurrency=200)
    async def shop(account):
        await asyncio.sleep(0.6)

    shop.add(range(10))
    sim.tick()
    assert shop.status().refreshed == 10
    assert shop._lookup.stored().number("batch_size") > 10


def test_large_cursors_end_a_batch_only_if_one_has_changed():
    large = "x" * 60_000
    claim = SimpleNamespace(cursors=dict.fromkeys(range(50), f'"{large}"'))
    kept = cursors.Cursors(None, claim, None, None)
    kept.note(0, large)
    assert not kept.fill_a_report
    kept.note(1, "new")
    assert kept.fill_a_report
