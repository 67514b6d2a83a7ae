"""Django's connections, in threads and processes that outlive any one request or task."""

import sys
from typing import Any


def tidy_connections(*, after_failure: bool) -> None:
    """Close this thread's connections that are past CONN_MAX_AGE, as Django does around a request.

    After a failure all are closed: the call may have been cut off in mid-query.
    """
    if db := _django_db():
        db.connections.close_all() if after_failure else db.close_old_connections()


async def tidy_async_connections(*, after_failure: bool) -> None:
    """The async ORM works in one thread of asgiref's."""
    if _django_db():
        in_that_thread = sys.modules["asgiref.sync"].sync_to_async(tidy_connections)
        await in_that_thread(after_failure=after_failure)


def _django_db() -> Any:
    db = sys.modules.get("django.db")
    return db if db and sys.modules["django.conf"].settings.configured else None
