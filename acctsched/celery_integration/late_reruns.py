"""After an outage, the ticks that have piled up rerun the calls that it cut short.

Those ticks have waited their turn in the queue, and have little else to do. A new wake-up would
wait behind all that the app has sent meanwhile, and the account could lose its turn.
"""

import contextlib
import time
from typing import Any

from acctsched.celery_integration.internals import has_fixed_routes, routed_options
from acctsched.celery_integration.names import REFRESH_TASK
from acctsched.celery_integration.sending import refresh_time_limit
from acctsched.celery_integration.settings import Settings
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.fleets.refresh.task import run_refresh
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.runtime.host import Runtime


def rerun_in_tick(runtime: Runtime, task: Any, fleets: list[Wakeups]) -> RefreshSummary | None:
    """Make the reruns of the first of these fleets that still has some. `task` is the tick's."""
    ends = time.monotonic() + max(1, runtime.time_slice)
    for wakeups in fleets:
        # A tick's time limit must leave as much again for its own work.
        fits = refresh_time_limit(wakeups, runtime.store.lease) <= task.soft_time_limit / 2
        if fits and time.monotonic() < ends and _shares_queue(task, wakeups):
            summary = run_refresh(runtime, wakeups.fleet, None, 0, only_reruns=True)
            if summary and summary.has_claimed:
                return summary
    return None


def _shares_queue(task: Any, wakeups: Wakeups) -> bool:
    """Whether the fleet's wake-ups surely go where this tick went, and so could come here."""
    named, came_by = wakeups.queue or Settings.of(task.app).queue, task.request.delivery_info or {}
    if named or has_fixed_routes(task.app):
        with contextlib.suppress(Exception):  # Sending a wake-up reports a queue that is refused.
            route = routed_options(task.app, REFRESH_TASK, {"queue": named} if named else {})
            queue = route["queue"]
            # Celery skips a direct exchange, and then has the queue's name as the routing key.
            ways = (
                ("", queue.name),
                (queue.exchange.name, route.get("routing_key", queue.routing_key)),
            )
            return (came_by.get("exchange") or "", came_by.get("routing_key")) in ways
    return False
