"""Tells the log and Sentry of a failure in the app's code, once each."""

import contextvars
import functools
import logging
from collections.abc import Hashable, Mapping

from acctsched.core.secrets import describe_error, masked_error, own_frames
from acctsched.runtime.log import Rate, Throttle, log_now
from acctsched.runtime.outbox import log_outbox
from acctsched.runtime.tracing import sentry
from acctsched.runtime.tracing.spans import contained

_FOR_EACH_CAUSE = Rate(10, 600)
_FOR_EACH_SOURCE = Rate(50, 60)


def report_failure(throttle: Throttle, subject: str, error: BaseException, **tags: object) -> None:
    """Log "`subject` failed" and send it to Sentry, each with `tags`. It never blocks or raises.

    Both are throttled by `subject`, so that must not name an account or an event.
    """
    reason = describe_error(error)
    if (left_out := throttle.admit(("failure", subject))) is not None:
        text = reason + throttle.note_on(left_out)
        log_outbox.put(functools.partial(log_failure, subject, text, masked_error(error), **tags))
    send_failure(throttle, error, source=subject, cause=type(error).__name__, tags=tags)


def log_failure(subject: str, reason: str, error: BaseException | None, **fields: object) -> None:
    """Log a failure that also goes to `send_failure`, with no second event in Sentry."""
    with sentry.ignoring_logs():
        log_now(logging.ERROR, "%s failed: %s", subject, reason, error=error, **fields)


def send_failure(
    throttle: Throttle,
    failure: BaseException | str,
    *,
    source: str,
    cause: Hashable,
    tags: Mapping[str, object],
    details: Mapping[str, object] | None = None,
    scopes: sentry.Scopes | None = None,
) -> None:
    """Send an exception or a masked message to Sentry, unless its cause or source has had its fill.

    It has the tags and breadcrumbs of `scopes`, or else those that are in use now.
    """
    with contained(throttle):
        if not (sdk := sentry.find_sdk()):
            return
        left_out = throttle.admit(("sentry", source, cause), _FOR_EACH_CAUSE)
        if left_out is None or throttle.admit(("sentry", source), _FOR_EACH_SOURCE) is None:
            return
        if not isinstance(failure, str):
            failure = masked_error(failure).with_traceback(own_frames(failure))
        capture = functools.partial(
            sentry.capture,
            sdk,
            scopes or sentry.Scopes.in_use(sdk).fork(),
            failure,
            tags=tags,
            details={"left_out": left_out, **(details or {})},
            fingerprint=["acctsched", source, str(cause)],
        )
        # Making an event reads source files and runs the app's `before_send`.
        log_outbox.put(functools.partial(contextvars.Context().run, capture))
