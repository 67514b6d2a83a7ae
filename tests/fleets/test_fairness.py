"""No healthy account starves because others fail, hang or are throttled.

Each property draws its case from a seed. These run on real Redis alone, which is much quicker.
"""

import logging
import random
from collections import Counter

import pytest

from acctsched import Park, Quota, RetryAfter
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.callers import InlineCaller
from acctsched.fleets.refresh.claims import claim_batch
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.fleets.stored import find_fleet
from tests.support.fleets import minute_of

PERIOD = 10


@pytest.fixture
def store_url(shared_redis, caplog):
    caplog.set_level(logging.CRITICAL, "acctsched")
    return shared_redis.url


class Provider:
    """It refuses `broken` accounts, and all of them while it is down."""

    def __init__(self):
        self.broken, self.is_down = set(), False

    def __call__(self, account):
        if self.is_down or account.id in self.broken:
            raise ConnectionError("503")


class Throttle:
    """It serves so many calls in each window of so many minutes."""

    def __init__(self, sim, calls, minutes, scope, says_when):
        self._sim, self._calls, self._minutes = sim, calls, minutes
        self._scope, self._says_when = scope, says_when
        self._windows, self.served = Counter(), Counter()

    def __call__(self, account):
        window, into = divmod(minute_of(self._sim.now), self._minutes)
        if self._windows[window] >= self._calls:
            raise RetryAfter(60 * (self._minutes - into if self._says_when else 1), self._scope)
        self._windows[window] += 1
        self.served[account.id] += 1


def broken_among(ids, share, layout, chance):
    count = int(len(ids) * share)
    middle = (len(ids) - count) // 2
    return set(
        {
            "oldest": ids[:count],
            "newest": ids[len(ids) - count :],
            "middle": ids[middle : middle + count],
            "whole slots": sorted(ids, key=lambda each: each % PERIOD)[:count],
            "scattered": chance.sample(ids, count),
        }[layout]
    )


def calls_in_each_minute(shop, sim, minutes):
    counts = []
    for _ in range(minutes):
        shop.calls.clear()
        sim.advance("1m")
        counts.append(len(shop.calls))
    return counts


LAYOUTS = ["oldest", "newest", "middle", "whole slots", "scattered"]


@pytest.mark.parametrize("seed", range(15))
def test_healthy_accounts_keep_their_turns_when_many_break(recorded, sim, seed):
    chance, provider, ids = random.Random(seed), Provider(), list(range(2000))
    shop = recorded(ids, every=f"{PERIOD}m", act=provider)
    sim.advance(f"{chance.choice([0, PERIOD, PERIOD + 3])}m")
    provider.broken = broken_among(ids, chance.uniform(0.5, 0.9), LAYOUTS[seed % 5], chance)
    provider.is_down = True
    sim.advance(f"{chance.choice([0, 0, 1, 3])}m")
    provider.is_down = False
    sim.advance(f"{3 * PERIOD}m")
    shop.calls.clear()
    sim.advance(f"{PERIOD}m")
    calls = Counter(call.id for call in shop.calls)
    assert {calls[each] for each in set(ids) - provider.broken} == {1}
    assert shop.fleet.status().breaker == "closed"


@pytest.mark.parametrize("share", [0.6, 0.95, 0.995])
def test_no_turn_is_even_late_while_an_account_that_just_succeeded_still_does(recorded, sim, share):
    provider, ids = Provider(), list(range(4000))
    shop = recorded(ids, every=f"{PERIOD}m", act=provider)
    sim.advance(f"{PERIOD}m")
    provider.broken = broken_among(ids, share, "oldest", random.Random(0))
    shop.calls.clear()
    sim.advance(f"{PERIOD}m")
    healthy = [call for call in shop.calls if call.id not in provider.broken]
    on_time = {call.id for call in healthy if call.minute % PERIOD == call.id % PERIOD}
    assert on_time == set(ids) - provider.broken
    assert len(healthy) - len(on_time) <= 4 * PERIOD


@pytest.mark.parametrize("seed", range(5))
def test_an_outage_costs_few_calls_and_ends_however_many_were_broken_before(recorded, sim, seed):
    chance, provider, ids = random.Random(seed), Provider(), list(range(2000))
    shop = recorded(ids, every=f"{PERIOD}m", act=provider, retries=0)
    provider.broken = broken_among(ids, [0.3, 0.9, 0.97][seed % 3], "scattered", chance)
    sim.advance(f"{5 * PERIOD}m")
    provider.is_down = True
    assert max(calls_in_each_minute(shop, sim, chance.randrange(8, 40))[3:]) <= 2
    provider.is_down = False
    sim.advance("2m")
    assert shop.fleet.status().breaker != "open"
    sim.advance(f"{2 * PERIOD}m")
    assert {each.id for each in shop.fleet.errors()} == provider.broken


