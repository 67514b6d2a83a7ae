"""The usual hand-written way: one beat entry, whose task refreshes the slot that is due."""

import time

from celery.schedules import schedule

from chaos.plan import PERIOD
from chaos.workloads.common import new_alternative, refresh_slot

app = new_alternative("plain_beat")
app.conf.beat_schedule = {"tick": {"task": "tick", "schedule": schedule(1, relative=True)}}


@app.task(name="tick")
def tick():
    refresh.delay(int(time.time()) % PERIOD)


@app.task(name="refresh")
def refresh(slot):
    refresh_slot(slot)
