"""The API that the HTTP recipe calls, on loopback, with its own record of requests."""

import json
import threading
from collections import defaultdict
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

PAGE_SIZE = 2


class Request(NamedTuple):
    account: int
    after: int
    at: datetime
    client_port: int


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        api = self.server
        account = int(self.headers["Authorization"].removeprefix("Bearer token-"))
        [after] = map(int, parse_qs(urlsplit(self.path).query).get("after", [0]))
        api.requests.append(Request(account, after, api.clock(), self.client_address[1]))
        status, headers = api.refusals.pop((account, after), (200, {}))
        orders = api.orders[account][after : after + PAGE_SIZE]
        cursor = after + len(orders)
        page = {"orders": orders, "cursor": cursor, "has_more": cursor < len(api.orders[account])}
        body = json.dumps(page if status == 200 else {}).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class OrdersApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.clock = None
        self.requests = []
        self.orders = defaultdict(list)
        self.refusals = {}

    def refuse_once(self, account, status, headers=None, after=0):
        self.refusals[account, after] = status, headers or {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
