"""The task events of a batch's runs, by which Flower shows each under its own name."""

import contextlib
import functools
import os
import time
from collections import deque
from typing import Any

from celery.utils.time import utcoffset

from acctsched.celery_integration import internals
from acctsched.celery_integration.masking import mask_fields
from acctsched.runtime.host import Host


class TaskEvents:
    """Gathers the events that a worker would send for messages, and publishes them in groups."""

    def __init__(self, app: Any, host: Host, hostname: str) -> None:
        self._app, self._host, self._hostname = app, host, hostname
        self._common = {"hostname": hostname, "utcoffset": utcoffset(), "pid": os.getpid()}
        self._with_sent = app.conf.task_send_sent_event
        # The heartbeat takes from this while the task's thread adds to it.
        self._events: deque[dict[str, Any]] = deque()

    def started(self, request: dict[str, Any], queue: str) -> None:
        common = {**self._common, "uuid": request["id"], "timestamp": time.time()}
        about = {
            **common,
            "name": request["shadow"] or request["task"],
            "args": request["argsrepr"],
            "kwargs": request["kwargsrepr"],
            "root_id": request["root_id"],
            "parent_id": request["parent_id"],
            "retries": request["retries"],
        }
        if self._with_sent:
            delivery = request["delivery_info"]
            route = {"exchange": delivery["exchange"], "routing_key": delivery["routing_key"]}
            self._events.append({**about, **route, "queue": queue, "type": "task-sent"})
        about["type"], common["type"] = "task-received", "task-started"
        self._events += about, common

    def ended(self, kind: str, task_id: str, **fields: Any) -> None:
        mask_fields(fields)
        event = {**self._common, **fields, "uuid": task_id, "timestamp": time.time(), "type": kind}
        self._events.append(event)

    def flush(self) -> None:
        events = []
        with contextlib.suppress(IndexError):
            while True:
                events.append(self._events.popleft())
        if events:
            publish = functools.partial(internals.publish_events, self._app, self._hostname, events)
            self._host.send_in_background(publish)
