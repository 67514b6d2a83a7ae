"""Keeps a worker alive when it loses its Redis broker while it holds a message."""

import contextlib
from typing import Any

from celery import bootsteps


class SurviveBrokerLoss(bootsteps.StartStopStep):
    requires = ("celery.worker.consumer.connection:Connection",)

    def start(self, parent: Any) -> None:
        forgive_second_close(parent.connection)


def forgive_second_close(connection: Any) -> None:
    """Celery 5.7 collects a lost connection, then closes it. If a read was pending, that tries to
    hand messages back through what was collected, and an AttributeError ends the worker.
    """
    close = connection.close

    def close_what_is_left() -> None:
        with contextlib.suppress(AttributeError):
            close()

    connection.close = close_what_is_left
