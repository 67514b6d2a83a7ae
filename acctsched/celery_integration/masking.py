"""Masks what Celery logs and tells Flower about a job: its arguments, errors and result."""

import functools
import inspect
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from celery import current_task, signals

from acctsched.celery_integration import internals
from acctsched.celery_integration.names import (
    BATCH_TASK,
    REFRESH_TASK,
    REPLACED_TASK,
    RUN_HEADER,
    TICK_TASK,
    UNTRACKED_HEADER,
)
from acctsched.core.secret_names import is_secret_name
from acctsched.core.secret_shapes import MASK
from acctsched.core.secrets import masked_error, safe_text, safe_traceback

# Celery cuts its own descriptions of arguments to this length.
_LONGEST_REPR = 1024
_LONGEST_TRACEBACK = 20_000
# The fields of Celery's log records and task events that quote an error or a result.
_TEXTS = ("exc", "exception", "result", "return_value")


@functools.cache
def mask_celery_output() -> None:
    internals.on_receipt_logged(_mask_receipt)
    internals.task_logger().addFilter(_mask_log_record)
    signals.task_received.connect(_mask_events)


def masked_args(task: Any, args: Sequence[Any]) -> Sequence[Any]:
    """Mask each argument whose parameter has a secret's name, if the task is known here."""
    if args and task and (secret := _secret_positions(task)):
        return [MASK if at in secret else value for at, value in enumerate(args)]
    return args


def argument_reprs(task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, str]:
    """Return the options for `apply_async` that set how Celery describes the arguments."""
    args = masked_args(task, args)
    return {
        "argsrepr": safe_text(repr(args), _LONGEST_REPR) if args else "[]",
        "kwargsrepr": safe_text(repr(kwargs), _LONGEST_REPR) if kwargs else "{}",
    }


def mask_resent_arguments(task: Any) -> None:
    """Mask the arguments of a task's retries too, as Celery describes them afresh for each."""

    def mask(signature: Any, request: Any) -> None:
        if _is_job(request):
            reprs = argument_reprs(task, signature.args, signature.kwargs)
            signature.set(**reprs | signature.options)

    internals.on_resending(task, mask)


@functools.lru_cache(maxsize=1024)
def _secret_positions(task: Any) -> frozenset[int]:
    try:
        names = list(inspect.signature(task.run).parameters)
    except (TypeError, ValueError):
        return frozenset()
    return frozenset(at for at, name in enumerate(names) if is_secret_name(name))


def _is_job(request: Any) -> bool:
    """Whether a task's request, or the headers of a message, have a job's arguments."""
    nested = request.get("headers") or {}
    return any(request.get(name) or name in nested for name in (RUN_HEADER, UNTRACKED_HEADER))


def _is_ours(task_name: str, request: Any) -> bool:
    return task_name in (TICK_TASK, REFRESH_TASK, BATCH_TASK, REPLACED_TASK) or _is_job(request)


def mask_fields(fields: dict[str, Any]) -> None:
    for name in _TEXTS:
        if isinstance(text := fields.get(name), str) and text != "None":
            fields[name] = safe_text(text, _LONGEST_REPR)
    if isinstance(text := fields.get("traceback"), str):
        fields["traceback"] = safe_text(text, _LONGEST_TRACEBACK)


def _mask_arguments(fields: dict[str, Any], request: Any) -> None:
    """Celery 5.3 logs the arguments themselves, rather than their masked descriptions."""
    for name in fields.keys() & {"args", "kwargs"}:
        fields[name] = request.get(f"{name}repr") or MASK


def _mask_log_record(record: logging.LogRecord) -> bool:
    """Mask the record of a task's outcome, which Celery logs while that task is still current."""
    if current_task and _is_ours(current_task.name, current_task.request):
        if isinstance(record.args, dict):
            mask_fields(record.args)
            _mask_arguments(record.args, current_task.request)
        if record.exc_info and (error := record.exc_info[1]):
            masked = masked_error(error)
            record.exc_info = type(masked), masked, record.exc_info[2]
            record.exc_text = safe_traceback(masked)
    return True


def _mask_receipt(fields: dict[str, Any], request: Any) -> None:
    if _is_job(request.request_dict):
        _mask_arguments(fields, request.request_dict)


def _mask_events(request: Any, **_: Any) -> None:
    if _is_ours(request.name, request.request_dict):
        internals.on_task_event(request, mask_fields)
