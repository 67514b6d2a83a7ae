"""The API that the HTTP recipe calls, on loopback, with its own record of requests."""

import json
import threading
import time
from collections import Counter, defaultdict
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

PAGE_SIZE = 2


def tenant_of(account):
    return f"tenant-{account // 100}"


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
        account = int(urlsplit(self.path).path.split("/")[2])
        [after] = map(int, parse_qs(urlsplit(self.path).query).get("after", [0]))
        api.requests.append(Request(account, after, api.clock(), self.client_address[1]))
        status, headers = api.refusals.pop((account, after), (200, {}))
        if self.headers["Authorization"] != f"Bearer {api.token_of(tenant_of(account))['access']}":
            status = 401
        orders = api.orders[account][after : after + PAGE_SIZE]
        cursor = after + len(orders)
        page = {"orders": orders, "cursor": cursor, "has_more": cursor < len(api.orders[account])}
        self._answer(status, page, headers)

    def do_POST(self):
        """A refresh token works once."""
        api = self.server
        given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["refresh"]
        tenant = given.partition(":")[0]
        with api.renewing:
            is_good = given == api.token_of(tenant)["refresh"]
            api.renewals[tenant] += is_good
        self._answer(200 if is_good else 400, api.token_of(tenant), {})

    def _answer(self, status, content, headers):
        body = json.dumps(content if status == 200 else {}).encode()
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
        self.renewals, self.renewing = Counter(), threading.Lock()

    def token_of(self, tenant):
        name = f"{tenant}:{self.renewals[tenant]}"
        return {"access": f"{name}:a", "refresh": f"{name}:r", "expires_at": time.time() + 3600}

    def refuse_once(self, account, status, headers=None, after=0):
        self.refusals[account, after] = status, headers or {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
