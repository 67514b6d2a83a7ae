"""Spans in OpenTelemetry."""

import sys
from collections.abc import Mapping
from typing import Any

from acctsched.core.secrets import masked_error, safe_traceback


def find_provider() -> Any:
    """Return the app's tracer provider, or None if it has set none."""
    if not (trace := sys.modules.get("opentelemetry.trace")):
        return None
    provider = trace.get_tracer_provider()
    is_unset = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_unset else provider


class OtelParent:
    """The span and baggage that are current where this is made."""

    def __init__(self, provider: Any) -> None:
        self.tracer = provider.get_tracer("acctsched")
        self.context = sys.modules["opentelemetry.context"].get_current()


class OtelSpan:
    """A span that stays current in the context that makes it, so throw that context away."""

    def __init__(self, parent: OtelParent, name: str, attributes: Mapping[str, Any]) -> None:
        self._trace = sys.modules["opentelemetry.trace"]
        self._span = parent.tracer.start_span(name, parent.context, attributes=attributes)
        context = self._trace.set_span_in_context(self._span, parent.context)
        sys.modules["opentelemetry.context"].attach(context)

    def end(self, reason: str | None, error: BaseException | None) -> None:
        """End the span, as failed if there is a `reason`."""
        span = self._span
        if reason is not None and span.is_recording():
            span.set_status(self._trace.Status(self._trace.StatusCode.ERROR, reason))
            if error:
                # The SDK's `record_exception` would print source lines unmasked.
                name, masked = type(error).__qualname__, masked_error(error)
                details = {
                    "exception.type": name,
                    "exception.message": str(masked),
                    "exception.stacktrace": safe_traceback(masked),
                }
                span.set_attribute("error.type", name)
                span.add_event("exception", details)
        span.end()
