"""RedBeat, which also stores schedules for Celery tasks in Redis."""

import warnings
from datetime import UTC, datetime, timedelta

from celery import Celery
from redbeat import RedBeatSchedulerEntry

HOUR = timedelta(hours=1)


def peer_app(server):
    app = Celery("peer", broker=server.url, set_as_current=False)
    app.conf.update(task_ignore_result=True, redbeat_redis_url=server.url, redbeat_lock_key=None)
    return app


def register_in_redbeat(app, ids):
    due_now = {"last_run_at": datetime.now(UTC) - HOUR, "app": app}
    warnings.simplefilter("ignore", DeprecationWarning)
    for each in ids:
        RedBeatSchedulerEntry(f"job-{each}", "one", HOUR, args=[each], **due_now).save()
