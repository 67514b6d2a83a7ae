"""acctsched, with the provider's own limit as its quota."""

import os

from acctsched import Quota, scheduler
from benchmarks.workloads.realistic import api

TENANT = Quota("tenant", cap=f"{api.TENANT_LIMIT}/s")
AT_ONCE = int(os.environ["BENCH_AT_ONCE"])


@scheduler.on_startup
async def connect():
    """A request that had to connect would arrive later than its take's margin allows for."""
    await api.open_connections(AT_ONCE)


@scheduler.fleet("shops", every="15m", concurrency=AT_ONCE, retries=api.RETRIES)
async def shops(account):
    async with scheduler.take(TENANT.per(api.tenant_of(account.id))):
        account.cursor = await api.fetch_changes(account.id, account.cursor)
