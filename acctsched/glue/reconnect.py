"""Keeps a worker going when its Redis broker drops out or fills up: Celery 5.7 exits or stalls."""

import contextlib
from collections.abc import Callable
from typing import Any

from celery import bootsteps
from kombu.transport.virtual import QoS
from redis.exceptions import OutOfMemoryError


class SurviveBrokerLoss(bootsteps.StartStopStep):
    requires = ("celery.worker.consumer.connection:Connection",)

    def __init__(self, parent: Any, **options: Any) -> None:
        super().__init__(parent, **options)
        # The worker then connects again until there is room, as after any other outage.
        parent.connection_errors += (OutOfMemoryError,)
        call_soon = parent.call_soon_ack
        parent.call_soon_ack = lambda answer, *args, **named: call_soon(
            even_if_collected(_freeing_its_place(answer)), *args, **named
        )

    def start(self, parent: Any) -> None:
        parent.connection.close = even_if_collected(parent.connection.close)


def even_if_collected(action: Callable[..., object]) -> Callable[..., None]:
    """Celery collects a lost connection, and then still closes it and acknowledges on it.

    Either reaches for what was collected, and the AttributeError would end the worker.
    """

    def forgiving(*args: Any, **named: Any) -> None:
        with contextlib.suppress(AttributeError):
            action(*args, **named)

    return forgiving


def _freeing_its_place(answer: Any) -> Callable[..., None]:
    """A message whose acknowledgement fails would count against the prefetch limit for good."""
    message = answer.__self__

    def answer_and_free(*args: Any, **named: Any) -> None:
        answer(*args, **named)
        if not message.acknowledged and isinstance(message.channel.qos, QoS):
            QoS.ack(message.channel.qos, message.delivery_tag)

    return answer_and_free
