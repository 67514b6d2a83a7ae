"""Django's connections, in threads and processes that outlive any one request or task."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any


def is_in_use() -> bool:
    return _django_db() is not None


def tidy_connections(*, after_failure: bool) -> None:
    """Close this thread's connections that are past CONN_MAX_AGE, as Django does around a request.

    After a failure all are closed: the call may have been cut off in mid-query.
    """
    if db := _django_db():
        db.connections.close_all() if after_failure else db.close_old_connections()


async def tidy_async_connections(*, after_failure: bool) -> None:
    """Tidy the connections of the one asgiref thread that serves all async ORM calls."""
    if db := _django_db():
        await sys.modules["asgiref.sync"].sync_to_async(_tidy_shared)(db, after_failure)


def share_connections() -> None:
    """Make Django's cache and database objects now, for all calls to share. This connects nothing.

    Django keeps them in context variables, so each call would otherwise make and connect its own.
    """
    if db := _django_db():
        for handler in (importlib.import_module("django.core.cache").caches, db.connections):
            for alias in handler:
                # A call that uses a faulty alias will report it.
                with contextlib.suppress(Exception):
                    handler[alias]


def keep_pools_open(any_in_flight: Callable[[], bool]) -> None:
    """Keep Celery from closing a connection pool after a task, while calls are using the pool."""
    db = _django_db()
    for connection in db.connections.all() if db else ():
        backend = type(connection)
        has_pool = connection.settings_dict.get("OPTIONS", {}).get("pool")
        if has_pool and hasattr(backend, "close_pool"):
            close = getattr(backend.close_pool, "__wrapped__", backend.close_pool)
            backend.close_pool = _unless(any_in_flight, close)


def _unless(is_in_use: Callable[[], bool], close: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(close)
    def close_if_unused(connection: Any) -> None:
        if not is_in_use():
            close(connection)

    return close_if_unused


def _tidy_shared(db: Any, after_failure: bool) -> None:
    for connection in db.connections.all(initialized_only=True):
        if not _has_open_cursor(db, connection):
            connection.close() if after_failure else connection.close_if_unusable_or_obsolete()


def _has_open_cursor(db: Any, connection: Any) -> bool:
    """Whether another call is part way through an `aiterator()`, which closing would break."""
    if connection.vendor != "postgresql" or connection.connection is None:
        return False
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_cursors WHERE is_holdable")
            return cursor.fetchone() is not None
    except db.Error:
        return False


def _django_db() -> Any:
    db = sys.modules.get("django.db")
    return db if db and sys.modules["django.conf"].settings.configured else None
