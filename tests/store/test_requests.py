"""Requests from `refresh_now` whose account or fleet changes before they are served."""

import dataclasses

import pytest

from acctsched.fleets.members.relayout import copy_to_wanted_layout
from acctsched.fleets.refresh.claims import Report, claim_batch, report_batch
from acctsched.fleets.stored import declare_fleet, find_fleet


@pytest.mark.parametrize("holder", ["dies", "hands it back"])
def test_a_removed_accounts_request_does_not_pass_to_the_one_added_in_its_place(
    recorded, sim, store, holder
):
    shop = recorded([2])
    sim.skip("110s")
    shop.fleet.refresh_now(2)
    stored = find_fleet(store, "shop")
    held, _ = claim_batch(stored, shop.fleet._code.definition, ticket=0, room=1)
    shop.fleet.remove([2])
    shop.fleet.add([2])
    sim.tick()  # its sweep passes it by, which gives it a record
    if holder == "hands it back":
        report_batch(stored, held.holder, Report(number=1, batch_size=1, unstarted=[held.key(0)]))
    sim.advance("15m")
    assert shop.minutes_of(2) == [17]


def test_a_request_outlasts_two_changes_of_period_in_a_row(recorded, sim, store):
    shop = recorded([9])
    shop.fleet.refresh_now(9)
    for every in ("20m", "30m"):
        definition = dataclasses.replace(shop.fleet._code.definition, every=every)
        declare_fleet(store, definition, overwrite=True)
        stored = find_fleet(store, "shop")
        copy, _ = claim_batch(stored, definition, ticket=0, room=1)
        copy_to_wanted_layout(stored, copy.holder)
    sim.tick()
    assert len(shop.calls) == 1
