"""The usual fleets with listeners, and a fleet that fails whole beside a small sound one."""

import time

from acctsched import scheduler
from benchmarks.workloads.fleets import marks
from benchmarks.workloads.ledger import FIRST_ID, note


@scheduler.fleet("doomed", every="1s", breaker=False, retries=0)
def doomed(account):
    raise ConnectionError("503 Service Unavailable")


@scheduler.fleet("bystander", every="1s")
def bystander(account):
    note("bystander", time.time())


@scheduler.on("account_failing")
@scheduler.on("account_recovered")
@scheduler.on("account_parked")
@scheduler.on("pass_finished")
def hear(event):
    marks[event.account_id - FIRST_ID] = 1
