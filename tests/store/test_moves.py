"""A move leaves each account in exactly one fleet, whatever happens beside it."""

import contextlib
import itertools
import random
from unittest import mock

import pytest

from acctsched import AcctschedError
from acctsched.fleets.members import pages
from acctsched.fleets.refresh.claims import Report, claim_batch, report_batch
from acctsched.fleets.stored import find_fleet
from acctsched.storage.connection import Connection


class Killed(BaseException):
    pass


@contextlib.contextmanager
def before_script(number, act):
    """Does `act` before the script of this number. Yields a list that is empty until it has."""
    run, counter, happened = Connection.run, itertools.count(), []

    def run_after_act(*args, **named):
        if next(counter) == number:
            happened.append(True)
            act()
        if happened and act is kill:
            kill()
        return run(*args, **named)

    with mock.patch.object(Connection, "run", run_after_act):
        yield happened


def kill():
    raise Killed


@pytest.mark.parametrize("meanwhile", ["the opposite move", "a move elsewhere", "a kill"])
def test_each_account_ends_in_one_fleet_with_its_history(recorded, sim, monkeypatch, meanwhile):
    monkeypatch.setattr("acctsched.fleets.members.move.REPORT_SECONDS", 0)
    free, gold, other = (recorded(name=name).fleet for name in ("free", "gold", "other"))
    for number in itertools.count():
        ids = [number, number + 1000]
        free.add(ids)
        free.park(number, "revoked")
        act = {
            "the opposite move": lambda ids=ids: gold.move(ids, to=free),
            "a move elsewhere": lambda ids=ids: free.move(ids, to=other),
            "a kill": kill,
        }[meanwhile]
        with before_script(number, act) as happened, contextlib.suppress(Killed):
            free.move(ids, to=gold)
        homes = [[fleet for fleet in (free, gold, other) if each in fleet] for each in ids]
        assert list(map(len, homes)) == [1, 1], number
        assert homes[0][0].describe(number).parked == "revoked"
        if not happened:
            break
    assert number > 3


@pytest.mark.parametrize("id_type", [int, str])
def test_scattered_accounts_move_between_large_fleets(recorded, monkeypatch, id_type):
    monkeypatch.setattr(pages, "PAGE_BYTES", 32)
    monkeypatch.setattr(pages, "SMALL_PAGE_BYTES", 10)
    ids = list(map(id_type, range(900)))
    free = recorded(ids[:600], name="free", every="2m", id_type=id_type).fleet
    gold = recorded(ids[500:], name="gold", every="3m", id_type=id_type).fleet
    moving = set(random.Random(1).sample(ids, 200))
    assert free.move(moving, to=gold) == len(moving & set(ids[:600]))
    assert sorted(free) == sorted(set(ids[:600]) - moving)
    assert sorted(gold) == sorted(set(ids[500:]) | moving)
    assert (len(free), len(gold)) == (len(list(free)), len(list(gold)))


def test_a_forced_refresh_waits_for_the_call_that_a_move_left_behind(
    recorded, sim, store, monkeypatch
):
    monkeypatch.setattr("acctsched.fleets.members.move.REPORT_SECONDS", 0)
    free, gold = recorded([1], name="free").fleet, recorded(name="gold")
    free.refresh_now(1)
    claim_batch(find_fleet(store, "free"), free._code.definition, ticket=0, room=1)
    free.move([1], to=gold.fleet)
    assert gold.fleet.refresh_now(1, force=True) > sim.now
    sim.advance("30s")
    assert gold.calls == []
    sim.advance("2m")
    assert gold.calls


def test_a_move_says_which_accounts_stay_for_a_stuck_call(recorded, sim, store):
    free, gold = recorded([1, 2], name="free").fleet, recorded(name="gold").fleet
    free.refresh_now(1)
    stored = find_fleet(store, "free")
    claim, _ = claim_batch(stored, free._code.definition, ticket=0, room=1)
    report_batch(stored, claim.holder, Report(number=1, batch_size=1, stuck=[claim.key(0)]))
    with pytest.raises(AcctschedError, match=r"Accounts \[1\] stay .* other 1 were moved"):
        free.move([1, 2], to=gold)
    assert (list(free), list(gold)) == ([1], [2])


def test_a_sweep_that_skipped_an_account_does_not_overwrite_what_it_brings_back(
    recorded, sim, store, monkeypatch
):
    monkeypatch.setattr("acctsched.fleets.members.move.REPORT_SECONDS", 0)
    free, gold = recorded([1], name="free", every="10m").fleet, recorded(name="gold").fleet
    sim.advance("10m")
    free.park(1)
    sim.skip("10m")
    stored = find_fleet(store, "free")
    claim, _ = claim_batch(stored, free._code.definition, ticket=0, room=1)
    free.move([1], to=gold)
    gold.move([1], to=free)
    free.unpark(1)
    due = free.describe(1).next_due
    assert claim.skipped
    report_batch(stored, claim.holder, Report(number=1, batch_size=1, outcomes=claim.skipped))
    assert free.describe(1).next_due == due
