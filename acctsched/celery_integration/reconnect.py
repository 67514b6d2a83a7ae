"""Keeps a worker going when its Redis broker drops out, fills up or turns into a replica."""

import contextlib
from collections.abc import Callable
from typing import Any

from celery import bootsteps
from redis.exceptions import ResponseError

from acctsched.celery_integration.internals import (
    LONGEST_RECONNECTION_WAIT,
    PreforkPool,
    free_prefetch_place,
    shorten_reconnection_waits,
    wrap_acknowledgements,
)
from acctsched.celery_integration.settings import read_tick
from acctsched.errors import InvalidInput

# Several tries let work resume within the step in which the broker has come back.
_TRIES_IN_A_STEP = 4


class SurviveBrokerLoss(bootsteps.StartStopStep):
    requires = ("celery.worker.consumer.connection:Connection",)

    def __init__(self, parent: Any, **options: Any) -> None:
        super().__init__(parent, **options)
        self._has_started = False
        # With a short tick, Celery's waits would keep a worker away for many steps after an outage.
        with contextlib.suppress(InvalidInput):  # The worker reports a bad tick elsewhere.
            if (step := read_tick(parent.app) / 1000) < LONGEST_RECONNECTION_WAIT:
                shorten_reconnection_waits(parent, step / _TRIES_IN_A_STEP)
        # Celery exits when Redis refuses a command. Now it connects again, as after any outage.
        parent.connection_errors += (ResponseError,)
        wrap_acknowledgements(parent, lambda answer: even_if_collected(_freeing_its_place(answer)))

    def start(self, parent: Any) -> None:
        if not self._has_started and (pool := PreforkPool.of(parent)):
            pool.resume_half_read_results()
            pool.watch_exiting_processes_again()
        self._has_started = True
        parent.connection.close = even_if_collected(parent.connection.close)


def even_if_collected(action: Callable[..., object]) -> Callable[..., None]:
    """Ignore the AttributeError from using a lost connection, which would end the worker.

    Celery frees such a connection, and then still closes it and acknowledges messages on it.
    """

    def forgiving(*args: Any, **named: Any) -> None:
        with contextlib.suppress(AttributeError):
            action(*args, **named)

    return forgiving


def _freeing_its_place(answer: Any) -> Callable[..., None]:
    """Wrap an acknowledgement, since one that fails would use up prefetch for good."""
    message = answer.__self__

    def answer_and_free(*args: Any, **named: Any) -> None:
        answer(*args, **named)
        if not message.acknowledged:
            free_prefetch_place(message)

    return answer_and_free
