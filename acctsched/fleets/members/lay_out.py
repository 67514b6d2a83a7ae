"""Carries out a change of period or placement, under a lease."""

from acctsched.control.tick import wake_fleets
from acctsched.fleets.members.relayout import copy_to_wanted_layout, renew_copy
from acctsched.fleets.refresh.claims import Claim
from acctsched.fleets.stored import StoredFleet
from acctsched.runtime.host import Runtime
from acctsched.runtime.lease import kept_lease


def lay_out_anew(runtime: Runtime, fleet: StoredFleet, claim: Claim) -> int:
    """Returns how many accounts were copied."""
    with kept_lease(runtime.store.lease, lambda: renew_copy(fleet, claim.holder)):
        copy_to_wanted_layout(fleet, claim.holder)
    wake_fleets(runtime, [fleet.name])
    return fleet.number("accounts")
