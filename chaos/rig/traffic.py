"""Sends the app's own tasks all through the run."""

import contextlib
import itertools

from chaos import ledger, plan


def send_until(stop, app):
    labels = itertools.count()
    for step in itertools.count():
        if stop.wait(1):
            return
        for offset, (kind, each) in enumerate(plan.OWN_TASKS.items()):
            if (step + offset) % each.every == 0:
                for label in itertools.islice(labels, each.burst):
                    _send(app, kind, label)


def _send(app, kind, label):
    # A message whose publish failed is owed nothing.
    with contextlib.suppress(Exception):
        app.send_task(f"own.{kind}", [label], retry=False)
        ledger.note("sent", id=label, kind=kind)
