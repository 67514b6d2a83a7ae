"""Accounts that choose their own next turn."""

from datetime import timedelta

import pytest

from acctsched import Account, AcctschedError, RetryAfter
from acctsched.diagnosis.health import check_health
from tests.support.fleets import minute_of

MINUTE = timedelta(minutes=1)


def asks_for(*durations):
    """Each call takes the next of these. It raises an exception, and with None just succeeds."""
    left = list(durations)

    def act(account):
        if isinstance(duration := left.pop(0) if left else None, Exception):
            raise duration
        if duration:
            account.next_in(duration)

    return act


def test_it_holds_for_one_turn_in_place_of_the_regular_ones(recorded, sim):
    shop = recorded([1], act=asks_for("40m", "90s"))
    sim.advance("2m")
    account = shop.fleet.describe(1)
    assert (minute_of(account.next_due), account.next_in, account.state) == (41, 40 * MINUTE, "ok")
    sim.advance("1h")
    assert (shop.minutes_of(1), shop.sinces_of(1)) == ([1, 41, 43, 46, 61], [None, 1, 41, 43, 46])
    assert (shop.fleet.describe(1).next_in, shop.fleet.status().next_in) == (None, 0)


@pytest.mark.parametrize("kind", ["plain", "threads", "async", "bulk"])
def test_a_handler_of_any_kind_can_double_its_interval(scheduler, sim, kind):
    calls = []

    def poll(account):
        turn = minute_of(account.scheduled_for)
        calls.append((account.id, minute_of(sim.now), turn, account.interval / MINUTE))
        account.cursor = len(calls)
        if account.id != 6:
            account.next_in(min(2 * account.interval, 20 * MINUTE))

    async def poll_async(account):
        poll(account)

    handler = {"async": poll_async, "bulk": lambda some: [poll(each) for each in some]}
    options = {"threads": {"concurrency": 3}, "bulk": {"bulk": 5}}.get(kind, {})
    fleet = scheduler.fleet("feeds", every="5m", **options)(handler.get(kind, poll))
    fleet.add([1, 6, 11, (2, "2m")])
    sim.advance("32m")
    for each in (1, 11):
        assert [call[1:] for call in calls if call[0] == each] == [
            (1, 1, 5),
            (11, 11, 10),
            (31, 31, 20),
        ]
    assert [call[1] for call in calls if call[0] == 6] == list(range(1, 32, 5))
    assert [call[1] for call in calls if call[0] == 2] == [2, 6, 14, 30]
    assert (fleet.status().refreshed, fleet.status().failed) == (len(calls), 0)
    assert fleet.describe(1).cursor is not None


def test_a_failed_turn_is_retried_and_the_regular_ones_resume(recorded, sim):
    def act(account):
        seen.append((account.interval / MINUTE, minute_of(account.scheduled_for)))
        outcome(account)

    seen, outcome = [], asks_for("20m", ValueError(), ValueError())
    shop = recorded([1], act=act, retries=1)
    sim.advance("47m")
    assert (shop.minutes_of(1), shop.sinces_of(1)) == ([1, 21, 22, 31, 46], [None, 1, 1, 1, 31])
    assert seen == [(15, 1), (20, 21), (20, 21), (20, 31), (15, 46)]


def test_it_counts_for_nothing_if_the_call_then_fails(recorded, sim):
    def act(account):
        account.next_in("1d")
        raise ValueError

    shop = recorded([1], act=act, retries=0)
    sim.advance("16m")
    assert shop.minutes_of(1) == [1, 16]


def test_it_is_a_success_that_clears_an_error_and_dates_from_the_first_page(recorded, sim):
    shop = recorded([1], act=asks_for(ValueError(), RetryAfter("2m"), "30m"))
    sim.advance("5m")
    account = shop.fleet.describe(1)
    assert (account.error, account.failures, minute_of(account.last_success)) == (None, 0, 2)
    assert (minute_of(account.next_due), list(shop.fleet.errors())) == (34, [])


