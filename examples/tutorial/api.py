"""A stand-in for a provider's API, on loopback, for docs/tutorial.md: `python api.py PORT`.

GET /shops                    each shop's id and plan
GET /shops/ID/orders?after=N  that shop's orders after number N, and the cursor to send next
"""

import json
import re
import sys
import time
from collections import deque
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

SHOPS = range(1, 21)
REQUESTS_A_SECOND = 5
SECONDS_BETWEEN_ORDERS = 4
ORDERS_AT_START = 30
#: This shop's order of this number is a gift, and so has no total.
GIFT = (13, 7)

started = time.monotonic()
last_requests: deque[float] = deque(maxlen=REQUESTS_A_SECOND)


def shops() -> list[dict[str, Any]]:
    return [{"id": shop, "plan": "free" if shop % 4 else "pro"} for shop in SHOPS]


def orders(shop: int, after: int) -> dict[str, Any]:
    newest = ORDERS_AT_START + int((time.monotonic() - started) / SECONDS_BETWEEN_ORDERS)
    found = [
        {"number": number, "total": None if (shop, number) == GIFT else 5 + shop * number % 40}
        for number in range(after + 1, newest + 1)
    ]
    return {"orders": found, "cursor": newest}


def admit_request() -> bool:
    now = time.monotonic()
    if len(last_requests) == REQUESTS_A_SECOND and now - last_requests[0] < 1:
        return False
    last_requests.append(now)
    return True


class Api(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        wanted = re.fullmatch(r"/shops/(\d+)/orders(?:\?after=(\d+))?", self.path)
        if self.path == "/shops":
            self._reply(HTTPStatus.OK, shops())
        elif not wanted or int(wanted[1]) not in SHOPS:
            self._reply(HTTPStatus.NOT_FOUND, {"error": "There is no such shop."})
        elif not admit_request():
            self._reply(HTTPStatus.TOO_MANY_REQUESTS, {"error": "Try again in a second."})
        else:
            self._reply(HTTPStatus.OK, orders(int(wanted[1]), int(wanted[2] or 0)))

    def _reply(self, status: HTTPStatus, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdecimal():
        sys.exit("Give a port, as in: python api.py 8765")
    with HTTPServer(("127.0.0.1", int(sys.argv[1])), Api) as server:
        print(f"The stand-in API is at http://127.0.0.1:{server.server_port}", flush=True)
        try:
            server.serve_forever()
        except KeyboardInterrupt:
            print("Stopped.")
