"""The heading and HTTP status of each kind of error."""

from __future__ import annotations

from dataclasses import dataclass

from werkzeug import exceptions

from acctsched import errors
from acctsched.core.secrets import mask_secrets

_KINDS: dict[type[Exception], tuple[str, int]] = {
    errors.StoreUnavailable: ("Redis cannot be read", 503),
    errors.IncompatibleStore: ("The stored data does not match this code or its settings", 503),
    errors.ScriptFailed: ("The stored data cannot be used", 503),
    errors.NotFound: ("Not found", 404),
    exceptions.NotFound: ("Not found", 404),
    exceptions.Forbidden: ("Not allowed", 403),
    Exception: ("That cannot be done", 400),
}


@dataclass(frozen=True)
class Refusal:
    heading: str
    status: int
    reason: str

    @classmethod
    def of(cls, error: Exception) -> Refusal:
        heading, status = next(kind for each, kind in _KINDS.items() if isinstance(error, each))
        reason = error.description if isinstance(error, exceptions.HTTPException) else error
        return cls(heading, status, mask_secrets(str(reason)))
