"""Scopes, spans and error events in Sentry 2 and 3."""

import contextlib
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from acctsched.core.secrets import mask_code, mask_data

_OPERATION = "acctsched.call"
# This is the SDK's own limit for a transaction.
_MOST_SPANS = 1000


def find_sdk() -> Any:
    """Return the module `sentry_sdk`, or None unless the app has set up version 2 or later."""
    sdk = sys.modules.get("sentry_sdk")
    return sdk if sdk and hasattr(sdk, "get_client") and sdk.get_client().is_active() else None


class Scopes(NamedTuple):
    """Sentry's two scopes, which hold the tags, breadcrumbs and span of what runs under them."""

    isolation: Any
    current: Any

    @classmethod
    def in_use(cls, sdk: Any) -> "Scopes":
        """Return the scopes of the current context."""
        return cls(sdk.Scope.get_isolation_scope(), sdk.Scope.get_current_scope())

    def fork(self) -> "Scopes":
        """Return copies, which later changes to these scopes do not reach."""
        return Scopes(self.isolation.fork(), self.current.fork())

    def use(self, sdk: Any) -> None:
        """Make them the current context's scopes for good, so throw that context away."""
        sdk.Scope.set_isolation_scope(self.isolation)
        sdk.Scope.set_current_scope(self.current)


class SentryParent:
    """The scopes and span that are current where this is made."""

    def __init__(self, sdk: Any) -> None:
        self.sdk, self.scopes = sdk, Scopes.in_use(sdk).fork()
        for scope in self.scopes:
            scope.clear_breadcrumbs()
        # Later releases of Sentry 2 can stream spans as Sentry 3 does, under this other name.
        current = self.scopes.current
        self._span = span = getattr(current, "streamed_span", None) or current.span
        # The SDK makes these up on first use, so threads that raced would each get their own.
        self._ids = span and {"trace_id": span.trace_id, "parent_span_id": span.span_id}
        self._in_transaction = hasattr(self._span, "containing_transaction")
        self._is_open, self._closing = True, threading.Lock()

    def close(self) -> None:
        """Note that the parent is about to be sent, so that later spans go by themselves."""
        with self._closing:
            self._is_open = False

    def start_child(self, name: str, attributes: Mapping[str, Any]) -> Any:
        """Start a span under the parent, or return None if that is not sampled."""
        parent = self._span
        if not (parent and parent.sampled):
            return None
        if not self._in_transaction:
            attributes = {"sentry.op": _OPERATION, **attributes}
            return self.sdk.traces.start_span(name, attributes, parent_span=parent, active=False)
        # A transaction drops the spans that end after it, so each child gathers its own.
        span = self.sdk.tracing.Transaction(
            name=name,
            op=_OPERATION,
            sampled=True,
            baggage=parent.containing_transaction.get_baggage(),
            **self._ids,
        )
        span.description = name
        span.init_span_recorder(_MOST_SPANS)
        for key, value in attributes.items():
            span.set_tag(key, value)
        return span

    def end_child(self, span: Any, reason: str | None) -> None:
        """End a span of `start_child`, as failed if there is a `reason`."""
        if not self._in_transaction:
            if reason is not None:
                span.status = "error"
                span.set_attribute("error.message", reason)
            span.end()
            return
        span.set_status("ok" if reason is None else "internal_error")
        if reason is not None:
            span.set_data("error.message", reason)
        if not self._join_transaction(span):
            span.finish()

    def _join_transaction(self, span: Any) -> bool:
        """Add a child's spans to the parent's transaction, if that has yet to be sent.

        A transaction for every call would fill the SDK's queue, which error events share.
        """
        with self._closing:
            recorder = getattr(self._span.containing_transaction, "_span_recorder", None)
            if not (self._is_open and recorder):
                return False
            self.sdk.tracing.Span.finish(span)
            for each in (span, *span._span_recorder.spans):
                recorder.add(each)
            return True


class SentrySpan:
    """Gives the context that makes it new scopes, and a span if the parent is sampled."""

    def __init__(self, parent: SentryParent, name: str, attributes: Mapping[str, Any]) -> None:
        self._parent, self.scopes = parent, parent.scopes.fork()
        #: The exceptions that the app's own code has sent from these scopes.
        self.captured: list[BaseException] = []
        self.scopes.use(parent.sdk)
        self.scopes.isolation.set_tags(attributes)
        self.scopes.isolation.add_event_processor(_noting_errors_in(self.captured))
        self._span = parent.start_child(name, attributes)
        if self._span:
            self.scopes.current.span = self._span

    def end(self, reason: str | None, error: BaseException | None) -> None:
        """End the span, as failed if there is a `reason`."""
        if self._span:
            self._parent.end_child(self._span, reason)


def _noting_errors_in(captured: list[BaseException]) -> Any:
    def note(event: Any, hint: Any) -> Any:
        if exc_info := hint.get("exc_info"):
            captured.append(exc_info[1])
        return event

    return note


def capture(
    sdk: Any,
    scopes: Scopes,
    cause: BaseException | str,
    *,
    tags: Mapping[str, object],
    details: Mapping[str, object],
    fingerprint: list[str],
) -> None:
    """Send a masked exception or message, from a context that is then thrown away."""
    scopes.fork().use(sdk)
    scope = sdk.Scope.get_current_scope()
    scope.set_tags({name: str(value) for name, value in tags.items()})
    scope.set_context("acctsched", dict(details))
    scope.add_event_processor(_mask_frames)
    if isinstance(cause, str):
        # Sentry would make an issue of each wording, and so of each account.
        scope.fingerprint = fingerprint
        sdk.capture_message(cause, "error")
    else:
        sdk.capture_exception(cause)


def _mask_frames(event: Any, _: Any) -> Any:
    """Mask the source lines and local variables that the SDK has read from the frames."""
    event["logger"] = "acctsched"
    for exception in event.get("exception", {}).get("values", ()):
        for frame in (exception.get("stacktrace") or {}).get("frames", ()):
            if "vars" in frame:
                frame["vars"] = mask_data(frame["vars"])
            if line := frame.get("context_line"):
                frame["context_line"] = mask_code(str(line))
            for name in frame.keys() & {"pre_context", "post_context"}:
                frame[name] = [mask_code(str(line)) for line in frame[name]]
    return event


@contextlib.contextmanager
def ignoring_logs() -> Iterator[None]:
    """Keep the block's log lines from becoming events, or other work's breadcrumbs."""
    if not (sdk := find_sdk()):
        yield
        return
    with sdk.isolation_scope() as scope:
        scope.add_event_processor(lambda event, hint: None if "log_record" in hint else event)
        yield
