"""One span in each of the SDKs that the app has set up. No fault of theirs reaches the caller."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from acctsched.core.secrets import describe_error
from acctsched.runtime.log import Throttle
from acctsched.runtime.outbox import log_outbox
from acctsched.runtime.tracing.otel import OtelParent, OtelSpan, find_provider
from acctsched.runtime.tracing.sentry import SentryParent, SentrySpan, find_sdk

_FLUSH_SECONDS = 2


@contextlib.contextmanager
def contained(throttle: Throttle) -> Iterator[None]:
    """Log an exception from an SDK, or from a sampler or processor of the app's, and go on."""
    try:
        yield
    except Exception as error:
        throttle.log("tracing", logging.WARNING, "Tracing failed: %s", describe_error(error))


class Tracer:
    """The trace of the task that makes it, for spans that begin on any thread."""

    def __init__(self, throttle: Throttle) -> None:
        self.throttle = throttle
        self.sentry: SentryParent | None = None
        self.otel: OtelParent | None = None
        with contained(throttle):
            self.sentry = (sdk := find_sdk()) and SentryParent(sdk)
        with contained(throttle):
            self.otel = (provider := find_provider()) and OtelParent(provider)

    @property
    def is_on(self) -> bool:
        """Whether the app has set up either SDK."""
        return bool(self.sentry or self.otel)

    def close(self) -> None:
        """Note that the task is about to end, though some of its spans may go on."""
        if self.sentry:
            self.sentry.close()


class Span:
    """A span in each SDK. Begin and end it in a context of its own, where it is current."""

    def __init__(self, tracer: Tracer, name: str, attributes: Mapping[str, Any]) -> None:
        self._throttle = tracer.throttle
        self.sentry: SentrySpan | None = None
        self._otel: OtelSpan | None = None
        if tracer.sentry:
            with contained(self._throttle):
                self.sentry = SentrySpan(tracer.sentry, name, attributes)
        if tracer.otel:
            with contained(self._throttle):
                self._otel = OtelSpan(tracer.otel, name, attributes)

    def end(self, reason: str | None = None, error: BaseException | None = None) -> None:
        """End it, as failed if there is a masked `reason`. An exporter may block here."""
        for span in (self._otel, self.sentry):
            if span:
                with contained(self._throttle):
                    span.end(reason, error)


def flush_traces() -> None:
    """Send what the SDKs still hold, as a pool process exits without running their exit hooks."""
    sdk, provider = find_sdk(), find_provider()
    for flush in (sdk and functools.partial(sdk.flush, 1), getattr(provider, "force_flush", None)):
        if flush:
            log_outbox.put(flush, wait=_FLUSH_SECONDS)
