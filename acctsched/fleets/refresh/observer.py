"""Tells the log, Sentry and OpenTelemetry what becomes of a batch's calls."""

import functools
import logging
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

from acctsched.core.durations import format_ms
from acctsched.core.secrets import describe_error
from acctsched.fleets.account import Park
from acctsched.fleets.ids import AccountId
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.limits.quota import name_and_key
from acctsched.limits.retry_after import RetryAfter, ungrouped
from acctsched.runtime.failures import log_failure, send_failure
from acctsched.runtime.log import Throttle
from acctsched.runtime.outbox import log_outbox
from acctsched.runtime.tracing.spans import Span, Tracer, contained

_MOST_LISTED_IDS = 100


@dataclass(slots=True)
class _TracedCall:
    span: Span
    ids: list[AccountId]
    #: The reason and exception of its first failure, which is the one that its span shows.
    failure: tuple[str, BaseException | None] | None = None
    #: The exceptions, and the reasons for a whole list, that have gone to Sentry.
    sent: list[object] = field(default_factory=list)


class Observer:
    """Opens a span for each call of one batch, and logs its failures, parks and holds."""

    def __init__(self, throttle: Throttle, summary: RefreshSummary, tracer: Tracer | None) -> None:
        self._throttle, self._summary, self._fleet = throttle, summary, summary.fleet
        self.tracer = tracer if tracer and tracer.is_on else None
        # A call that has raised stays here, as the batch notes its failure after its span's end.
        self._calls: dict[AccountId, _TracedCall] = {}

    def begin_call(self, context: Context, payload: Any) -> _TracedCall:
        """Give a call's context its span."""
        assert self.tracer
        is_list = isinstance(payload, list)
        ids = [account.id for account in payload] if is_list else [payload.id]
        attributes = {"fleet": self._fleet, "account_id": str(ids[0])}
        attributes |= {"accounts": str(len(ids))} if is_list else {}
        span = context.run(Span, self.tracer, f"refresh {self._fleet}", attributes)
        call = _TracedCall(span, ids)
        self._calls.update(dict.fromkeys(ids, call))
        return call

    def end_call(
        self, context: Context, call: _TracedCall, raised: BaseException | None, has_timed_out: bool
    ) -> None:
        """End a call's span, as failed unless the call succeeded, parked or was put off."""
        if raised is None:
            for account_id in call.ids:
                self._calls.pop(account_id, None)
        else:
            error = ungrouped(raised)
            is_park = isinstance(error, Park) and len(call.ids) == 1
            # The batch has noted a timeout already, if it is a failure.
            if not (call.failure or has_timed_out or is_park or isinstance(error, RetryAfter)):
                call.failure = describe_error(error), error
        context.run(call.span.end, *call.failure or ())

    def note_failure(
        self,
        account_id: AccountId,
        reason: str,
        error: BaseException | None,
        cause: int,
        *,
        is_shared: bool,
        is_timeout: bool,
    ) -> None:
        """Log a failure and send it to Sentry. It `is_shared` if a whole bulk list has failed."""
        subject = f"Account {account_id!r} of fleet {self._fleet!r}"
        fields = {"fleet": self._fleet, "account_id": account_id}
        if self._summary.name_as_failed(account_id):
            write = functools.partial(log_failure, subject, reason, error, **fields)
            # With no exception this may be the heartbeat or a signal handler, which must not wait.
            write() if error else log_outbox.put(write)
        if call := self._calls.get(account_id):
            call.failure = call.failure or (reason, error)
        if not (self.tracer and self.tracer.sentry):
            return
        scopes, details = self.tracer.sentry.scopes, {}
        if call and (sentry := call.span.sentry):
            # Sentry gets each failure once, though the handler sent it or a whole list shares it.
            if any(each is error for each in sentry.captured):
                return
            if error or is_shared:
                if any(each is error if error else each == reason for each in call.sent):
                    return
                call.sent.append(error or reason)
            details = {"account_ids": call.ids[:_MOST_LISTED_IDS]} if is_shared else {}
            scopes = sentry.scopes
            # The scopes are copied, as a bulk call goes on to set tags for other accounts. A call
            # that times out may hold the lock that copying needs, so its scopes are used as is.
            if not is_timeout:
                with contained(self._throttle):
                    scopes = scopes.fork()
        send_failure(
            self._throttle,
            error or f"{subject} failed: {reason}",
            source=f"fleet {self._fleet}",
            cause=cause,
            tags=fields,
            details=details,
            scopes=scopes,
        )

    def note_park(self, account_id: AccountId, reason: str) -> None:
        """Count and log a park by the handler."""
        self._summary.parked += 1
        message = "Account %r of fleet %r was parked by its handler: %s"
        self._warn("park", account_id, message, reason)

    def note_hold(self, account_id: AccountId, request: RetryAfter, delay: int) -> None:
        """Log that a RetryAfter has put calls on hold for `delay` milliseconds."""
        held = "the fleet's calls"
        if not isinstance(request.scope, str):
            # The key is left out, as it may be a credential.
            name, key = name_and_key(request.scope.bucket)
            held = f"quota {name!r}" if key is None else f"a key of quota {name!r}"
        message = "Account %r of fleet %r put %s on hold for %s."
        self._warn("hold", account_id, message, held, format_ms(-(-delay // 1000) * 1000))

    def close(self) -> None:
        """Let go of the calls' exceptions, whose frames refer to the batch."""
        self._calls.clear()

    def _warn(self, topic: str, account_id: AccountId, message: str, *args: object) -> None:
        fleet = self._fleet
        fields = {"fleet": fleet, "account_id": account_id}
        self._throttle.log(
            (topic, fleet), logging.WARNING, message, account_id, fleet, *args, **fields
        )