@pytest.mark.parametrize("bad", ["soon", 5, "0s", -MINUTE, None, []])
@pytest.mark.parametrize("bulk", [None, 5])
def test_a_bad_duration_fails_that_account_alone(scheduler, sim, bad, bulk):
    @scheduler.fleet("feeds", every="1m", bulk=bulk)
    def feeds(given):
        for account in given if bulk else [given]:
            account.next_in(bad if account.id == 2 else "1h")

    feeds.add([1, 2, 3])
    sim.tick()
    assert [(each.id, "next_in" in each.error) for each in feeds.errors()] == [(2, True)]
    assert feeds.status().next_in == 2


@pytest.mark.parametrize(
    ("change", "minutes"),
    [
        (lambda fleet: fleet.reschedule([1], "10m"), [1, 11, 21]),
        (lambda fleet: fleet.reschedule([1], None), [1]),
        (lambda fleet: fleet.sync([(1, None)]), [1]),
        (lambda fleet: fleet.refresh_now(1), [1, 3, 16]),
        (lambda fleet: fleet.refresh_all(), [1, 3, 16]),
        (lambda fleet: fleet.reset([1]), [1, 16]),
        (lambda fleet: (fleet.park(1), fleet.unpark(1)), [1, 16]),
        (lambda fleet: (fleet.remove([1]), fleet.add([1])), [1, 16]),
    ],
)
def test_what_ends_it_and_what_does_not(recorded, sim, change, minutes):
    shop = recorded([1], act=asks_for("1h"))
    sim.advance("3m")
    change(shop.fleet)
    sim.advance("20m")
    assert shop.minutes_of(1) == minutes
    assert shop.fleet.status().next_in == (minutes == [1])


def test_it_is_stale_and_unhealthy_only_after_its_own_turn(scheduler, recorded, sim):
    shop = recorded([1, 16], act=lambda account: account.next_in("1h"))
    sim.advance("62m")
    sim.advance("58m")
    fresh = shop.fleet.freshness()
    assert (fresh.stale, fresh.fresh, fresh.worst, shop.fleet.stale()) == (0, 1, 59 * MINUTE, [])
    shop.fleet.pause()
    sim.advance("6m")
    assert (shop.fleet.freshness().stale, shop.fleet.status().lag) == (2, 4 * MINUTE)
    assert [(each.id, each.stale) for each in shop.fleet.stale()] == [(1, True), (16, True)]
    shop.fleet.resume()
    sim.skip("5m")
    assert shop.fleet.status().waits_for == "worker"
    assert check_health(scheduler).state == "unhealthy"


def test_thousands_at_once_are_each_called_once_a_turn(recorded, sim, store_url):
    count = 5000 if store_url else 1000
    shop = recorded(range(count), every="2m")
    shop.act = lambda account: account.id % 10 and account.next_in("3m")
    sim.advance("6m")
    for each in range(1, count, 37):
        first = 2 - each % 2
        assert shop.minutes_of(each) == list(range(first, 7, 3 if each % 10 else 2))
    assert len(shop.calls) == count * 21 // 10
    assert shop.fleet.status().turns_per_second == pytest.approx(count * 0.35 / 60)


def test_a_corrupt_entry_flags_its_account_alone(recorded, sim, store):
    shop = recorded([1, 16], act=lambda account: account.next_in("2m"))
    sim.tick()
    stored = shop.fleet._lookup.stored()
    store.client.hset(stored.redis_key("next_in"), "a1", "junk")
    sim.advance("2m")
    assert shop.ids_at(3) == [16]
    assert "corrupt" in shop.fleet.describe(1).error


def test_an_account_made_by_a_test_takes_and_checks_it():
    account = Account(1)
    account.interval = 30 * MINUTE
    account.next_in(2 * account.interval)
    assert (account.interval, account.scheduled_for) == (60 * MINUTE, None)
    with pytest.raises(AcctschedError, match="next_in"):
        account.next_in(5)
