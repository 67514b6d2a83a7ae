"""The client alone, with cursors in memory and no limit. Run as a module, it is one process.

Its argument, 0 or 1, is its half of the accounts. An item on a Redis list starts each pass.
"""

import asyncio
import os
import sys

import aiohttp
import redis

from benchmarks.workloads.realistic.api import account_ids, fetch_changes

cursors = {}


async def _refresh_each(ids):
    for account_id in ids:
        try:
            cursors[account_id] = await fetch_changes(account_id, cursors.get(account_id))
        except aiohttp.ClientResponseError:
            cursors[account_id] = await fetch_changes(account_id, cursors.get(account_id))


async def _refresh_all(ids):
    """A loop for each place is quicker than a task for each account behind a semaphore."""
    await asyncio.gather(*(_refresh_each(ids) for _ in range(int(os.environ["BENCH_AT_ONCE"]))))


if __name__ == "__main__":
    client = redis.Redis.from_url(os.environ["CELERY_BROKER_URL"], socket_timeout=None)
    half = int(sys.argv[1])
    print("worker ready.", flush=True)
    with asyncio.Runner() as runner:
        while True:
            client.blpop(f"half{half}")
            runner.run(_refresh_all(iter(account_ids()[half::2])))
