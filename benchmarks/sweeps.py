"""Times one pass over a fleet on real beat and worker processes."""

import time

from benchmarks.rig import median_of
from benchmarks.workloads.ledger import Ledger, ids
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for


def load_paused(deployment, name, count):
    fleet = scheduler_of(deployment).get_fleet(name)
    fleet.pause()
    fleet.add(ids(count))
    return fleet


def wait_until_overdue(fleet):
    wait_for(lambda: (now := fleet.status()).overdue_slots == now.slots, "overdue slots", 120)


def seconds_per_pass(deployment, fleet, make_due=wait_until_overdue):
    """Hold the fleet until all of it is overdue. The time runs from the tick that finds them."""
    scheduler = scheduler_of(deployment)
    status = fleet.status()

    def release():
        before = scheduler.status().last_tick
        wait_for(lambda: scheduler.status().last_tick != before, "a tick")
        fleet.resume()
        resumed = time.time()
        # Read at once: the sweep may well outlast the next tick.
        return wait_for(
            lambda: (tick := scheduler.status().last_tick.timestamp()) > resumed and tick, "a tick"
        )

    def one_pass():
        make_due(fleet)
        seconds = Ledger().time_until_all(status.accounts, release)
        fleet.pause()
        wait_for(lambda: not fleet.status().running, "the last batches")
        return seconds

    return median_of(one_pass)
