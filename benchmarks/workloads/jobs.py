"""acctsched on an app with Flower's events on, and with results off as the peers have them."""

import time

from celery import Celery

from acctsched import Scheduler
from benchmarks.workloads.ledger import FIRST_ID, Ledger, note

app = Celery("jobs")
app.conf.update(task_ignore_result=True, worker_send_task_events=True, task_send_sent_event=True)
scheduler = Scheduler(app)
marks = Ledger().marks


def mark(account_id):
    marks[account_id - FIRST_ID] = 1


for name in ["one", *(f"task-{number}" for number in range(50))]:
    app.task(name=name, shared=False)(mark)


@app.task(name="lateness", shared=False)
def lateness(deadline):
    note("lateness", time.time() - deadline)


@scheduler.fleet("beside", every=scheduler.settings.tick)
def beside(account):
    note("beside", time.time())
