"""Other schedulers that publish Celery tasks."""

import threading
import warnings
from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.redis import RedisJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from celery import Celery
from redbeat import RedBeatScheduler, RedBeatSchedulerEntry

HOUR = timedelta(hours=1)
_apps = threading.local()


def peer_app(server):
    app = _apps.current = Celery("peer", broker=server.url, set_as_current=False)
    app.conf.update(task_ignore_result=True, redbeat_redis_url=server.url, redbeat_lock_key=None)
    app.conf.result_expires = None  # or beat adds a cleanup entry of its own
    return app


def register_in_redbeat(app, ids):
    due_now = {"last_run_at": datetime.now(UTC) - HOUR, "app": app}
    warnings.simplefilter("ignore", DeprecationWarning)
    for each in ids:
        RedBeatSchedulerEntry(f"job-{each}", "one", HOUR, args=[each], **due_now).save()


def redbeat_dispatch(server, ids):
    """Returns the action to time."""
    app = peer_app(server)
    register_in_redbeat(app, ids)
    return RedBeatScheduler(app).tick


def publish(account_id):
    _apps.current.send_task("one", [account_id], producer=_apps.producer)


def apscheduler_dispatch(server, ids):
    """Its executor runs in the scheduler's own thread, with one producer: its fastest setup."""
    _apps.producer = peer_app(server).producer_pool.acquire()
    scheduler = BackgroundScheduler(
        jobstores={"default": RedisJobStore(host="127.0.0.1", port=server.port)},
        executors={"default": DebugExecutor()},
        job_defaults={"misfire_grace_time": None},
        timezone=UTC,
    )
    scheduler.start(paused=True)
    scheduler.wakeup = lambda: None
    for each in ids:
        scheduler.add_job(publish, "interval", [each], hours=1, next_run_time=datetime.now(UTC))

    def dispatch():
        scheduler.resume()
        scheduler._process_jobs()
        scheduler.shutdown()

    return dispatch
