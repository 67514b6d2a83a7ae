"""The `limits` library's moving window on Redis, under a bare gather."""

import asyncio
import functools
import os

from limits import parse
from limits.aio.storage import RedisStorage
from limits.aio.strategies import MovingWindowRateLimiter

from benchmarks.workloads.plain_celery import app, handle

KEYS = 10_000
LIMIT = parse("1000/second")


@functools.cache
def loop_and_limiter(implementation):
    """Each process keeps its loop, and so its connections."""
    url = f"async+{os.environ['CELERY_BROKER_URL']}"
    storage = RedisStorage(url, implementation=implementation, max_connections=1000)
    return asyncio.new_event_loop(), MovingWindowRateLimiter(storage)


@app.task(name="limited_gather", shared=False)
def limited_gather(ids, implementation):
    loop, limiter = loop_and_limiter(implementation)

    async def refresh(account_id):
        if await limiter.hit(LIMIT, str(account_id % KEYS)):
            await asyncio.sleep(0.05)
            handle(account_id)

    async def refresh_all():
        await asyncio.gather(*map(refresh, ids))

    loop.run_until_complete(refresh_all())
