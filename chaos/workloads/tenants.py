"""Callers of a provider that limits each tenant, and of locks that two kinds of caller share."""

import asyncio
import contextlib
import random
import time

from acctsched import AcctschedError, Quota, RetryAfter
from chaos import ledger, plan

TENANT = Quota("tenant", **{name: f"{most}/{s}s" for name, (most, s) in plan.WINDOWS.items()})
TOKEN = Quota("token", in_flight=1)


async def call_provider(scheduler, account_id):
    tenant, cost = plan.tenant_of(account_id), plan.cost_of(account_id)
    async with scheduler.take(TENANT.per(tenant), cost=cost):
        ledger.note("request", at=time.time(), id=account_id, tenant=tenant, cost=cost)
    if account_id not in plan.CROWD:
        key, asked = account_id % plan.LOCKS, time.time()
        async with scheduler.take(TOKEN.per(key), wait=1):
            with ledger.call("lock", key, holder="handler", asked=asked):
                await asyncio.sleep(0.1)


def hold_lock(scheduler):
    """An ordinary task waits only briefly, as it takes up a worker's process meanwhile."""
    key, asked = random.randrange(plan.LOCKS), time.time()
    with (
        contextlib.suppress(RetryAfter, AcctschedError),
        scheduler.take(TOKEN.per(key), wait=0.5),
        ledger.call("lock", key, holder="task", asked=asked),
    ):
        time.sleep(0.2 if random.randrange(plan.LONG_HOLDS) else plan.LEASE + 1)
