"""What a team would write by hand on Celery, with events and results off."""

import asyncio
import os
import time

import redis
from celery import Celery

from benchmarks.workloads.ledger import FIRST_ID, Ledger

app = Celery("plain")
app.conf.update(task_ignore_result=True, task_default_queue="plain", worker_prefetch_multiplier=16)
client = redis.Redis.from_url(os.environ["CELERY_BROKER_URL"])
marks = Ledger().marks


def handle(account_id):
    marks[account_id - FIRST_ID] = 1


@app.task(name="one", shared=False)
def one(account_id):
    handle(account_id)


@app.task(name="bare_loop", shared=False)
def bare_loop(ids):
    for account_id in ids:
        handle(account_id)


@app.task(name="careful_batch", shared=False)
def careful_batch(ids):
    with client.pipeline(transaction=False) as pipeline:
        for account_id in ids:
            pipeline.set(f"lock:{account_id}", 1, nx=True, ex=60)
        locked = [each for each, won in zip(ids, pipeline.execute(), strict=True) if won]
    began = int(time.time())
    for account_id in locked:
        handle(account_id)
    if locked:
        client.hset("last_success", mapping=dict.fromkeys(locked, began))
        client.delete(*(f"lock:{each}" for each in locked))


def send_each(task, arguments):
    with app.producer_or_acquire() as producer, producer.batch():
        for each in arguments:
            task.apply_async((each,), producer=producer)


def send_in_batches(task, ids, size=5000):
    for start in range(0, len(ids), size):
        task.delay(list(ids[start : start + size]))


@app.task(name="one_waiting", shared=False)
def one_waiting(account_id):
    time.sleep(0.05)
    handle(account_id)


@app.task(name="bare_gather", shared=False)
def bare_gather(ids):
    async def refresh(account_id):
        await asyncio.sleep(0.05)
        handle(account_id)

    async def refresh_all():
        await asyncio.gather(*map(refresh, ids))

    asyncio.run(refresh_all())
