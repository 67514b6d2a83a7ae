"""Fleets under limits. The stand-in provider is the ledger: each request notes its time there."""

import asyncio
import time

from acctsched import Quota, scheduler
from benchmarks.workloads.ledger import FIRST_ID, Ledger, note, shared_bytes

KEYS = 10_000
CROWD_ACCOUNTS = 300_000
# A third of the accounts share one key, and it allows a hundredth of the calls that they need.
CROWD_PERIOD = 50
CROWD_RATE = CROWD_ACCOUNTS // 3 // CROWD_PERIOD // 100

ROOMY = Quota("roomy", rate="1000/s")
TENANT = Quota("tenant", rate=f"{CROWD_RATE}/s")
# Each of these has the most calls that it allows in its window, and that window's seconds.
SATURATED = {
    "rate": (Quota("rate", rate="1000/s"), 1000, 1),
    "cap": (Quota("cap", cap="2000/2s"), 2000, 2),
    "key": (Quota("key", rate="200/s").per("tenant"), 200, 1),
}

marks = Ledger().marks
calls, successes = shared_bytes("calls", CROWD_ACCOUNTS), shared_bytes("successes", CROWD_ACCOUNTS)


@scheduler.fleet("keyed", every="1s", concurrency=1000)
async def keyed(account):
    async with scheduler.take(ROOMY.per(account.id % KEYS)):
        await asyncio.sleep(0.05)
    marks[account.id - FIRST_ID] = 1


def saturating(name, quota):
    async def handle(account):
        async with scheduler.take(quota):
            note(name, time.time())
            await asyncio.sleep(0.05)

    return scheduler.fleet(name, every="1s", concurrency=200)(handle)


for name, (quota, *_) in SATURATED.items():
    saturating(name, quota)


@scheduler.fleet("capped", every="1s", concurrency=200, quota=Quota("capped", cap="2000/2s"))
async def capped(account):
    note("capped", time.time())
    await asyncio.sleep(0.05)


@scheduler.fleet("crowded", every=f"{CROWD_PERIOD}s", concurrency=1000)
async def crowded(account):
    at = account.id - FIRST_ID
    calls[at] += 1
    async with scheduler.take(TENANT.per("big" if at % 3 == 0 else at)):
        if at % 3 == 0:
            note("crowded", time.time())
        await asyncio.sleep(0.05)
    successes[at] += 1
