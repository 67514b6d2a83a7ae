"""Keep customer accounts fresh on Celery and Redis.

Names load on first use, so that the slot functions and `--help` import neither Celery nor Redis.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acctsched.api.fleet import Fleet as Fleet
    from acctsched.api.scheduler import Scheduler as Scheduler
    from acctsched.bundled import app as app
    from acctsched.bundled import scheduler as scheduler
    from acctsched.engine.account import Account as Account
    from acctsched.engine.account import Park as Park
    from acctsched.engine.account import RetryAfter as RetryAfter
    from acctsched.errors import AcctschedError as AcctschedError
    from acctsched.rules.quota import Quota as Quota
    from acctsched.rules.slots import get_account_ids_to_run as get_account_ids_to_run
    from acctsched.rules.slots import slot_of as slot_of

_MODULES = {
    "Account": "engine.account",
    "AcctschedError": "errors",
    "Fleet": "api.fleet",
    "Park": "engine.account",
    "Quota": "rules.quota",
    "RetryAfter": "engine.account",
    "Scheduler": "api.scheduler",
    "app": "bundled",
    "get_account_ids_to_run": "rules.slots",
    "scheduler": "bundled",
    "slot_of": "rules.slots",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'acctsched' has no attribute {name!r}")
    return getattr(importlib.import_module(f"acctsched.{_MODULES[name]}"), name)
