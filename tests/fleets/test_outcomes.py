"""RetryAfter, Park and cursors."""

import logging
from datetime import timedelta

import pytest

from acctsched import Park, Quota, RetryAfter
from tests.support.fleets import minute_of


def raising_once(account_id, error):
    pending = [error]

    def act(account):
        if account.id == account_id and pending:
            raise pending.pop()

    return act


def test_retry_after_is_no_failure_and_comes_back_at_its_time(recorded, sim):
    shop = recorded([1, 16], act=raising_once(1, RetryAfter(90)))
    sim.tick()
    described = shop.fleet.describe(1)
    assert (described.state, described.failures, minute_of(described.next_due)) == ("new", 0, 2.5)
    sim.advance("15m")
    assert (shop.minutes_of(1), shop.minutes_of(16)) == ([1, 2.5, 16], [1, 16])
    assert (shop.sinces_of(1), shop.fleet.status().failed) == ([None, None, 1], 0)


def test_neither_its_turn_nor_refresh_now_comes_before_the_delay(recorded, sim):
    shop = recorded([1], every="2m", act=raising_once(1, RetryAfter("5m")))
    sim.tick()
    shop.fleet.refresh_now(1)
    sim.advance("6m")
    assert shop.minutes_of(1) == [1, 6, 7]


def test_retry_after_for_the_quota_holds_each_fleet_that_shares_it(recorded, sim):
    quota = Quota("api", in_flight=5)
    act = raising_once(1, RetryAfter("150s", scope="quota"))
    first = recorded([1, 2], name="first", every="1m", quota=quota, act=act)
    second = recorded([2], name="second", every="2m", quota=quota)
    other = recorded([1], name="other", every="1m")
    sim.advance("2m")
    assert minute_of(first.fleet.status().held_until) == 3.5
    sim.advance("91s")
    # One of the two has a head start, of a second at most.
    resumed = [first.minutes_of(1)[1], first.minutes_of(2)[0], *second.minutes_of(2)]
    assert (len(resumed), min(resumed)) == (3, 3.5)
    assert other.minutes_of(1) == [1, 2, 3]


def test_with_no_quota_that_scope_is_the_fleet(recorded, sim):
    shop = recorded([1, 2], act=raising_once(1, RetryAfter("3m", scope="quota")))
    sim.advance("5m")
    assert (shop.minutes_of(1), shop.minutes_of(2)) == ([1, 4], [4])


def test_resume_ends_a_hold(recorded, sim):
    shop = recorded([1, 2], act=raising_once(1, RetryAfter("30d", scope="quota")))
    sim.tick()
    shop.fleet.resume()
    sim.tick()
    assert shop.minutes_of(2) == [2]


def test_a_cursor_can_be_cleared_after_a_checkpoint(recorded, sim):
    def act(account):
        account.checkpoint("page 2")
        account.cursor = None

    shop = recorded([1], act=act)
    sim.tick()
    assert shop.fleet.describe(1).cursor is None


def test_park_lasts_until_unpark(recorded, sim):
    shop = recorded([1], every="1m", act=raising_once(1, Park("token=abc123 revoked")))
    sim.advance("3m")
    assert (shop.fleet.describe(1).state, shop.fleet.describe(1).error) == (
        "parked",
        "token=*** revoked",
    )
    shop.fleet.unpark(1)
    sim.tick()
    assert (shop.minutes_of(1), shop.sinces_of(1)) == ([1, 4], [None, None])


def test_a_cursor_is_saved_only_on_success_and_a_checkpoint_at_once(recorded, sim):
    seen = []

    def act(account):
        seen.append(account.cursor and dict(account.cursor))
        match len(seen):
            case 1:
                account.cursor = {"page": 1}
            case 2:
                account.cursor["page"] = "lost"
                raise ValueError
            case 3:
                account.checkpoint({"page": 2})
                account.cursor = "lost"
                raise ValueError
            case 4:
                account.cursor["page"] += 1
            case 5:
                account.cursor = None

    recorded([1], every="1m", act=act)
    sim.advance("6m")
    assert seen == [None, {"page": 1}, {"page": 1}, {"page": 2}, {"page": 3}, None]


@pytest.mark.parametrize("how", ["assign", "checkpoint"])
@pytest.mark.parametrize(
    ("cursor", "reason"), [({1, 2}, "must be JSON"), ("x" * 64_001, "64 kB")], ids=["set", "long"]
)
def test_a_bad_cursor_is_an_error_and_the_stored_one_is_kept(recorded, sim, how, cursor, reason):
    shop = recorded([1], every="1m", act=lambda account: account.checkpoint("good"))
    sim.tick()
    shop.act = lambda a: (
        a.checkpoint(cursor) if how == "checkpoint" else setattr(a, "cursor", cursor)
    )
    sim.tick()
    described = shop.fleet.describe(1)
    assert described.cursor == "good"
    assert reason in described.error


