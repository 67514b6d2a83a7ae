"""A stand-in on loopback for a service that collects telemetry, such as Sentry or OTLP's."""

import contextlib
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Report(NamedTuple):
    path: str
    body: bytes


class Span(NamedTuple):
    name: str
    id: object
    parent: object
    attributes: dict
    error: str | None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        # The sender may be killed in the middle of a request.
        with contextlib.suppress(OSError):
            if len(body := self.rfile.read(length)) < length:
                return
            if self.headers.get("Content-Encoding") == "gzip":
                body = gzip.decompress(body)
            self.server.reports.append(Report(self.path, body))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    """Accepts every POST, and keeps it in `reports`."""

    request_queue_size = 200

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reports = []
        self.sentry_dsn = f"http://public@127.0.0.1:{self.server_port}/1"
        self.otlp_traces_url = f"http://127.0.0.1:{self.server_port}/v1/traces"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def sentry_items(self, kind):
        """The payloads of one type, such as "event", in the envelopes so far."""
        found = []
        for report in self.reports:
            lines = report.body.splitlines()[1:] if "envelope" in report.path else []
            pairs = zip(map(json.loads, lines[::2]), map(json.loads, lines[1::2]), strict=True)
            found += [payload for header, payload in pairs if header["type"] == kind]
        return found

    def sentry_spans(self):
        """Those in transactions, and those that are streamed as Sentry 3 does it."""
        spans = []
        for sent in self.sentry_items("transaction"):
            own = sent["contexts"]["trace"] | {"description": sent["transaction"]}
            for span in [own | {"tags": sent.get("tags", {})}, *sent["spans"]]:
                values = span.get("tags", {}) | span.get("data", {})
                spans.append(_sentry_span(span, span["description"], values))
        for span in (each for sent in self.sentry_items("span") for each in sent["items"]):
            values = {key: each["value"] for key, each in span["attributes"].items()}
            spans.append(_sentry_span(span, span["name"], values))
        return spans

    def otlp_spans(self):
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
            ExportTraceServiceRequest,
        )

        return [
            Span(
                span.name,
                span.span_id,
                span.parent_span_id,
                {each.key: each.value.string_value for each in span.attributes},
                span.status.message or None,
            )
            for report in self.reports
            if report.path == "/v1/traces"
            for resource in ExportTraceServiceRequest.FromString(report.body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]


def _sentry_span(span, name, values):
    error = values.get("error.message") if "error" in (span.get("status") or "") else None
    return Span(name, span["span_id"], span.get("parent_span_id"), values, error)