@pytest.mark.parametrize("bulk", [None, 5])
def test_a_dead_provider_opens_the_breaker_for_new_accounts(scheduler, sim, bulk):
    calls = []

    @scheduler.fleet("shop", every="5m", bulk=bulk)
    def shop(_):
        calls.append(sim.now)
        raise ConnectionError("503")

    shop.add(range(1500))
    sim.advance("30m")
    assert shop.status().breaker == "open"
    assert len(calls) <= 100 + 2 * 30


def test_a_few_broken_accounts_delay_nobody_though_the_canaries_are_among_them(recorded, sim):
    provider = Provider()
    shop = recorded(range(4000), every="5m", act=provider)
    sim.advance("6m")
    provider.broken = {*range(300), *range(3950, 4000)}
    shop.calls.clear()
    sim.advance("5m")
    assert {call.id for call in shop.calls} >= set(range(300, 3950))


def test_accounts_that_a_sweep_passes_by_do_not_stall_a_recovery(recorded, sim):
    provider = Provider()
    shop = recorded(range(1000), every="5m", act=provider)
    sim.advance("6m")
    provider.is_down = True
    sim.advance("10m")
    shop.fleet.add(range(1000, 9000))
    sim.advance("10m")
    provider.is_down = False
    ramp = calls_in_each_minute(shop, sim, 6)
    assert ramp == sorted(ramp)


def test_an_import_of_bad_ids_does_not_hide_the_end_of_an_outage(recorded, sim):
    provider = Provider()
    shop = recorded(range(5), every="1m", act=provider, retries=0)
    sim.tick()
    provider.broken, provider.is_down = set(range(5, 3000)), True
    shop.fleet.add(provider.broken)
    sim.advance("20m")
    assert shop.fleet.status().breaker == "open"
    provider.is_down = False
    sim.advance("15m")
    assert {minute_of(shop.fleet.describe(each).last_success) for each in range(5)} == {36}


def test_the_breaker_closes_though_every_refresh_takes_several_calls(recorded, sim):
    provider = Provider()

    def fetch_a_page(account):
        provider(account)
        if account.cursor is None:
            account.checkpoint("page 2")
            raise RetryAfter(0)
        account.cursor = None

    shop = recorded(range(1000), every="1m", act=fetch_a_page)
    provider.is_down = True
    sim.advance("3m")
    assert shop.fleet.status().breaker == "open"
    provider.is_down = False
    sim.advance("1m")
    assert shop.fleet.status().breaker == "recovering"


@pytest.mark.parametrize("scope", ["account", "quota"])
@pytest.mark.parametrize("seed", range(8))
def test_throttled_accounts_each_get_half_of_an_even_share(recorded, sim, scope, seed):
    chance = random.Random(seed)
    accounts, calls, minutes = chance.choice([20, 31, 40]), 1 + seed % 3, chance.choice([1, 1, 2])
    throttle = Throttle(sim, calls, minutes, scope, says_when=chance.random() < 0.5)
    ids = [f"feed-{number}" for number in range(accounts)]
    recorded(ids, every="5m", id_type=str, act=throttle)
    sim.advance(f"{6 * accounts * minutes // calls}m")
    assert min(throttle.served[each] for each in ids) >= 3


@pytest.mark.parametrize("others", ["wait for a day", "are parked"])
def test_the_throttled_take_turns_behind_many_that_are_not_due(recorded, sim, others):
    throttle = Throttle(sim, 1, 1, "account", says_when=False)

    def act(account):
        if account.id < 600:
            raise RetryAfter("1d" if others == "wait for a day" else "10m")
        throttle(account)

    fleet = recorded(range(600), every="5m", act=act).fleet
    sim.advance("6m")
    for each in range(600) if others == "are parked" else ():
        fleet.park(each)
    fleet.add(range(600, 620))
    sim.advance("2h")
    assert min(throttle.served[each] for each in range(600, 620)) >= 3


def test_thousands_that_fall_due_at_once_go_in_the_order_that_they_have_waited(recorded, sim):
    def refuse_until_five(_):
        if minute_of(sim.now) < 5:
            raise RetryAfter(60 * (5 - minute_of(sim.now)))

    shop = recorded([9999], every="1m", act=refuse_until_five)
    sim.tick()
    shop.fleet.add(range(3000))
    sim.advance("4m")
    assert (shop.ids_at(5)[0], len(set(shop.ids_at(5)))) == (9999, 3001)


