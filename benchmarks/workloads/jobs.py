"""acctsched on an app with events and results off, as the peers have it."""

import time

from celery import Celery

from acctsched import Scheduler
from benchmarks.workloads.ledger import FIRST_ID, Ledger, note

app = Celery("jobs")
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=16)
scheduler = Scheduler(app)
marks = Ledger().marks


@app.task(name="one", shared=False)
def one(account_id):
    marks[account_id - FIRST_ID] = 1


@app.task(name="lateness", shared=False)
def lateness(deadline):
    note("lateness", time.time() - deadline)


@scheduler.fleet("beside", every=scheduler.settings.tick)
def beside(account):
    note("beside", time.time())