def test_every_account_keeps_its_own_cursor_until_it_is_removed(recorded, sim):
    def count(account):
        account.cursor = [account.id, (account.cursor or [0, 0])[1] + 1]

    shop = recorded(range(2500), every="1m", act=count)
    sim.advance("2m")
    shop.fleet.remove([7])
    shop.fleet.add([7])
    sim.tick()
    assert [shop.fleet.describe(each).cursor for each in (0, 7, 2499)] == [
        [0, 3],
        [7, 1],
        [2499, 3],
    ]


def test_a_corrupt_cursor_is_flagged_and_dropped(recorded, sim, store):
    shop = recorded([1], every="1m", act=lambda account: account.checkpoint(account.cursor or 1))
    sim.tick()
    store.client.hset(f"{store.root}cursors:shop", "a1", '{"pa')
    sim.tick()
    assert "cursor was corrupt" in shop.fleet.describe(1).error
    sim.tick()
    assert shop.fleet.describe(1).state == "ok"


def test_retry_after_an_instant_goes_by_the_schedulers_clock(recorded, sim):
    shop = recorded([1], every="1d", act=raising_once(1, RetryAfter(sim.now + timedelta(hours=1))))
    sim.advance("61m")
    assert shop.minutes_of(1) == [1, 60]


def test_refresh_now_says_when_it_can_run_and_can_lift_a_retry_after(recorded, sim):
    shop = recorded([1, 2], every="1d", act=raising_once(1, RetryAfter("6h")))
    sim.tick()
    assert minute_of(shop.fleet.refresh_now(1)) == 361
    sim.tick()
    assert shop.fleet.refresh_now(1, force=True) == shop.fleet.refresh_now(2) == sim.now
    sim.advance("0s")
    assert (shop.fleet.describe(1).state, shop.fleet.describe(1).not_before) == ("ok", None)
    sim.skip("7h")
    sim.tick()
    assert shop.minutes_of(1) == [1, 2]
    shop.fleet.park(2)
    assert shop.fleet.refresh_now(2) is None


def test_refresh_now_counts_what_holds_the_whole_fleet(recorded, sim):
    shop = recorded([1, 2], every="1d", act=raising_once(1, RetryAfter("6h", "quota")))
    sim.tick()
    assert minute_of(shop.fleet.refresh_now(2, force=True)) == 361
    shop.fleet.pause(until=sim.now + timedelta(hours=7))
    assert minute_of(shop.fleet.refresh_now(2)) == 421
    shop.fleet.pause()
    assert shop.fleet.refresh_now(2) is None


def test_lifting_a_retry_after_keeps_the_accounts_error(recorded, sim):
    pending = [RetryAfter("6h"), ValueError("caf\N{LATIN SMALL LETTER E WITH ACUTE} a/b")]

    def act(_):
        raise pending.pop()

    shop = recorded([1], act=act)
    sim.advance("2m")
    before = shop.fleet.describe(1)
    shop.fleet.refresh_now(1, force=True)
    after = shop.fleet.describe(1)
    assert (after.error, after.failures, after.failed_at) == (before.error, 1, before.failed_at)


def test_parks_are_logged_without_flooding_and_can_be_listed(recorded, sim, caplog):
    def act(account):
        raise Park("revoked" if account.id % 2 else "closed")

    shop = recorded(range(100), every="1m", act=act)
    with caplog.at_level(logging.WARNING, "acctsched"):
        sim.tick()
    assert caplog.messages[1] == "Account 1 of fleet 'shop' was parked by its handler: revoked"
    assert len(caplog.messages) == 10
    assert sorted(each.id for each in shop.fleet.parked()) == list(range(100))
    cause = next(each for each in shop.fleet.causes() if each.error == "closed")
    assert sorted(each.id for each in shop.fleet.parked(cause.id)) == list(range(0, 100, 2))


@pytest.mark.parametrize("kind", ["plain", "threaded", "async"])
def test_a_returned_retry_after_or_park_counts_as_raised(scheduler, sim, kind):
    def handle(account):
        return {1: RetryAfter("1h"), 2: Park("revoked"), 3: Park}[account.id]

    async def handle_async(account):
        return handle(account)

    declare = scheduler.fleet("shop", every="1m", concurrency=None if kind == "plain" else 2)
    fleet = declare(handle_async if kind == "async" else handle)
    fleet.add([1, 2, 3])
    sim.advance("2m")
    assert [fleet.describe(each).last_success for each in (1, 2, 3)] == [None] * 3
    assert fleet.describe(1).not_before > sim.now
    assert [each.id for each in fleet.parked()] == [2, 3]


def test_a_returned_subclass_of_park_counts_as_raised(scheduler, sim):
    class Revoked(Park): ...

    fleet = scheduler.fleet("shop", every="1m")(lambda _: Revoked)
    fleet.add([1])
    sim.advance("2m")
    assert [each.id for each in fleet.parked()] == [1]


def test_a_bulk_handler_that_returns_a_list_of_outcomes_has_not_succeeded(scheduler, sim):
    fleet = scheduler.fleet("shop", every="1m", bulk=10)(lambda some: [Park("gone") for _ in some])
    fleet.add([1])
    sim.advance("2m")
    assert fleet.describe(1).last_success is None
    assert "account.fail" in fleet.describe(1).error
