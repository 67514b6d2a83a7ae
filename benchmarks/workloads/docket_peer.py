"""pydocket. Run as a module, it is one worker process; its argument is the concurrency."""

import asyncio
import os
import sys
from datetime import timedelta

from docket import Docket, Perpetual, Worker

from benchmarks.workloads.ledger import FIRST_ID, Ledger

marks = Ledger().marks


async def one(account_id, wait=0):
    if wait:
        await asyncio.sleep(wait)
    marks[account_id - FIRST_ID] = 1


async def perpetual(account_id, wait=0, again=Perpetual(every=timedelta(hours=1))):  # noqa: B008
    marks[account_id - FIRST_ID] = 1


def new_docket():
    url = os.environ["CELERY_BROKER_URL"]
    return Docket(name="bench", url=f"{url}?max_connections=2000", execution_ttl=timedelta(0))


async def add_each(ids, wait=0, when=None, task=one):
    async with new_docket() as docket:
        for start in range(0, len(ids), 1000):
            some = ids[start : start + 1000]
            await docket.add_many([docket.call(task, when=when)(each, wait) for each in some])


async def _work(concurrency):
    async with new_docket() as docket:
        docket.register(one)
        docket.register(perpetual)
        async with Worker(docket, concurrency=concurrency) as worker:
            print("worker ready.", flush=True)
            await worker.run_forever()


def start_workers(deployment, concurrency):
    workers = [deployment.start(__name__, str(concurrency)) for _ in range(2)]
    for worker in workers:
        deployment.wait_for_output(worker, "ready.")
    return workers


if __name__ == "__main__":
    asyncio.run(_work(int(sys.argv[1])))
