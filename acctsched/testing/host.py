"""Stands in for Celery: messages wait in memory until the simulation runs them."""

import heapq
from collections import deque
from collections.abc import Callable
from functools import partial

from acctsched.engine.refresh import run_refresh
from acctsched.engine.runtime import Runtime
from acctsched.store.wakeups import Wakeups


class InlineHost:
    def __init__(self) -> None:
        self.messages: deque[Callable[[Runtime], object]] = deque()
        self.alarms: list[int] = []

    def send_wakeups(self, wakeups: Wakeups) -> None:
        for ticket, slot in enumerate(wakeups.slots, wakeups.first_ticket):
            self.messages.append(partial(run_refresh, name=wakeups.fleet, slot=slot, ticket=ticket))

    def send_alarm(self, at: int, wait: int) -> None:
        heapq.heappush(self.alarms, at)

    def is_stopping(self) -> bool:
        return False

    def is_worker(self) -> bool:
        return True

    def replaces_process(self) -> bool:
        return False
