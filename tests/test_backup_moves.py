"""A backup has each account in exactly one fleet, whatever is moved while it is made."""

import random

import pytest

from acctsched import AcctschedError, Park
from acctsched.backup import export
from acctsched.storage.connection import Connection
from tests.support.lua import change_scripts


def act(account):
    account.cursor = f"page of {account.id}"
    if int(account.id) % 10 == 1:
        raise ValueError("no")
    if int(account.id) % 10 == 2:
        account.checkpoint(account.cursor)
        raise Park("revoked")


def places(fleets):
    found = {}
    for fleet in fleets:
        for each in fleet:
            found.setdefault(each, []).append(fleet.describe(each))
    return found


def between_scripts(monkeypatch, action):
    """Runs `action` before each script, as another process might."""
    run, is_acting = Connection.run, []

    def act_and_run(*args, **named):
        if not is_acting:
            is_acting.append(True)
            action()
            is_acting.clear()
        return run(*args, **named)

    monkeypatch.setattr(Connection, "run", act_and_run)


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
@pytest.mark.parametrize("id_type", [int, str])
@pytest.mark.parametrize("seed", range(5))
def test_accounts_that_move_during_an_export_keep_one_place_and_their_history(
    scheduler, recorded, sim, tmp_path, monkeypatch, seed, id_type
):
    ids = list(map(id_type, range(30)))
    fleets = [
        recorded(ids[at::3], name=name, every=f"{at + 2}m", id_type=id_type, act=act).fleet
        for at, name in enumerate(["free", "gold", "plus"])
    ]
    sim.advance("5m")
    before, chance = places(fleets), random.Random(seed)

    def move_some():
        if chance.random() < 0.3:
            source, target = chance.sample(fleets, 2)
            source.move(chance.sample(ids, 6), to=target)

    with monkeypatch.context() as patch:
        between_scripts(patch, move_some)
        assert scheduler.export(tmp_path / "backup").accounts == len(ids)
    scheduler.restore(tmp_path / "backup", replace=True)

    after = places(fleets)
    assert after.keys() == before.keys()
    for each, [was] in before.items():
        [now] = after[each]
        assert (now.state, now.error, now.cursor) == (was.state, was.error, was.cursor)
        assert now.last_success == was.last_success or now.last_success < was.last_success


def after_reading_accounts(monkeypatch, action):
    read_groups = export.read_groups

    def read_and_act(stored):
        yield from read_groups(stored)
        action()

    monkeypatch.setattr(export, "read_groups", read_and_act)


def test_a_fleet_that_a_move_creates_during_an_export_is_in_the_backup(
    scheduler, recorded, sim, tmp_path, monkeypatch
):
    free, gold = recorded([3, 4], act=act).fleet, scheduler.fleet("gold", every="5m")(act)
    sim.advance("15m")
    gold.delete()
    after_reading_accounts(monkeypatch, lambda: free.move([3], to=gold))
    scheduler.export(tmp_path / "backup")
    scheduler.restore(tmp_path / "backup", replace=True)
    assert (list(free), list(gold), gold.describe(3).cursor) == ([4], [3], "page of 3")


def test_an_export_that_cannot_follow_the_moves_keeps_the_older_file(
    scheduler, recorded, tmp_path, monkeypatch
):
    change_scripts(monkeypatch, "fleets/move_accounts", "= 100000,", "= 100,")
    free, gold = recorded(range(300)).fleet, recorded(name="gold").fleet
    scheduler.export(path := tmp_path / "backup")
    older = path.read_bytes()
    after_reading_accounts(monkeypatch, lambda: free.move(range(300), to=gold))
    with pytest.raises(AcctschedError, match="moved or rescheduled meanwhile"):
        scheduler.export(path, force=True)
    assert path.read_bytes() == older


def test_a_fleet_that_is_emptied_and_deleted_during_an_export_leaves_no_second_copy(
    scheduler, recorded, tmp_path, monkeypatch
):
    free, gold = recorded(range(10), name="free").fleet, recorded([99], name="gold").fleet
    actions = [lambda: None, lambda: (free.move(range(10), to=gold), free.delete())]
    after_reading_accounts(monkeypatch, lambda: actions.pop(0)())
    assert scheduler.export(tmp_path / "backup").accounts == 11


def test_a_nightly_export_is_not_refused_for_a_large_move_during_it(
    scheduler, recorded, sim, tmp_path, monkeypatch
):
    free, gold = recorded(name="free").fleet, recorded(range(100), name="gold").fleet
    sim.advance("31m")
    scheduler.export(path := tmp_path / "backup")
    after_reading_accounts(monkeypatch, lambda: gold.move(range(60), to=free))
    assert scheduler.export(path).accounts == 100


@pytest.mark.parametrize("onwards_to", ["free", "plus"])
def test_a_nightly_export_is_not_refused_for_a_fleet_that_both_gave_and_got_accounts(
    scheduler, recorded, sim, tmp_path, onwards_to
):
    free, gold = recorded(range(100), name="free").fleet, recorded(range(100, 200)).fleet
    recorded(name="plus")
    sim.advance("31m")
    scheduler.export(path := tmp_path / "backup")
    free.move(range(50), to=gold)
    gold.move(range(100, 150), to=scheduler.get_fleet(onwards_to))
    assert scheduler.export(path).accounts == 200


def test_moves_to_and_fro_do_not_excuse_a_removal(scheduler, recorded, tmp_path):
    free, gold = recorded(range(100)).fleet, recorded(name="gold").fleet
    scheduler.export(path := tmp_path / "backup")
    free.move(range(50), to=gold)
    gold.move(range(50), to=free)
    free.remove(range(50, 100))
    with pytest.raises(AcctschedError, match="lose 50 of the 100 accounts"):
        scheduler.export(path)


def test_a_full_temporary_folder_is_named_as_the_cause(scheduler, recorded, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    recorded(range(10))
    monkeypatch.setattr("tempfile.SpooledTemporaryFile.write", fail)
    with pytest.raises(AcctschedError, match=r"No space left.*TMPDIR"):
        scheduler.export(tmp_path / "backup")
