"""Carries out a change of period or placement, under a lease."""

from acctsched.engine.lease import kept_lease
from acctsched.engine.runtime import Runtime
from acctsched.engine.tick import wake_fleets
from acctsched.store.batches import Claim
from acctsched.store.fleets import StoredFleet
from acctsched.store.relayout import copy_to_wanted_layout, renew_copy


def lay_out_anew(runtime: Runtime, fleet: StoredFleet, claim: Claim) -> int:
    """Returns how many accounts were copied."""
    with kept_lease(runtime.store.lease, lambda: renew_copy(fleet, claim.holder)):
        copy_to_wanted_layout(fleet, claim.holder)
    wake_fleets(runtime, [fleet.name])
    return fleet.number("accounts")
