"""What every contender shares: Celery's settings, and the handler that is compared."""

import os
import time

from celery import Celery

from chaos import ledger, plan, sabotage


def new_app(name, environment=plan.MAIN):
    """The user's own app, on which nothing has been tuned."""
    app = Celery(name)
    app.conf.broker_transport_options = {"master_name": plan.MASTER_NAME}
    if environment == plan.STAGING and not sabotage.merges_environments():
        app.conf.broker_transport_options["global_keyprefix"] = plan.STAGING_KEY_PREFIX
    return app


def release():
    return int(os.environ.get("CHAOS_RELEASE", 0))


def refresh_plain(account_id, **facts):
    with ledger.call("plain", account_id, **facts):
        time.sleep(0.015)


def new_alternative(name):
    """With Celery's early acknowledgement, or with its settings against losing a task."""
    app = Celery(name)
    app.conf.update(
        broker_transport_options={
            "master_name": plan.MASTER_NAME,
            "socket_timeout": 10,
            "socket_connect_timeout": 10,
        },
        broker_connection_max_retries=None,
        beat_scheduler="celery.beat:Scheduler",
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
    )
    if os.environ["CHAOS_CONTENDER"].endswith("-late"):
        app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True)
        app.conf.broker_transport_options["visibility_timeout"] = plan.PERIOD
    return app


def refresh_slot(slot):
    for account_id in plan.FLEETS["plain"].steady:
        if account_id % plan.PERIOD == slot:
            refresh_plain(account_id)
