"""Gives the second environment its own accounts and jobs, under the main one's names."""

import itertools
import time
from datetime import UTC, datetime, timedelta

from acctsched import Scheduler
from chaos import ledger, plan
from chaos.rig.operator import until_done
from chaos.workloads.common import new_app


class Staging:
    """A client of that environment. Its worker must have stored the definitions."""

    def __init__(self):
        self.scheduler = Scheduler(new_app("shop", plan.STAGING))

    def load(self):
        for name, ids in plan.STAGING_ACCOUNTS.items():
            began = time.time()
            self.scheduler.get_fleet(name).add(ids)
            _note("edit", action="add", group=name, ids=ids, began=began)
        for name in plan.RECURRING:
            _note("series", id=name, due=self.scheduler.describe(name).next_due.timestamp())

    def work_until(self, stop):
        for number in itertools.count():
            if stop.wait(3):
                return
            name, at = f"job-{number}", datetime.now(UTC) + timedelta(seconds=1)
            label = f"{plan.STAGING}-{name}"
            until_done(self.scheduler.schedule, name, "once", at=at, args=[label, 0, plan.STAGING])
            _note("planned", id=label, due=at.timestamp())


def _note(event, **facts):
    ledger.note(event, owner=plan.STAGING, **facts)
