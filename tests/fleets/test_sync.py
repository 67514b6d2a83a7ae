"""Membership from the user's own list."""

import random

import pytest

from acctsched import AcctschedError
from acctsched.fleets.stored import find_fleet
from tests.support.fleets import failing


@pytest.mark.parametrize("id_type", [int, str])
def test_membership_becomes_the_list_in_any_order(recorded, id_type):
    chance, fleet, before = random.Random(5), recorded(id_type=id_type, every="3m").fleet, set()
    for size in (3000, 2900, 40, 5000, 5000, 1):
        ids = [id_type(each) for each in chance.choices(range(6000), k=size)]
        counts = len(set(ids) - before), len(before - set(ids)), len(before & set(ids))
        for dry_run in (True, False):
            changes = fleet.sync(iter(ids), force=True, dry_run=dry_run)
            assert (changes.added, changes.removed, changes.kept) == counts
        assert changes == counts[0] + counts[1]
        before = set(ids)
        assert sorted(fleet) == sorted(before)


def test_untouched_accounts_keep_their_history_and_their_pages(recorded, sim, store):
    shop = recorded(range(30), act=failing(2))
    sim.advance("3m")
    before = [shop.fleet.describe(each) for each in range(29)]
    assert shop.fleet.sync([*range(29), 99]) == 2
    assert [shop.fleet.describe(each) for each in range(29)] == before
    written = store.client.hget(f"{store.root}fleet:shop", "last_page")
    assert shop.fleet.sync([99, *range(29)]) == 0
    assert store.client.hget(f"{store.root}fleet:shop", "last_page") == written


def test_edits_made_while_it_runs_stand(recorded):
    fleet = recorded(range(20)).fleet

    def ids():
        yield from range(10)
        fleet.add([*range(100, 150), 19])
        fleet.remove([3])
        with pytest.raises(AcctschedError, match="Another sync"):
            fleet.sync([])
        yield from range(10, 18)

    assert fleet.sync(ids()).removed == 1
    assert sorted(fleet) == [0, 1, 2, *range(4, 18), 19, *range(100, 150)]


@pytest.mark.parametrize(
    ("members", "listed", "refused"),
    [(100, 80, False), (100, 79, True), (20, 10, False), (20, 9, True), (3, 0, True)],
)
def test_a_large_removal_is_refused_until_forced(recorded, members, listed, refused):
    fleet = recorded(range(members)).fleet
    if refused:
        with pytest.raises(AcctschedError, match=f"remove {members - listed} of the {members}"):
            fleet.sync([*range(listed), 999])
        assert len(fleet) == members
    assert fleet.sync(range(listed), force=refused).removed == members - listed


def test_an_add_between_two_reads_of_pages_removes_nothing(recorded, store, monkeypatch):
    fleet, run = recorded(range(1, 1001)).fleet, store.run

    def run_and_add(script, *bulk, **named):
        reply = run(script, *bulk, **named)
        if script == "fleets/read_pages":
            fleet.add([1004])
        return reply

    monkeypatch.setattr(store, "run", run_and_add)
    assert (fleet.sync(range(1, 1001)), len(fleet)) == (0, 1001)


def test_adds_of_listed_accounts_do_not_excuse_a_large_removal(recorded):
    fleet = recorded(range(100)).fleet

    def ids():
        fleet.add(range(50))
        yield from range(50)

    with pytest.raises(AcctschedError, match="remove 50 of the 100"):
        fleet.sync(ids())


def test_a_bad_id_changes_nothing(recorded):
    fleet = recorded([1]).fleet
    with pytest.raises(AcctschedError, match=r"'x'.*Nothing was changed"):
        fleet.sync([2, "x"], force=True)
    assert list(fleet) == [1]


def test_a_corrupt_id_gives_way_to_the_listed_one(recorded, store):
    fleet = recorded([1, 16, 31, 46]).fleet
    pages = find_fleet(store, "shop").redis_key("pages")
    [(page_id, page)] = store.client.hgetall(pages).items()
    store.client.hset(pages, page_id, page.replace("16", "1?"))
    assert fleet.sync([1, 16, 31]).removed == 2
    assert list(fleet) == [1, 16, 31]


def half_way():
    yield from range(50, 200)
    raise ConnectionError("the database went away")


@pytest.mark.parametrize(
    ("broken", "reason"),
    [(list, "would remove 100 of the 100"), (half_way, "went away"), (lambda: None, "iterable")],
)
def test_a_source_that_is_empty_or_fails_removes_nothing_and_is_reported(
    scheduler, recorded, sim, broken, reason
):
    fleet, sources = recorded().fleet, [lambda: range(100)]
    fleet.source(every="10m")(lambda: sources[-1]())
    sim.tick()
    assert len(fleet) == 100
    sources.append(broken)
    sim.advance("10m")
    assert sorted(fleet) == list(range(100))
    assert reason in scheduler.describe("shop.source").error
    assert reason in fleet.status().problem
    sources.append(lambda: range(1, 100))
    sim.tick()
    assert (len(fleet), fleet.status().problem) == (99, None)


@pytest.mark.parametrize("loss", ["redis", "fleet"])
def test_a_source_refills_its_fleet_at_once_after_a_loss(scheduler, recorded, sim, store, loss):
    fleet, reads = recorded().fleet, []
    fleet.source(every="1d")(lambda: reads.append(1) or range(30))
    sim.advance("3m")
    assert scheduler.status().data_lost_at is None
    store.client.delete(*store.client.keys(f"{store.root}*")) if loss == "redis" else fleet.delete()
    sim.tick()
    assert (len(fleet), len(reads)) == (30, 2)
    assert scheduler.status().data_lost_at == (sim.now if loss == "redis" else None)
