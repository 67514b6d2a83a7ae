import asyncio
import time

from acctsched import Quota, scheduler
from benchmarks.workloads.ledger import FIRST_ID, Ledger, note

marks = Ledger().marks


@scheduler.fleet("noop", every="15s", catch_up=15)
def noop(account):
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("noop_async", every="15s", catch_up=15, concurrency=100)
async def noop_async(account):
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("noop_threads", every="15s", catch_up=15, concurrency=8)
def noop_threads(account):
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("slow", every="1s")
def slow(account):
    time.sleep(0.5)
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("waiting", every="1s")
def waiting(account):
    time.sleep(0.05)


@scheduler.fleet("async", every="1s", concurrency=1000)
async def on_the_loop(account):
    await asyncio.sleep(0.05)
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("threads", every="1s", concurrency=200)
def on_threads(account):
    time.sleep(0.05)
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("limited", every="1s", concurrency=200, quota=Quota("api", rate="1000/s"))
async def limited(account):
    note("limited", time.time())
    await asyncio.sleep(0.05)


@scheduler.fleet("asked", every="30d")
def asked(account):
    note("asked", time.time())


@scheduler.fleet("cursors", every="3s", catch_up=3)
def cursors(account):
    account.cursor = {"page": account.cursor["page"] + 1 if account.cursor else 1}
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("failing", every="3s", catch_up=3)
def failing(account):
    marks[account.id - FIRST_ID] = 1
    if account.id % 10 == 0:
        raise ConnectionError("503 Service Unavailable")


@scheduler.fleet("scheduled", every="15s", catch_up=2000)
def scheduled(account):
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("adaptive", every="15s", catch_up=15)
def adaptive(account):
    marks[account.id - FIRST_ID] = 1
    account.next_in(account.interval)