def test_the_throttled_take_turns_after_a_long_hold_was_ended_early(recorded, sim, store):
    throttle = Throttle(sim, 1, 1, "account", says_when=False)
    recorded(range(20), every="5m", act=throttle)
    # A hold of a day leaves this behind, half of the time.
    store.client.hset(f"{store.root}fleet:shop", "line_yields_to", 86_400_000)
    sim.advance("2h")
    assert min(throttle.served[each] for each in range(20)) >= 3


@pytest.mark.parametrize("fleets", [1, 2])
@pytest.mark.parametrize("late", [0.3, 12])
def test_sweeps_do_not_always_take_a_window_just_before_the_throttled_are_due(
    recorded, sim, late, fleets
):
    windows, served, quota = Counter(), Counter(), Quota("api", in_flight=5)

    def act(account):
        window, into = divmod(sim.now.timestamp(), 60)
        if windows[window] >= 10:
            raise RetryAfter(60 - into + late)
        windows[window] += 1
        served[account.id] += 1

    for number in range(fleets):
        ids = range(100)[number * 100 // fleets :][: 100 // fleets]
        recorded(ids, name=f"shop{number}", every="5m", act=act, quota=quota)
    sim.advance("2h")
    assert min(served[each] for each in range(100)) >= 6


def test_sweeps_seldom_wait_for_an_account_that_is_always_put_off(recorded, sim):
    def act(account):
        if account.id == 0:
            raise RetryAfter(80 - sim.now.second)

    shop = recorded(range(2), every="1m", act=act)
    sim.advance("2h")
    minutes = shop.minutes_of(1)
    assert list(map(int, minutes)) == list(range(1, 121))
    assert sum(minute % 1 > 0 for minute in minutes) <= 12


def test_whoever_has_waited_longest_goes_first(recorded, sim):
    def refuse_until_five(_):
        if minute_of(sim.now) < 5:
            raise RetryAfter(60 * (5 - minute_of(sim.now)))

    shop = recorded([31, 17, 3], act=refuse_until_five)
    sim.advance("5m")
    assert shop.ids_at(5) == [31, 17, 3]


def test_broken_accounts_do_not_take_all_that_a_throttling_provider_serves(recorded, sim):
    throttle = Throttle(sim, 1, 1, "account", says_when=True)

    def act(account):
        throttle(account)
        if account.id < 10:
            raise ValueError("no such feed")

    recorded(range(20), every="5m", act=act)
    sim.advance("2h")
    assert min(throttle.served[each] for each in range(10, 20)) >= 3


def test_accounts_that_always_hold_the_quota_starve_nobody(recorded, sim):
    def act(account):
        if account.id in (1, 2):
            raise RetryAfter(10, scope="quota")

    shop = recorded(range(100), every="5m", act=act)
    sim.advance("1h")
    assert min(len(shop.minutes_of(each)) for each in range(3, 100)) >= 10


def test_accounts_that_are_always_put_off_leave_a_short_quota_to_the_others(recorded, sim):
    def act(account):
        if account.id < 5:
            raise RetryAfter(0)

    shop = recorded(range(20), every="1m", act=act, quota=Quota("api", rate="10/m"))
    sim.advance("30m")
    assert min(len(shop.minutes_of(each)) for each in range(5, 20)) >= 5


def test_fleets_share_what_a_provider_serves_between_its_holds(recorded, sim):
    throttle, quota = Throttle(sim, 2, 1, "quota", says_when=True), Quota("api", in_flight=2)
    for name, ids in {"first": range(20), "second": range(20, 40)}.items():
        recorded(ids, name=name, every="5m", act=throttle, quota=quota)
    sim.advance("2h")
    assert min(throttle.served[each] for each in range(40)) >= 3


@pytest.mark.parametrize(
    ("scope", "calls", "limits"),
    [
        ("account", 10, {"in_flight": 5}),
        ("account", 2, {"rate": "600/m"}),
        ("quota", 1, {"rate": "600/m"}),
        ("quota", 3, {"rate": "1000/s"}),
    ],
)
def test_no_fleet_is_always_first_when_a_provider_serves_again(recorded, sim, scope, calls, limits):
    throttle, quota = Throttle(sim, calls, 1, scope, says_when=True), Quota("api", **limits)
    ids = range(10 * calls)
    for name, its_ids in {"first": ids[::2], "second": ids[1::2]}.items():
        recorded(its_ids, name=name, every="1m", act=throttle, quota=quota)
    sim.advance("80m")
    assert min(throttle.served[each] for each in ids) >= 4


@pytest.mark.parametrize("scope", ["account", "quota"])
def test_a_fleet_that_needs_just_what_a_provider_serves_shares_it(recorded, sim, scope):
    throttle, quota = Throttle(sim, 1, 1, scope, says_when=True), Quota("api", rate="600/m")
    for name, ids in {"first": range(5), "second": range(5, 10)}.items():
        recorded(ids, name=name, every="5m", act=throttle, quota=quota)
    sim.advance("80m")
    assert min(throttle.served[each] for each in range(10)) >= 4


@pytest.mark.parametrize("outcome", [RetryAfter(60), Park("revoked")])
def test_one_account_does_not_keep_its_bulk_list_waiting(scheduler, sim, outcome):
    @scheduler.fleet("shop", every="5m", bulk=100)
    def shop(accounts):
        if any(account.id == 7 for account in accounts):
            raise outcome

    shop.add(range(500))
    sim.advance("30m")
    assert [each for each in range(500) if shop.describe(each).state != "ok"] == [7]
    assert shop.status().parked == isinstance(outcome, Park)


def test_bulk_lists_stay_whole_while_a_provider_throttles_them_all(scheduler, sim):
    throttle, sizes = Throttle(sim, 1, 1, "account", says_when=True), []

    @scheduler.fleet("shop", every="1m", bulk=20)
    def shop(accounts):
        throttle(accounts[0])
        sizes.append(len(accounts))

    shop.add(range(200))
    sim.advance("1h")
    assert sum(sizes) >= 0.9 * 20 * 60


@pytest.fixture
def fails_slowly(sim, monkeypatch):
    """Makes a handler whose failures each take 20 s on the simulation's clock."""
    monkeypatch.setattr("acctsched.fleets.refresh.batch.SLOW_SECONDS", 0, raising=False)

    def handler_for(hanging):
        def act(account):
            if account.id in hanging:
                sim._now += 20_000
                raise TimeoutError("read timed out")

        return act

    return handler_for


def test_accounts_that_fail_slowly_wait_for_the_healthy_ones(recorded, sim, store, fails_slowly):
    hanging = set(range(30))
    shop = recorded(range(60), every="5m", timeout="30s", retries=0, act=fails_slowly(hanging))
    while minute_of(sim.now) < 20:
        run_one_call(sim, store)
    shop.calls.clear()
    while minute_of(sim.now) < 50:
        run_one_call(sim, store)
    calls = Counter(call.id for call in shop.calls)
    assert min(calls[each] for each in range(30, 60)) >= 5
    assert min(calls[each] for each in hanging) >= 2


def run_one_call(sim, store):
    """As one process would, whose batches shrink to one account when calls are slow."""
    fleet = find_fleet(store, "shop")
    code = sim._runtime.fleets["shop"]
    store.client.hset(f"{store.root}fleet:shop", "batch_size", 1)
    claim, _ = claim_batch(fleet, code.definition, ticket=0, room=1)
    if claim is None:
        sim.skip("10s")
        return
    tally = RefreshSummary("shop", claim.slot)
    batch = Batch(sim._runtime, code, fleet, claim, tally, blocks_task=False, executor=None)
    InlineCaller(code.handler, sim._runtime.host).start(batch, batch.calls)
    batch.report_if_done()


def test_an_account_that_failed_slowly_keeps_its_retries_and_turns(recorded, sim, monkeypatch):
    monkeypatch.setattr("acctsched.fleets.refresh.batch.SLOW_SECONDS", 0)
    provider = Provider()
    shop = recorded([1], every="10m", act=provider)
    provider.broken = {1}
    sim.advance("15m")
    assert minute_of(shop.fleet.describe(1).next_due) == 21
    provider.broken = set()
    sim.advance("20m")
    assert shop.minutes_of(1) == [1, 2, 4, 11, 21, 31]


def test_one_that_failed_slowly_while_the_clock_was_far_ahead_is_called_again(
    recorded, sim, monkeypatch
):
    monkeypatch.setattr("acctsched.fleets.refresh.batch.SLOW_SECONDS", 0)
    provider = Provider()
    shop = recorded([1], every="1m", act=provider)
    sane, provider.is_down = sim._now, True
    sim.skip("1000d")
    sim.tick()
    sim._now, provider.is_down = sane, False
    sim.advance("3m")
    assert shop.fleet.describe(1).state == "ok"
