"""What a handler is told to fetch changes since."""

import pytest

from acctsched import RetryAfter
from acctsched.backup.file import read_backup
from tests.support.fleets import failing, minute_of, new_scheduler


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


def in_turn(*acts):
    """Each call does the next of these, and those after them succeed."""
    pending = list(acts)
    return lambda account: pending and pending.pop(0)(account)


def next_page(_):
    raise RetryAfter(60)


def fail(_):
    raise ValueError("page 2 is missing")


def checkpoint_and_fail(account):
    account.checkpoint("page 2")
    fail(account)


@pytest.mark.parametrize(
    "acts",
    [[next_page, next_page], [checkpoint_and_fail], [next_page, fail], [next_page, fail, fail]],
)
def test_a_refresh_of_several_calls_dates_from_the_first(recorded, sim, acts):
    shop = recorded([1], act=in_turn(*acts), retries=len(acts) // 3 or 2)
    sim.advance("50m")
    assert list(dict.fromkeys(shop.sinces_of(1)))[:2] == [None, 1]
    assert shop.sinces_of(1)[-1] == 31


def test_a_checkpoint_in_a_call_that_succeeds_leaves_nothing_behind(recorded, sim, store):
    shop = recorded([1], act=in_turn(lambda account: account.checkpoint("page 2")))
    sim.advance("31m")
    assert shop.sinces_of(1) == [None, 1, 16]
    assert not store.client.keys(f"{store.root}*:records")


def test_the_first_call_counts_though_its_process_died_after_a_checkpoint(recorded, sim):
    def checkpoint_and_die(account):
        account.checkpoint("page 2")
        raise KeyboardInterrupt

    shop = recorded([9], act=in_turn(checkpoint_and_die))
    shop.fleet.refresh_now(9)
    with pytest.raises(KeyboardInterrupt):
        sim.tick()
    sim.advance("2m")
    assert shop.minutes_of(9) == [0, 1]
    assert minute_of(shop.fleet.describe(9).last_success) == 0


def test_a_backup_keeps_the_first_call_where_the_first_release_passes_over_it(
    scheduler, recorded, sim, tmp_path
):
    recorded([1], act=in_turn(next_page))
    sim.tick()
    scheduler.export(path := tmp_path / "backup.jsonl")
    lines = [line for line in read_backup(path) if line["kind"] == "histories"]
    fields = {name for line in lines for _, history in line["accounts"] for name in history}
    assert {"record", "due"} <= fields <= {"record", "parked", "cause", "due", "cursor"}


@pytest.mark.parametrize("between_pages", ["a move", "a change of period", "a restore"])
def test_the_first_call_is_remembered_through(scheduler, recorded, sim, tmp_path, between_pages):
    shop = recorded([1], act=in_turn(next_page))
    fleet = shop.fleet
    sim.tick()
    if between_pages == "a move":
        fleet = recorded(name="gold").fleet
        shop.fleet.move([1], to=fleet)
    elif between_pages == "a restore":
        scheduler.export(tmp_path / "backup.jsonl")
        scheduler.restore(tmp_path / "backup.jsonl", replace=True)
    else:
        fleet = (other := new_scheduler()).fleet("shop", every="20m")(shop._handle)
        sim.deploy(other)
    sim.advance("3m")
    assert minute_of(fleet.describe(1).last_success) == 1
