"""The provider's rules, and the one client that every contender calls it with."""

import asyncio
import functools
import os
import random

import aiohttp

from benchmarks.workloads.ledger import FIRST_ID

#: A tenant may make this many requests in any second.
TENANT_LIMIT = 10
#: The peers' limiters have no margin for the way to the provider, so their window is longer.
PEER_WINDOW_SECONDS = 1.1
RETRIES, RETRY_SECONDS = 2, 1

# Ids that are this far apart are due in the same minute, on a plan of 15m, 1h or 6h.
_ID_SPACING = 360
# Each thousand accounts have tenants of these sizes, in no order.
_TENANT_SIZES = [*[30] * 2, *[20] * 7, *[5] * 80, *[1] * 400]
_TENANTS = [tenant for tenant, size in enumerate(_TENANT_SIZES) for _ in range(size)]


def account_ids():
    return range(FIRST_ID, FIRST_ID + _ID_SPACING * int(os.environ["BENCH_ACCOUNTS"]), _ID_SPACING)


def position_of(account_id):
    return (account_id - FIRST_ID) // _ID_SPACING


@functools.cache
def _tenants_by_position():
    thousands = range(len(account_ids()) // len(_TENANTS))
    found = [n * len(_TENANT_SIZES) + tenant for n in thousands for tenant in _TENANTS]
    random.Random(1).shuffle(found)
    return found


def tenant_of(account_id):
    return _tenants_by_position()[position_of(account_id)]


@functools.cache
def _session():
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=300)
    return aiohttp.ClientSession(os.environ["BENCH_PROVIDER"], connector=connector)


async def open_connections(count):
    async def ping():
        async with _session().get("/ping") as response:
            await response.read()

    await asyncio.gather(*(ping() for _ in range(count)))


async def fetch_changes(account_id, cursor):
    """Return the next cursor. A process must always call this on the same event loop."""
    path = f"/accounts/{account_id}/changes?after={cursor or ''}"
    async with _session().get(path, raise_for_status=True) as response:
        return (await response.json())["cursor"]
