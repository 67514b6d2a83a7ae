"""Celery settings of the bundled app. celeryconfig.py re-exports them, for a bare `celery beat`."""

import ssl
from typing import Any

from celery import Celery, signals

from acctsched.celery_integration.beat import add_beat_entry, beat_entry
from acctsched.celery_integration.names import TICK_TASK
from acctsched.celery_integration.settings import broker_url as _broker_url_of

LOCAL_BROKER = "redis://localhost:6379/0"

broker_url = LOCAL_BROKER
# Without a timeout, a frozen broker hangs beat for good.
broker_transport_options = {"socket_timeout": 10, "socket_connect_timeout": 10}
broker_connection_retry_on_startup = True
broker_connection_max_retries = None

beat_schedule = {TICK_TASK: beat_entry(None)}
# Redis knows what is due, so beat needs no file of its own.
beat_scheduler = "celery.beat:Scheduler"

worker_prefetch_multiplier = 1
# For Flower.
worker_send_task_events = True
task_send_sent_event = True

__all__ = [
    "beat_schedule",
    "beat_scheduler",
    "broker_connection_max_retries",
    "broker_connection_retry_on_startup",
    "broker_transport_options",
    "broker_url",
    "task_send_sent_event",
    "worker_prefetch_multiplier",
    "worker_send_task_events",
]


_VERIFIED: dict[str, dict[str, Any]] = {
    "rediss": {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True},
    # None stands for the host in the URL.
    "amqps": {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": None},
}


def verify_certificates(sender: Celery, **_: Any) -> None:
    """Left alone, Celery trusts any rediss:// server, and any host name over amqps://."""
    url = _broker_url_of(sender)
    checks = dict(_VERIFIED.get(url.partition("://")[0], {}))
    # With several hosts, Celery would check every certificate against the first host's name.
    if ";" in url:
        checks.pop("server_hostname", None)
    # Not a plain default, as the setting would also turn TLS on for redis:// and amqp://.
    if checks and sender.conf.broker_use_ssl in (None, False, True, {}):
        sender.conf.broker_use_ssl = checks


@signals.import_modules.connect
def _follow_celeryconfig(sender: Celery, **_: Any) -> None:
    # A bare `celery beat` runs Celery's own "default" app. By now it has read all of
    # celeryconfig.py, which may have set another tick or replaced the schedule.
    if sender.main == "default":
        add_beat_entry(sender)
        verify_certificates(sender)
