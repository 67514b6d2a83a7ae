"""Says which Celery app a process belongs to, so that the store can keep apps apart."""

import functools
from collections.abc import Callable
from urllib.parse import parse_qs, urlsplit

from celery import Celery

from acctsched.celery_integration import worker_files
from acctsched.celery_integration.settings import Settings, broker_url, connect_to_broker
from acctsched.storage.ownership import AppIdentity, Locator, Role

_DEFAULT_QUEUE = "celery"
# kombu keeps a key with this in its name for each exchange that has been used.
_BINDING = "_kombu.binding."


def locator_of(app: Celery, settings: Settings, declares_work: Callable[[], bool]) -> Locator:
    """Return the Locator that finds this app's key prefix in a Redis that apps may share."""
    options = app.conf.broker_transport_options or {}
    identity = AppIdentity(
        name="" if app.main in (None, "__main__") else str(app.main),
        virtual_host=_virtual_host(broker_url(app)),
        broker_prefix=options.get("global_keyprefix") or options.get("queue_name_prefix") or "",
        queue=app.conf.task_default_queue,
    )
    is_plain = identity.queue == _DEFAULT_QUEUE and not identity.broker_prefix

    def role() -> Role:
        if worker_files.is_worker():
            return "worker"
        return "client" if is_plain and not declares_work() else "app"

    @functools.cache
    def other_broker_prefixes() -> list[str]:
        if not options.get("global_keyprefix") or not (broker := connect_to_broker(app)):
            return []
        with broker:
            keys = broker.scan_iter(f"*{_BINDING}*", count=5000)
            return sorted({key.partition(_BINDING)[0] for key in keys} - {identity.broker_prefix})

    is_anonymous = identity.name in ("", "acctsched")
    return Locator(identity, role, is_anonymous, settings.owner, other_broker_prefixes)


def _virtual_host(urls: str) -> str:
    """RabbitMQ's virtual host or Redis's database number, or "" for the default one."""
    try:
        url = urlsplit(urls.partition(";")[0])
    except ValueError:
        return ""
    is_socket = url.scheme.endswith("socket")
    name = parse_qs(url.query).get("virtual_host", [""])[0] if is_socket else url.path.strip("/")
    return "" if name in ("0", "%2F", "%2f") else name
