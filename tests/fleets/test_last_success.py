"""What a handler is told to fetch changes since."""

from tests.support.fleets import failing, minute_of


def test_it_is_none_at_first_and_then_the_start_of_the_previous_sweep(recorded, sim):
    shop = recorded([1])
    assert shop.fleet.describe(1).state == "new"
    sim.advance("31m")
    assert shop.sinces_of(1) == [None, 1, 16]
    described = shop.fleet.describe(1)
    assert (described.state, described.slot, described.error) == ("ok", 1, None)
    assert (minute_of(described.last_success), minute_of(described.next_due)) == (31, 46)


def test_newcomers_do_not_inherit_their_slots_time(recorded, sim):
    shop = recorded([1, 16])
    sim.advance("16m")
    shop.fleet.add([31])
    shop.fleet.remove([16])
    shop.fleet.add([16, 1])
    assert [shop.fleet.describe(each).state for each in (1, 16, 31)] == ["ok", "new", "new"]
    shop.calls.clear()
    sim.advance("30m")
    assert shop.sinces_of(1) == [16, 31]
    assert shop.sinces_of(16) == shop.sinces_of(31) == [None, 31]


def test_an_account_added_during_its_sweep_waits_and_is_still_new(recorded, sim):
    shop = recorded(range(1, 300, 15), act=lambda _: shop.fleet.add([-14, 151 + 15_000]))
    sim.advance("31m")
    for newcomer in (-14, 15_151):
        assert shop.minutes_of(newcomer) == [16, 31]
        assert shop.sinces_of(newcomer) == [None, 16]
    assert shop.sinces_of(286) == [None, 1, 16]


def test_a_failing_account_keeps_its_own_time(recorded, sim):
    shop = recorded([1, 16])
    sim.advance("15m")
    shop.act = failing(16)
    sim.advance("2m")
    shop.act = None
    sim.advance("30m")
    assert shop.minutes_of(16) == [1, 16, 17, 19, 31, 46]
    assert shop.sinces_of(16) == [None, 1, 1, 1, 19, 31]
    assert [call.failures for call in shop.calls if call.id == 16] == [0, 0, 1, 2, 0, 0]


def test_an_account_that_never_succeeded_stays_at_none(recorded, sim):
    shop = recorded([1, 16], act=failing(16), retries=0)
    sim.advance("46m")
    assert shop.sinces_of(16) == [None] * 4


def test_a_parked_account_keeps_its_time_while_its_slot_moves_on(recorded, sim):
    shop = recorded([1, 16])
    sim.advance("2m")
    shop.fleet.park(16, "token revoked")
    sim.advance("30m")
    described = shop.fleet.describe(16)
    assert (described.state, described.error, described.next_due) == (
        "parked",
        "token revoked",
        None,
    )
    shop.fleet.unpark(16)
    sim.advance("15m")
    assert shop.minutes_of(16) == [1, 46]
    assert shop.sinces_of(16) == [None, 1]


def test_describe_is_right_in_the_middle_of_a_sweep(recorded, sim):
    seen = {}

    def look(account):
        if account.id == 16 and account.last_success:
            seen.update({each: shop.fleet.describe(each) for each in (1, 16)})

    shop = recorded([1, 16], act=look)
    sim.advance("15m")
    sim._store.client.hset(f"{sim._store.root}fleet:shop", "batch_size", 1)
    sim.tick()
    assert (minute_of(seen[1].last_success), seen[1].running) == (16, False)
    assert (minute_of(seen[16].last_success), seen[16].running) == (1, True)
