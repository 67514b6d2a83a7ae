"""Keep customer accounts fresh on Celery and Redis.

Names load on first use, so that the slot functions and `--help` import neither Celery nor Redis.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acctsched.api.scheduler import Scheduler as Scheduler
    from acctsched.bundled import app as app
    from acctsched.bundled import scheduler as scheduler
    from acctsched.errors import AcctschedError as AcctschedError
    from acctsched.events.event import Event as Event
    from acctsched.fleets.account import Account as Account
    from acctsched.fleets.account import Park as Park
    from acctsched.fleets.fleet import Fleet as Fleet
    from acctsched.fleets.schedules import Cron as Cron
    from acctsched.fleets.slots import get_account_ids_to_run as get_account_ids_to_run
    from acctsched.fleets.slots import slot_of as slot_of
    from acctsched.jobs.run import current_run as current_run
    from acctsched.limits.quota import Quota as Quota
    from acctsched.limits.retry_after import RetryAfter as RetryAfter

_MODULES = {
    "Account": "fleets.account",
    "AcctschedError": "errors",
    "Cron": "fleets.schedules",
    "Event": "events.event",
    "Fleet": "fleets.fleet",
    "Park": "fleets.account",
    "Quota": "limits.quota",
    "RetryAfter": "limits.retry_after",
    "Scheduler": "api.scheduler",
    "app": "bundled",
    "current_run": "jobs.run",
    "get_account_ids_to_run": "fleets.slots",
    "scheduler": "bundled",
    "slot_of": "fleets.slots",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'acctsched' has no attribute {name!r}")
    return getattr(importlib.import_module(f"acctsched.{_MODULES[name]}"), name)
