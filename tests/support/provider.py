"""A third party's HTTP API on loopback, which keeps its own record of the calls it receives."""

import contextlib
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    fleet: str
    id: int
    detail: str
    began: float
    ended: float | None = None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, fleet, account_id, detail = self.path.split("/", 3)
        request = Request(fleet, int(account_id), detail, time.time())
        self.server.requests.append(request)
        answer = self.server.answer(request) or 200
        request.ended = time.time()
        with contextlib.suppress(OSError):
            self.send_response(200 if answer == "drip" else answer)
            self.end_headers()
            while answer == "drip" and not self.server.closing.wait(0.05):
                request.ended = None
                self.wfile.write(b".")
        request.ended = request.ended or time.time()

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """`answer(request)` may wait, and returns a status, None for 200, or "drip"."""

    request_queue_size = 200

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.answer = lambda _: None
        self.closing = threading.Event()

    def calls(self, **matching):
        return [each for each in list(self.requests) if matching.items() <= vars(each).items()]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()


def most_at_once(requests):
    return max(
        sum(other.began <= each.began < (other.ended or float("inf")) for other in requests)
        for each in requests
    )


# For the user's module.
CLIENT = """
import asyncio, http.client

def call(fleet, account, detail=""):
    connection = http.client.HTTPConnection("127.0.0.1", {port}, timeout=30)
    try:
        connection.request("GET", f"/{{fleet}}/{{account.id}}/{{detail}}")
        response = connection.getresponse()
        while response.read(1):
            pass
    finally:
        connection.close()
    assert response.status == 200, response.status

async def call_async(fleet, account):
    reader, writer = await asyncio.open_connection("127.0.0.1", {port})
    try:
        writer.write(f"GET /{{fleet}}/{{account.id}}/ HTTP/1.0\\r\\n\\r\\n".encode())
        assert b" 200 " in await reader.read()
    finally:
        writer.close()
"""
