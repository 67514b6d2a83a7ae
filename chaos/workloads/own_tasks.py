"""The app's own tasks, which are sent without acctsched and share its workers."""

import time

from chaos import ledger, plan


def add_to(app):
    for kind, each in plan.OWN_TASKS.items():
        app.task(name=f"own.{kind}", shared=False, **each.options)(_body(kind, each.seconds))


def _body(kind, seconds):
    def own_task(label):
        with ledger.call("guest", label, kind=kind):
            time.sleep(seconds)

    return own_task
