"""A Celery task for each account, on the threads pool, with a sliding window in Redis.

Celery has no async pool, so a process's threads share one event loop for the client.
"""

import asyncio
import threading

import aiohttp

from benchmarks.workloads.plain_celery import app, client
from benchmarks.workloads.realistic import api

# One round trip counts the request and reads the cursor. It returns nil at the limit.
admit = client.register_script("""
    local time, window = redis.call('TIME'), tonumber(ARGV[2])
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    if tonumber(redis.call('LINDEX', KEYS[1], ARGV[1] - 1) or 0) > now - window then return nil end
    redis.call('LPUSH', KEYS[1], now)
    redis.call('LTRIM', KEYS[1], 0, ARGV[1] - 1)
    redis.call('PEXPIRE', KEYS[1], window)
    return redis.call('HGET', KEYS[2], ARGV[3]) or ''
""")
LIMIT = api.TENANT_LIMIT, round(1000 * api.PEER_WINDOW_SECONDS)
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()


@app.task(name="refresh", shared=False, bind=True, max_retries=None)
def refresh(task, account_id):
    cursor = admit([f"tenant:{api.tenant_of(account_id)}", "cursors"], [*LIMIT, account_id])
    if cursor is None:
        raise task.retry(countdown=api.RETRY_SECONDS)
    fetching = api.fetch_changes(account_id, cursor.decode())
    try:
        cursor = asyncio.run_coroutine_threadsafe(fetching, loop).result()
    except aiohttp.ClientResponseError:
        raise task.retry(countdown=api.RETRY_SECONDS) from None
    client.hset("cursors", account_id, cursor)
