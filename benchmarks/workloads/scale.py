"""A fleet at the real tick, whose handler notes how often and how late each account is called."""

import time

from acctsched import scheduler
from benchmarks.workloads.ledger import FIRST_ID, Turns

turns = Turns()


@scheduler.fleet("shop", every="15m")
def shop(account):
    at = account.id - FIRST_ID
    turns.calls[at] += 1
    turns.lateness[at] = min(255, int(time.time() - account.id % 15 * 60) % 900)
