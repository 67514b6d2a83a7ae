"""What meets a change of period half way."""

import dataclasses
import threading

import pytest

from acctsched import Fleet
from acctsched.errors import StoreUnavailable
from acctsched.fleets.members import edits
from acctsched.fleets.members.relayout import Copy, copy_to_wanted_layout
from acctsched.fleets.members.snapshots import Group
from acctsched.fleets.refresh.claims import claim_batch
from acctsched.fleets.refresh.task import run_refresh
from acctsched.fleets.stored import declare_fleet, find_fleet
from acctsched.storage.connection import FleetChanged
from tests.support.fleets import failing


def claim(store, fleet):
    return claim_batch(find_fleet(store, "shop"), fleet._code.definition, ticket=0, room=1)[0]


def change_period(store, fleet, every):
    declare_fleet(store, dataclasses.replace(fleet._code.definition, every=every), overwrite=True)


def test_an_emptied_fleet_keeps_its_layout_while_a_call_goes_on(recorded, store):
    fleet = recorded([3], every="2m").fleet
    fleet.refresh_now(3)
    assert claim(store, fleet).ids == [3]
    fleet.remove([3])
    change_period(store, fleet, "3m")
    fleet.add([3])
    fleet.refresh_now(3)
    assert claim(store, fleet) is None


def test_a_retry_waits_for_the_copy_that_would_lose_it(recorded, sim, store, monkeypatch):
    shop = recorded([1], act=failing(1), retries=0)
    sim.tick()
    change_period(store, shop.fleet, "30m")
    copier, refused, explain = claim(store, shop.fleet), threading.Event(), store._explain
    monkeypatch.setattr(store, "_explain", lambda *error: refused.set() or explain(*error))
    retry = threading.Thread(target=shop.fleet.retry)
    retry.start()
    assert refused.wait(10)
    copy_to_wanted_layout(find_fleet(store, "shop"), copier.holder)
    retry.join()
    sim.tick()
    assert len(shop.calls) == 2


@pytest.mark.parametrize("edit", [lambda f: f.add([2]), lambda f: f.park(1)], ids=["add", "park"])
def test_a_small_edit_gives_up_on_a_copy_that_does_not_end(recorded, store, monkeypatch, edit):
    monkeypatch.setattr("acctsched.fleets.lookup._SHORT_WAIT", 0.1)
    fleet = recorded([1]).fleet
    change_period(store, fleet, "30m")
    copier = claim(store, fleet)
    with pytest.raises(StoreUnavailable, match=r"no edit for 0\.1 s, as it is being copied"):
        edit(fleet)
    copy_to_wanted_layout(find_fleet(store, "shop"), copier.holder)
    edit(fleet)


def test_an_abandoned_copy_is_dropped_though_no_other_follows(recorded, sim, store):
    fleet = recorded(range(50)).fleet
    change_period(store, fleet, "30m")
    copier = claim(store, fleet)
    copy = Copy(find_fleet(store, "shop"), copier.holder)
    copy.fill([Group(list(range(50)), None, 0)], sets_home_times=False)
    change_period(store, fleet, "15m")
    sim.advance("2m")
    assert store.client.keys(f"{store.root}{copy.fleet.namespace}:*") == []
    with pytest.raises(FleetChanged):
        copy.fill([Group([99], None, 0)], sets_home_times=False)


def test_an_add_follows_a_period_that_changes_while_the_fleet_is_empty(
    recorded, store, monkeypatch
):
    fleet, plan_edits = recorded([1]).fleet, edits.plan_edits
    fleet.remove([1])

    def plan_and_deploy(*args, **options):
        planned = plan_edits(*args, **options)
        change_period(store, fleet, "1h")
        return planned

    monkeypatch.setattr(edits, "plan_edits", plan_and_deploy)
    assert fleet.add([22]) == 1
    assert (list(fleet), fleet.describe(22).slot) == ([22], 22)


@pytest.mark.parametrize("empty_first", [Fleet.delete, lambda fleet: fleet.remove([22])])
def test_an_account_is_found_after_another_process_has_changed_the_period(
    recorded, store, empty_first
):
    fleet = recorded([22]).fleet
    assert fleet.describe(22).slot == 7
    elsewhere = Fleet("shop", fleet._runtime, None)
    empty_first(elsewhere)
    change_period(store, fleet, "1h")
    elsewhere.add([22])
    assert fleet.describe(22).slot == 22


def test_a_task_that_has_made_calls_leaves_a_copy_to_one_with_its_time_limit(
    scheduler, recorded, sim, store
):
    shop = recorded([1], act=lambda _: change_period(store, shop.fleet, "3m"))
    sim.skip("1m")
    summary = run_refresh(scheduler._runtime(), "shop", 1, 0)
    assert (summary.ok, summary.copied) == (1, 0)
