"""Inputs of unusual shapes, and how each is put into Redis."""

import contextlib
import random
import uuid
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import cycle

from acctsched import Cron, Park, Quota
from acctsched.control.workers import note_worker
from acctsched.testing import simulate
from tests.support.fleets import new_scheduler

JOBS, WORKERS = 100, 4
SHARED = Quota("api", in_flight=10_000)
TENANT = Quota("tenant", cap="1/d")
CRONS = [Cron(f"{minute % 60} {minute // 60} * * *") for minute in range(1440)]


def serials(count):
    return list(range(10_000_000, 10_000_000 + count))


def uuids(count):
    chance = random.Random(1)
    return [str(uuid.UUID(int=chance.getrandbits(128), version=4)) for _ in range(count)]


def snowflakes(count):
    """Milliseconds, a machine number and a sequence number that is nearly always zero."""
    chance = random.Random(1)
    instants = chance.sample(range(2**38, 2**39), count)
    return [at << 22 | chance.randrange(32) << 12 | (chance.random() < 0.05) for at in instants]


def fail(account):
    raise ConnectionError(f"503 Service Unavailable for account {account.id}")


def fail_rarely(account):
    if zlib.crc32(str(account.id).encode()) % 100 == 0:
        fail(account)


def park(account):
    raise Park(f"The grant of account {account.id} was revoked.")


def report():
    pass


def taking_for_its_tenant(scheduler):
    def handle(account):
        with scheduler.take(TENANT.per(account.id % 1000)):
            pass

    return handle


@dataclass(frozen=True)
class Input:
    name: str
    about: str
    accounts: int
    make_ids: Callable = serials
    handler: Callable = fail_rarely
    fleets: int = 1
    every: str = "15m"
    steps_run: int = 15
    round_trip_ms: int = 0
    quota: Quota | None = None
    #: If this is set, it makes the handler for a scheduler.
    make_handler: Callable | None = None
    schedules: Sequence = ()
    jobs: int = JOBS


INPUTS = [
    Input("small", "1,000 accounts", 1000),
    Input("UUID", "200,000 UUIDs", 200_000, uuids),
    Input("Snowflake", "200,000 Snowflake ids", 200_000, snowflakes),
    Input("fleets", "1,000 fleets of 100 accounts", 100, fleets=1000, steps_run=3),
    Input("one quota", "the same, all on one quota", 100, fleets=1000, steps_run=3, quota=SHARED),
    Input("30 days", "200,000 accounts in 43,200 slots", 200_000, every="30d", steps_run=120),
    Input("failing", "50,000 accounts, all failing", 50_000, handler=fail),
    Input("parked", "50,000 accounts, all parked", 50_000, handler=park),
    Input("crons", "50,000 accounts on 1,440 crons of their own", 50_000, schedules=CRONS),
    Input(
        "waiting",
        "10,000 accounts, nine in ten on the waitlists of 1,000 keys",
        10_000,
        make_handler=taking_for_its_tenant,
    ),
    Input("10x", "two million accounts and 1,000 jobs", 2_000_000, jobs=10 * JOBS),
    Input("2 ms", "20 fleets of 10,000, with Redis 2 ms away", 10_000, fleets=20, round_trip_ms=2),
]


@contextlib.contextmanager
def loaded(case, ids, redis_url):
    """Simulates its steps, up to the last, and notes workers as alive. Yields its key prefix."""
    scheduler = new_scheduler()
    options = {"every": case.every, "ids": type(ids[0]), "retries": 0, "breaker": False}
    options["quota"] = case.quota
    handler = case.make_handler(scheduler) if case.make_handler else case.handler
    fleets = [scheduler.fleet(f"shop{n}", **options)(handler) for n in range(case.fleets)]
    for number in range(case.jobs):
        scheduler.job(f"job{number}", every="1h")(report)
    start = datetime.now(UTC) - timedelta(minutes=case.steps_run + 1)
    with simulate(scheduler, start, redis_url) as sim:
        for fleet in fleets:
            fleet.add(zip(ids, cycle(case.schedules)) if case.schedules else ids)
        for _ in range(case.steps_run):
            sim.tick()
        note_workers(sim, fleets)
        yield sim._store.key_prefix


def note_workers(sim, fleets):
    details = {"processes": 8, "pool": "prefork", "queues": ["celery"], "uptime": 3600}
    details |= {"fleets": [fleet.name for fleet in fleets], "clock": sim._store.now()}
    for number in range(WORKERS):
        note_worker(sim._store, f"worker{number}", details)
