"""Finds Celery settings that are unsafe, or under which acctsched cannot work."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from celery import Celery

from acctsched.celery_integration.settings import broker_url


class SettingFault(NamedTuple):
    """A Celery setting that is unsafe or cannot work. The message gives the fix."""

    level: Literal["warning", "problem"]
    message: str


def find_setting_faults(app: Celery, queues: Iterable[str]) -> Iterator[SettingFault]:
    """`queues` are those that ticks, refreshes and declared jobs go to."""
    conf: Any = app.conf
    url = broker_url(app)
    if url.startswith("rediss://") and not (conf.broker_use_ssl or re.search("[?&]ssl_", url)):
        yield SettingFault(
            "problem",
            "Celery accepts any certificate from the rediss:// broker, so its traffic and password"
            " can be intercepted. Add ?ssl_cert_reqs=required to the broker's URL.",
        )
    if not conf.task_create_missing_queues:
        for queue in sorted({*queues} - {*app.amqp.queues}):
            yield SettingFault(
                "problem",
                f"Nothing can be sent to queue {queue}, as task_create_missing_queues is off."
                " Add it to task_queues.",
            )
    if conf.task_always_eager:
        yield SettingFault(
            "warning",
            "task_always_eager makes each job run in the process that starts it, whatever its"
            " queue, and ticks wait for it. Turn it off outside tests.",
        )
