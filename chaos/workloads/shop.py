"""acctsched on a user's own app, with every kind of handler and job."""

import asyncio
import contextlib
import logging
import os
import random
import signal
import threading
import time
import traceback
import typing

from acctsched import AcctschedError, Quota, Scheduler
from acctsched.events.event import EventKind
from chaos import ledger, plan, sabotage
from chaos.workloads import own_tasks, tenants
from chaos.workloads.common import new_app, refresh_plain, release

sabotage.apply(os.environ.get("CHAOS_BREAK"))

# Only workers and beats are given the address. The rig and the command line start faster without.
if "CHAOS_SENTRY_DSN" in os.environ:
    from chaos.workloads import telemetry

    telemetry.instrument()

app = new_app("shop", ledger.environment())
scheduler = Scheduler(app)
own_tasks.add_to(app, scheduler)

logger = logging.getLogger(__name__)
# If an interrupted call left this held, or logging's lock, the process's other calls would hang.
database = threading.Lock()


def fleet(name, **options):
    period = plan.FLEETS[name].period or plan.CHANGING_PERIODS[release() % 2]
    return scheduler.fleet(name, every=f"{period}s", catch_up=plan.CATCH_UP, **options)


def since(account):
    return account.last_success and account.last_success.timestamp()


def call(name, account, **facts):
    return ledger.call(name, account.id, since=since(account), failures=account.failures, **facts)


def save_rows(account, count=1):
    with database:
        for row in range(count):
            logger.info("Saved row %d of account %s.", row, account.id)


def fail_now_and_then():
    if random.random() < 0.03:
        raise ConnectionError("503 Service Unavailable")


@fleet("plain")
def plain(account):
    refresh_plain(account.id, since=since(account), failures=account.failures)
    save_rows(account)


@fleet("threads", ids=str, concurrency=4)
def threads(account):
    with call("threads", account) as token:
        ledger.note("checkpointing", token=token)
        account.checkpoint(time.time())
        ledger.note("checkpoint", token=token)
        save_rows(account)
        time.sleep(0.05)
        fail_now_and_then()


@fleet("async", quota=Quota("provider", rate="2000/s", in_flight=200))
async def on_the_loop(account):
    with call("async", account):
        # Some outlast their batch, and some the lease.
        await asyncio.sleep({7: 2, 8: 4}.get(account.id % 100, 0.05))
        logger.info("Fetched account %s.", account.id)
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


@fleet("plans")
async def plans(account):
    next_in = random.choice(plan.NEXT_INS) if account.id % 3 == 0 else None
    with call("plans", account, next_in=next_in):
        await asyncio.sleep(2 if account.id in plan.SLOW_ON_PLANS else 0.05)
        if next_in:
            account.next_in(f"{next_in}s")
        fail_now_and_then()


@fleet("tenants")
async def limited(account):
    with call("tenants", account):
        await tenants.call_provider(scheduler, account.id)


@fleet("broken", timeout="1s", retries=0)
def broken(account):
    with call("broken", account):
        save_rows(account)
        if account.id == plan.RAISES:
            raise ValueError("no such shop")
        if account.id == plan.HANGS:
            time.sleep(600)
        if account.id == plan.DIES:
            ledger.note("fault", kind="own death", began=time.time(), pids=[os.getpid()])
            os.kill(os.getpid(), signal.SIGKILL)


@fleet("stuck", concurrency=4, timeout=f"{plan.STUCK_TIMEOUT}s", retries=0)
def stuck(account):
    with call("stuck", account):
        save_rows(account)
        ends = time.monotonic() + 2
        while account.id == plan.OVERRUNS and time.monotonic() < ends:
            save_rows(account, 10)
            time.sleep(0.01)
        if account.id == plan.OVERRUNS:
            account.checkpoint("late")  # The refusal tells the call that it has timed out.
        if account.id == plan.NEVER_RETURNS:
            threading.Event().wait()


def note_claim(group, label, owner):
    """Asks the store whether it knows that this job is running."""
    with contextlib.suppress(AcctschedError):
        claimed = any(job.args[:1] == [label] for job in scheduler.running_jobs())
        ledger.note("claim", group=group, id=label, owner=owner, claimed=claimed)


@app.task(name="recurring")
def recurring(name, owner):
    with ledger.call("recurring", name, owner):
        note_claim("recurring", name, owner)
        time.sleep(plan.RECURRING[name][1])
        if name == "failing":
            raise ValueError("no disk")


@app.task(name="once")
def once(label, seconds, owner=plan.MAIN):
    with ledger.call("once", label, owner):
        note_claim("once", label, owner)
        time.sleep(seconds)


@app.task(name="burst")
def burst(label, seconds):
    frames = traceback.walk_stack(None)
    in_batch = any(frame.f_code.co_name == "run_batch" for frame, _ in frames)
    with ledger.call("once", label, plan.MAIN, in_batch=in_batch):
        note_claim("once", label, plan.MAIN)
        time.sleep(seconds)


for name, (interval, _) in plan.RECURRING.items():
    when = {"cron": "* * * * *"} if name == "cron" else {"every": f"{interval}s"}
    scheduler.job(name, args=[name, ledger.environment()], **when)(recurring)


def note_event(event):
    fail_now_and_then()
    group, member = ("job", event.job) if event.job else (event.fleet, event.account_id)
    facts = {"event_id": event.id, "kind": event.kind, "happened": event.at.timestamp()}
    ledger.note("heard", group=group, id=member, **facts)


def hear(event):
    time.sleep(0.02)
    note_event(event)


async def hear_on_the_loop(event):
    await asyncio.sleep(0.02)
    note_event(event)


for kind in typing.get_args(EventKind) if ledger.environment() == plan.MAIN else ():
    scheduler.on(kind)(hear_on_the_loop if kind == "account_recovered" else hear)
