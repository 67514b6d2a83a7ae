"""pydocket, with its own rate limit and retries. Run as a module, it is one worker process."""

import asyncio
import os
from datetime import timedelta
from typing import Annotated

from docket import CurrentDocket, RateLimit, Retry, Worker

from benchmarks.workloads.docket_peer import new_docket
from benchmarks.workloads.realistic import api

LIMIT = RateLimit(api.TENANT_LIMIT, per=timedelta(seconds=api.PEER_WINDOW_SECONDS))
RETRY = Retry(attempts=1 + api.RETRIES, delay=timedelta(seconds=api.RETRY_SECONDS))


async def refresh(account_id, tenant: Annotated[int, LIMIT], docket=CurrentDocket(), retry=RETRY):  # noqa: B008
    async with docket.redis() as client:
        cursor = await client.hget("cursors", account_id)
        cursor = await api.fetch_changes(account_id, cursor and cursor.decode())
        await client.hset("cursors", account_id, cursor)


async def add_each(ids):
    async with new_docket() as docket:
        for start in range(0, len(ids), 1000):
            some = ids[start : start + 1000]
            await docket.add_many(docket.call(refresh)(each, api.tenant_of(each)) for each in some)


async def _work():
    # By default a worker with no task to start looks again only after a quarter of a second.
    options = {"minimum_check_interval": timedelta(milliseconds=20)}
    async with new_docket() as docket:
        docket.register(refresh)
        async with Worker(
            docket, concurrency=int(os.environ["BENCH_AT_ONCE"]), **options
        ) as worker:
            print("worker ready.", flush=True)
            await worker.run_forever()


if __name__ == "__main__":
    asyncio.run(_work())
