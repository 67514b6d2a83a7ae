import enum
import random
from collections import Counter

import pytest

from acctsched import AcctschedError
from acctsched.fleets.members import pages, sorted_ids
from acctsched.fleets.members.token_spool import TokenSpool
from acctsched.fleets.stored import find_fleet

ODD_INTEGERS = [0, -1, -15, 2**53 + 1, 2**64 + 1, -(2**70), 10**255, 9, 10]
ODD_TEXT = ["a b", " a", "a\nb", "{a}", "café", "cafe\u0301", "007", "7", "日本", "😀", "a", "ab"]
ODD_TEXT += ["\x00", "\x01", "a\x02", "\x05", "\x051", "a\x01b", "%s", '"\\', "é" * 128, "*"]


@pytest.mark.parametrize(("id_type", "ids"), [(int, ODD_INTEGERS), (str, ODD_TEXT)])
def test_every_id_comes_back_exactly(recorded, sim, id_type, ids):
    shop = recorded(ids, id_type=id_type, every="2m", act=lambda _: 1 / 0, retries=1)
    sim.advance("2m")
    assert {call.id for call in shop.calls} == set(ids)
    assert sorted(shop.fleet) == sorted(each.id for each in shop.fleet.errors()) == sorted(ids)
    assert all(each in shop.fleet and shop.fleet.describe(each).id == each for each in ids)
    assert shop.fleet.remove(ids) == len(ids)
    assert list(shop.fleet) == []


COMPOSED, DECOMPOSED = "se\xf1or", "sen\u0303or"


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("edit", ["add", "remove", "sync"])
@pytest.mark.parametrize(
    ("members", "given"),
    [([], [COMPOSED, DECOMPOSED]), ([COMPOSED], [DECOMPOSED]), ([DECOMPOSED], [COMPOSED])],
)
def test_ids_that_differ_only_in_unicode_form_are_pointed_out(
    recorded, caplog, members, given, edit, dry_run
):
    fleet = recorded(["x", *members], id_type=str).fleet

    getattr(fleet, edit)(["x", *given], dry_run=dry_run)

    [warning] = caplog.messages
    assert ascii(COMPOSED) in warning
    assert ascii(DECOMPOSED) in warning


def test_an_id_that_keeps_to_one_unicode_form_draws_no_warning(recorded, caplog):
    ids = [DECOMPOSED, "\xe9t\xe9", "senor"]
    fleet = recorded(ids, id_type=str).fleet

    assert (fleet.add(ids * 2), fleet.sync(ids), fleet.remove(ids)) == (0, 0, 3)
    assert caplog.messages == []


@pytest.mark.parametrize("id_type", [int, str])
@pytest.mark.parametrize("asked", [[3, 4, 4], range(0, 5000, 7)])
def test_the_members_among_few_or_many_ids_are_found(recorded, id_type, asked):
    members = set(map(id_type, range(0, 4000, 2)))
    fleet = recorded(members, id_type=id_type).fleet

    found = fleet.members_among(map(id_type, asked))

    assert sorted(found) == sorted(members.intersection(map(id_type, asked)))


def test_edits_count_only_what_changed(recorded):
    fleet = recorded().fleet
    assert (len(fleet), list(fleet), 1 in fleet, fleet.remove([1])) == (0, [], False, 0)
    assert fleet.add(iter([1, 2, 2, 3])) == 3
    assert fleet.add({3, 4}) == 1
    assert fleet.remove([4, 4, 5]) == 1
    assert (len(fleet), list(fleet), 4 in fleet) == (3, [1, 2, 3], False)


def test_a_dry_run_counts_and_changes_nothing(recorded, store):
    fleet = recorded().fleet
    assert fleet.add([1, 1, 2], dry_run=True) == 2
    assert store.client.keys(f"{store.root}fleet*") == []
    fleet.add([1])
    assert (fleet.add([1, 2], dry_run=True), fleet.remove([1, 2], dry_run=True)) == (1, 1)
    assert list(fleet) == [1]


def test_subclasses_of_int_and_str_are_stored_as_their_value(recorded):
    numbers = recorded([enum.IntEnum("Plan", "FREE").FREE]).fleet
    names = recorded([enum.Enum("Shop", {"A": "a"}, type=str).A], name="text", id_type=str).fleet
    assert (list(numbers), list(names)) == ([1], ["a"])


@pytest.mark.parametrize("id_type", [int, str])
def test_random_edits_agree_with_a_set(recorded, sim, id_type):
    chance = random.Random(7)
    shop, expected = recorded(id_type=id_type, every="2m"), set()
    swept = set()
    for _ in range(30):
        start = chance.randrange(6000)
        span = range(start, start + chance.choice([3, 300, 6000]))
        ids = {id_type(each * 1001) for each in chance.sample(span, chance.randint(1, len(span)))}
        if chance.random() < 0.5:
            assert shop.fleet.add(ids) == len(ids - expected)
            expected |= ids
        else:
            assert shop.fleet.remove(ids) == len(ids & expected)
            expected -= ids
            swept -= ids
        assert len(shop.fleet) == len(expected)
        if chance.random() < 0.3:
            shop.calls.clear()
            sim.advance("2m")
            assert Counter(call.id for call in shop.calls) == Counter(expected)
            assert {call.id for call in shop.calls if call.since is not None} == swept
            swept = set(expected)
    assert sorted(shop.fleet) == sorted(expected)


