"""What runs during a fault run. Times are in seconds, and a step is one second."""

import math
import zlib
from typing import NamedTuple

LEASE = 3
PERIOD = 15
# The default timeout of a call.
TIMEOUT = 60
CATCH_UP = 2
# What Sentinel calls the Redis that is both store and broker.
MASTER_NAME = "main"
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
    "stuck": _fleet(PERIOD, 30, restless=0),
    "plans": _fleet(PERIOD, 100, restless=20),
    "tenants": _fleet(PERIOD, 75, restless=0),
}
# Accounts of the fleet "broken", and of the threaded fleet "stuck".
RAISES, HANGS, DIES = 1, 6, 11
OVERRUNS, NEVER_RETURNS = 3, 13
STUCK_TIMEOUT = 1
# What the error of each must say.
BROKEN = {
    ("broken", RAISES): "ValueError",
    ("broken", HANGS): "Timed out",
    ("broken", DIES): "process died",
    ("stuck", OVERRUNS): "Timed out",
    ("stuck", NEVER_RETURNS): "Timed out",
}

# What the provider of the fleet "tenants" allows each tenant: a cost, in so many seconds.
WINDOWS = {"rate": (10, 1), "cap": (22, 5)}
# These accounts are one tenant, whose cap allows about 70% of what they need. The others are a
# tenant each, and also take one of the locks.
CROWD, CROWDED_TENANT = range(30, 75), "crowd"
LOCKS = 3
# One in so many of the app's own tasks holds its lock for longer than the lease.
LONG_HOLDS = 7


def tenant_of(account_id):
    return CROWDED_TENANT if account_id in CROWD else account_id


def cost_of(account_id):
    return 1 + account_id % 3


def is_crowded(subject):
    """Such an account is called when its key can serve it, and not at each turn."""
    return subject[0] == "tenants" and subject[1] in CROWD


class AccountSchedule(NamedTuple):
    period: int
    # Accounts are placed over so many steps from the start of the period.
    slots: int
    in_words: str
    cron: str | None = None

    def turns(self, account_id, start, end):
        """The instants between the two at which the account falls due."""
        first = math.ceil(start)
        first += (account_id % self.slots - first) % self.period
        return range(first, math.floor(end) + 1, self.period)


# What the accounts of the fleet "plans" are given, by name. None is the fleet's own schedule.
SCHEDULES = {
    None: AccountSchedule(PERIOD, PERIOD, "Every 15s"),
    "fast": AccountSchedule(5, 5, "Every 5s"),
    "medium": AccountSchedule(9, 9, "Every 9s"),
    "slow": AccountSchedule(20, 20, "Every 20s"),
    "cron": AccountSchedule(60, 50, "Every minute (UTC), spread over 50s", cron="* * * * *"),
}
# Each call of every third account there asks for one of these with `next_in`, or does not ask.
NEXT_INS = (2, 4, 7, 19, None)
# The calls of these outlast their batch, so that changes of schedule often meet a lease.
SLOW_ON_PLANS = (7, 33, 59)

# Recurring jobs: their interval, and how long a run takes. One outlasts the lease.
RECURRING = {"short": (PERIOD, 0.3), "long": (PERIOD, 4), "failing": (PERIOD, 0), "cron": (60, 0.3)}
# So many one-off jobs of one task fall due at once, every few seconds.
BURST = 20


class OwnTask(NamedTuple):
    # So many are sent at once, every so many steps.
    burst: int
    every: int
    seconds: float
    options: dict


HARD_LIMIT = 1
# The intervals share no factor with the period, so each task meets every slot in time.
OWN_TASKS = {
    "quick": OwnTask(1, 1, 0, {}),
    "slow": OwnTask(1, 7, 3, {}),
    "rate limit": OwnTask(3, 7, 0, {"rate_limit": "1/s"}),
    "soft limit": OwnTask(1, 7, 30, {"soft_time_limit": 1}),
    "hard limit": OwnTask(1, 4, 30, {"time_limit": HARD_LIMIT}),
    "lock": OwnTask(1, 1, 0, {}),
}

# Two environments run the same code on one Redis. Only Celery's global_keyprefix differs.
MAIN, STAGING = "main", "staging"
STAGING_KEY_PREFIX = "staging:"
# No id is in both environments, so a call shows whose work it is.
STAGING_ACCOUNTS = {
    "plain": list(range(10_010, 10_025)),
    "threads": [f"staging-{number}" for number in range(5)],
    "async": list(range(10_010, 10_015)),
}


def owner_of(fleet, account_id):
    return STAGING if account_id in STAGING_ACCOUNTS.get(fleet, ()) else MAIN
