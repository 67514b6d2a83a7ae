"""What runs during a fault run. Times are in seconds, and a step is one second."""

import zlib
from typing import NamedTuple

LEASE = 3
PERIOD = 15
CATCH_UP = 2
# The period of the fleet "changing" in even and odd releases.
CHANGING_PERIODS = (6, 10)


class FleetPlan(NamedTuple):
    period: int | None
    # Members throughout; and those that are added, removed, parked and asked for meanwhile.
    steady: list
    restless: list

    def slot(self, account_id):
        number = zlib.crc32(account_id.encode()) if isinstance(account_id, str) else account_id
        return number % self.period


def _fleet(period, steady, restless=60, to_id=int):
    ids = [to_id(each) for each in range(steady + restless)]
    return FleetPlan(period, ids[:steady], ids[steady:])


FLEETS = {
    "plain": _fleet(PERIOD, 600),
    "threads": _fleet(PERIOD, 300, to_id="shop-{}".format),
    "async": _fleet(PERIOD, 450),
    "bulk": _fleet(PERIOD, 450),
    "quick": _fleet(3, 15, restless=0),
    "changing": _fleet(None, 60),
    "broken": _fleet(PERIOD, 30, restless=0),
}
# Accounts of the fleet "broken", with what their error must say.
RAISES, HANGS, DIES = 1, 6, 11
BROKEN = {RAISES: "ValueError", HANGS: "Timed out", DIES: "process died"}

# Recurring jobs: their interval, and how long a run takes. One outlasts the lease.
RECURRING = {"short": (PERIOD, 0.3), "long": (PERIOD, 4), "failing": (PERIOD, 0), "cron": (60, 0.3)}
