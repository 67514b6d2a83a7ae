import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.workloads.ledger import FIRST_ID, Ledger

dramatiq.set_broker(RedisBroker(url=os.environ["CELERY_BROKER_URL"]))
marks = Ledger().marks


@dramatiq.actor
def one(account_id):
    marks[account_id - FIRST_ID] = 1