def test_an_edit_finds_its_pages_among_small_slots_and_a_crowded_one(recorded):
    small, crowded = set(range(300)), set(range(150, 150 + 1440 * 20_000, 1440))
    fleet = recorded(small | crowded, every="1d").fleet
    edited = {*range(100, 400), *range(150, 150 + 1440 * 21_000, 1440 * 700)}

    assert fleet.add(edited) == len(edited - small - crowded)
    assert fleet.remove(edited) == len(edited)
    assert sorted(fleet) == sorted((small | crowded) - edited)
    assert fleet.balance().filled == 101


def test_an_add_that_touches_every_page_leaves_the_pages_full(recorded, store):
    ids = [f"{each:036}" for each in range(5500)]
    fleet = recorded(set(ids) - set(ids[::11]), id_type=str, every="1m").fleet

    fleet.add(ids[::11])

    sizes = [len(text) for _, text in find_fleet(store, "shop").pages()]
    assert list(fleet) == ids
    assert 0.9 * pages.PAGE_BYTES < sum(sizes) / len(sizes) <= max(sizes) <= pages.PAGE_BYTES


def test_many_accounts_that_are_rescheduled_into_one_page_split_it(recorded, store):
    ids = [f"{each:0250}" for each in range(100)]
    fleet = recorded(ids, id_type=str, every="2m").fleet

    assert fleet.reschedule(ids[::2], "1m") == fleet.reschedule(ids[1::2], "1m") == 50

    stored = list(find_fleet(store, "shop").pages())
    assert list(fleet) == ids
    assert all(len(text) == 252 * indexed.size <= pages.PAGE_BYTES for indexed, text in stored)


@pytest.mark.parametrize(
    ("id_type", "bad", "message"),
    [
        (int, "7", "ids=str"),
        (int, 7.0, "float"),
        (int, True, "bool"),
        (int, None, "NoneType"),
        (int, 10**256, "256 digits"),
        (str, 7, "ids=int"),
        (str, "", "1 to 256 bytes"),
        (str, "é" * 129, "258 bytes"),
        (str, "\ud800", "not valid Unicode"),
    ],
)
def test_a_bad_id_is_refused_with_the_fix(recorded, store, id_type, bad, message):
    fleet = recorded(id_type=id_type).fleet
    with pytest.raises(AcctschedError, match=message):
        fleet.add([bad])
    assert store.client.keys(f"{store.root}fleet*") == []


@pytest.mark.parametrize("ids", ["shop-1", b"shop-1", 5])
def test_a_bare_id_is_not_a_list_of_ids(recorded, ids):
    with pytest.raises(AcctschedError, match="in a list"):
        recorded(id_type=str).fleet.add(ids)


def test_a_bad_id_part_way_is_named_with_how_many_were_added(recorded):
    fleet = recorded([1]).fleet
    with pytest.raises(AcctschedError, match=r"'x'.* 2 were added"):
        fleet.add(iter([1, 2, 3, "x", 4]))
    assert fleet.add([1, 2, 3, 4]) == 1


def test_an_error_in_the_users_iterable_is_theirs(recorded):
    def ids():
        yield 1
        raise OSError("database went away")

    fleet = recorded().fleet
    with pytest.raises(OSError, match="went away"):
        fleet.add(ids())
    assert list(fleet) == [1]


@pytest.mark.parametrize(("stride", "filled"), [(10, 3), (3, 5)])
def test_ids_that_share_a_stride_with_the_period_are_pointed_to_hashing(
    recorded, caplog, stride, filled
):
    recorded(range(0, 3000, stride))
    assert f"fill {filled} of its 15 slots" in caplog.text
    assert 'placement="hash"' in caplog.text


def test_uneven_ids_are_pointed_out_though_the_slots_outnumber_them(recorded, caplog):
    recorded(range(0, 200 * 720, 720), every="1d")
    assert "fill 2 of its 1440 slots" in caplog.text


@pytest.mark.parametrize("stride", [10, 3])
def test_hash_placement_is_even_within_five_percent(recorded, caplog, stride):
    balance = recorded(range(0, 300_000 * stride, stride), placement="hash").fleet.balance()
    assert 19_000 <= balance.smallest <= balance.largest <= 21_000
    assert caplog.text == ""


def test_ordinary_ids_draw_no_warning(recorded, caplog):
    recorded(random.Random(1).sample(range(10**8), 200))
    recorded(range(100), name="sparse", every="30d")
    assert caplog.text == ""


@pytest.fixture
def small_runs(monkeypatch):
    for name, value in {"_CHUNK": 100, "_BLOCK": 7, "_RUN_BYTES": 2000}.items():
        monkeypatch.setattr(sorted_ids, name, value)


@pytest.mark.parametrize(("id_type", "every"), [(int, "3m"), (str, "1m"), (int, "5h")])
def test_input_larger_than_memory_allows_is_merged_from_runs(recorded, small_runs, id_type, every):
    ids = [*map(id_type, random.Random(3).choices(range(3000), k=4000)), *[id_type(5)] * 300]
    fleet = recorded(id_type=id_type, every=every).fleet
    assert fleet.add(ids, dry_run=True) == fleet.add(ids) == len(set(ids))
    assert sorted(fleet) == sorted(set(ids))
    assert fleet.sync(ids) == 0


def test_any_number_of_runs_take_one_temporary_file(recorded, small_runs, monkeypatch):
    spools = []
    monkeypatch.setattr(sorted_ids, "TokenSpool", lambda: spools.append(TokenSpool()) or spools[-1])
    assert len(recorded(range(1000)).fleet) == 1000
    assert [spool.closed for spool in spools] == [True]
