"""The app's own tasks, which are sent without acctsched and share its workers."""

import time

from chaos import ledger, plan
from chaos.workloads import tenants


def add_to(app, scheduler):
    for kind, each in plan.OWN_TASKS.items():
        body = _body(scheduler, kind, each.seconds)
        app.task(name=f"own.{kind}", shared=False, **each.options)(body)


def _body(scheduler, kind, seconds):
    def own_task(label):
        with ledger.call("guest", label, kind=kind):
            if kind == "lock":
                tenants.hold_lock(scheduler)
            time.sleep(seconds)

    return own_task
