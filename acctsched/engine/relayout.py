"""Carries out a change of period or placement, under a lease."""

import threading

from acctsched.engine.lease import Lease
from acctsched.engine.pulse import on_each_pulse
from acctsched.engine.runtime import Runtime
from acctsched.engine.tick import wake_fleets
from acctsched.store.batches import Claim
from acctsched.store.fleets import StoredFleet
from acctsched.store.relayout import copy_to_wanted_layout, renew_copy


def lay_out_anew(runtime: Runtime, fleet: StoredFleet, claim: Claim) -> int:
    """Returns how many accounts were copied."""
    lease, done = Lease(runtime.store.lease, claim.asked_at), threading.Event()

    def keep_lease() -> bool:
        if not done.is_set():
            lease.renew_if_due(lambda: renew_copy(fleet, claim.holder))
        return not done.is_set()

    on_each_pulse(keep_lease)
    try:
        copy_to_wanted_layout(fleet, claim.holder)
    finally:
        done.set()
    wake_fleets(runtime, [fleet.name])
    return fleet.number("accounts")
