"""acctsched on a user's own app, with every kind of handler and job."""

import asyncio
import contextlib
import os
import random
import signal
import time

from acctsched import Quota, Scheduler
from chaos import ledger, plan, sabotage
from chaos.workloads.common import new_app, refresh_plain, release

sabotage.apply(os.environ.get("CHAOS_BREAK"))

app = new_app("shop")
scheduler = Scheduler(app)


def fleet(name, **options):
    period = plan.FLEETS[name].period or plan.CHANGING_PERIODS[release() % 2]
    return scheduler.fleet(name, every=f"{period}s", catch_up=plan.CATCH_UP, **options)


def since(account):
    return account.last_success and account.last_success.timestamp()


def call(name, account):
    return ledger.call(name, account.id, since=since(account))


def fail_now_and_then():
    if random.random() < 0.03:
        raise ConnectionError("503 Service Unavailable")


@fleet("plain")
def plain(account):
    refresh_plain(account.id, since=since(account))


@fleet("threads", ids=str, concurrency=4)
def threads(account):
    with call("threads", account):
        account.checkpoint(time.time())
        time.sleep(0.05)
        fail_now_and_then()


@fleet("async", quota=Quota("provider", rate="2000/s", in_flight=200))
async def on_the_loop(account):
    with call("async", account):
        # Some outlast their batch, and some the lease.
        await asyncio.sleep({7: 2, 8: 4}.get(account.id % 100, 0.05))
        fail_now_and_then()


@fleet("bulk", bulk=10)
def bulk(accounts):
    with contextlib.ExitStack() as calls:
        for account in accounts:
            calls.enter_context(call("bulk", account))
        time.sleep(0.05)
        fail_now_and_then()


@fleet("quick")
def quick(account):
    with call("quick", account):
        time.sleep(0.01)


@fleet("changing")
def changing(account):
    with call("changing", account):
        time.sleep(0.01)


@fleet("broken", timeout="1s", retries=0)
def broken(account):
    with call("broken", account):
        if account.id == plan.RAISES:
            raise ValueError("no such shop")
        if account.id == plan.HANGS:
            time.sleep(600)
        if account.id == plan.DIES:
            ledger.note("fault", kind="own death", began=time.time(), pids=[os.getpid()])
            os.kill(os.getpid(), signal.SIGKILL)


@app.task(name="recurring")
def recurring(name):
    with ledger.call("recurring", name):
        time.sleep(plan.RECURRING[name][1])
        if name == "failing":
            raise ValueError("no disk")


@app.task(name="once")
def once(label, seconds):
    with ledger.call("once", label):
        time.sleep(seconds)


@app.task(name="guest")
def guest(label):
    """Sent without acctsched."""
    with ledger.call("guest", label):
        pass


for name, (interval, _) in plan.RECURRING.items():
    when = {"cron": "* * * * *"} if name == "cron" else {"every": f"{interval}s"}
    scheduler.job(name, args=[name], **when)(recurring)
