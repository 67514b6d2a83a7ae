import time

from acctsched import scheduler
from benchmarks.workloads.ledger import FIRST_ID, Ledger

marks = Ledger().marks


@scheduler.fleet("noop", every="15s", catch_up=15)
def noop(account):
    marks[account.id - FIRST_ID] = 1


@scheduler.fleet("slow", every="1s")
def slow(account):
    time.sleep(0.5)
    marks[account.id - FIRST_ID] = 1
