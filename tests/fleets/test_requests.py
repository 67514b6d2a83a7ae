"""`describe(id).requested` follows a `refresh_now` until its call has ended."""

from acctsched import Park, Quota, RetryAfter
from tests.support.fleets import failing


def test_a_request_shows_until_its_call_has_ended(recorded, sim):
    during = []
    shop = recorded([7, 8], act=lambda account: during.append(shop.fleet.describe(7).requested))
    assert not shop.fleet.describe(7).requested
    shop.fleet.refresh_now(7)
    assert [shop.fleet.describe(each).requested for each in (7, 8)] == [True, False]
    sim.advance("1s")
    assert during == [True]
    assert not shop.fleet.describe(7).requested


def test_a_failed_call_ends_a_request(recorded, sim):
    shop = recorded([7], act=failing(7))
    shop.fleet.refresh_now(7)
    sim.advance("1s")
    account = shop.fleet.describe(7)
    assert (account.state, account.requested) == ("failing", False)


def test_a_request_during_a_call_lasts_until_the_next_call_ends(recorded, sim):
    seen = []

    def ask_again_once(account):
        seen.append(shop.fleet.describe(7).requested)
        if len(seen) == 1:
            shop.fleet.refresh_now(7)

    shop = recorded([7], act=ask_again_once)
    shop.fleet.refresh_now(7)
    sim.advance("1s")
    assert seen == [True, True]
    assert not shop.fleet.describe(7).requested


def test_a_request_lasts_through_the_accounts_own_retry_after(recorded, sim):
    def put_off_once(account):
        if len(shop.calls) == 1:
            raise RetryAfter("5m")

    shop = recorded([1], act=put_off_once)
    sim.advance("2m")
    shop.fleet.refresh_now(1)
    sim.advance("3m")
    assert shop.fleet.describe(1).requested
    sim.advance("1m")
    assert (shop.minutes_of(1), shop.fleet.describe(1).requested) == ([1, 6], False)


def test_a_request_lasts_while_its_account_waits_for_a_limit(scheduler, recorded, sim):
    quota, served = Quota("api", cap="1/10m"), []

    def take(account):
        with scheduler.take(quota):
            served.append(account.id)

    shop = recorded([1], every="1h", act=take)
    sim.advance("2m")
    shop.fleet.refresh_now(1)
    sim.advance("2m")
    assert (served, shop.fleet.describe(1).requested) == ([1], True)
    sim.advance("10m")
    assert (served, shop.fleet.describe(1).requested) == ([1, 1], False)


def test_a_parked_account_has_no_request(recorded, sim):
    shop = recorded([7, 8])
    shop.fleet.refresh_now(7)
    shop.fleet.park(7)
    shop.fleet.park(8)
    shop.fleet.refresh_now(8)
    sim.advance("1s")
    assert not any(shop.fleet.describe(each).requested for each in (7, 8))


def test_a_request_follows_a_move_and_a_change_of_schedule(recorded, sim):
    shop, other = recorded([7, 8]), recorded(name="other")
    for each in (7, 8):
        shop.fleet.refresh_now(each)
    shop.fleet.move([7], to=other.fleet)
    shop.fleet.reschedule([8], "1h")
    assert other.fleet.describe(7).requested
    assert shop.fleet.describe(8).requested
    sim.advance("1m")
    assert not other.fleet.describe(7).requested
    assert not shop.fleet.describe(8).requested


def test_a_handlers_park_ends_a_request_that_came_during_its_call(recorded, sim):
    def ask_and_park(_):
        shop.fleet.refresh_now(1)
        raise Park

    shop = recorded([1], act=ask_and_park)
    sim.advance("5m")
    assert not shop.fleet.describe(1).requested
