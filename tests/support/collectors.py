"""A stand-in on loopback for a service that collects telemetry, such as Sentry or OTLP's."""

import contextlib
import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Report(NamedTuple):
    path: str
    body: bytes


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
