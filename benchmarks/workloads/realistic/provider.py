"""The stand-in provider, which keeps the record that contenders are judged by.

Run as a module, with its port. It shares the cores with the contenders, so it uses bare sockets.
"""

import heapq
import json
import random
import selectors
import socket
import struct
import sys
import time
from collections import defaultdict

from benchmarks.workloads.ledger import Ledger
from benchmarks.workloads.realistic.api import TENANT_LIMIT, position_of, tenant_of

FAILING_SHARE = 0.01
LEAST_LATENCY, MOST_LATENCY = 0.05, 0.15
# Sleeping between rounds lets each round serve several requests.
_ROUND_SECONDS = 0.002
# With this option the kernel dates each request, so a wait for a core here distorts no time.
_SO_TIMESTAMP = 29 if sys.platform == "linux" else 0x400
_TIMEVAL = struct.Struct("li")
_CHANGES = json.dumps(
    [
        {"id": f"order-{n}", "updated": "2027-01-01T00:00:00Z", "total": 1999, "status": "paid"}
        for n in range(10)
    ]
).encode()


def _response(status, body):
    head = b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % (status, len(body)) + body


class Record:
    """What the provider has seen. The ledger marks each account whose changes it has sent."""

    def __init__(self):
        self._chance = random.Random(1)
        self._cursors = {}
        self._just_failed = set()
        self._arrivals = defaultdict(list)
        self._failed = self._wrong_cursors = 0

    def answer(self, account_id, cursor, arrived):
        """Return the next cursor, or None for a failure. No account fails twice in a row."""
        self._arrivals[tenant_of(account_id)].append(arrived)
        self._wrong_cursors += cursor != self._cursors.get(account_id, b"")
        if account_id not in self._just_failed and self._chance.random() < FAILING_SHARE:
            self._just_failed.add(account_id)
            self._failed += 1
            return None
        self._just_failed.discard(account_id)
        following = self._cursors[account_id] = b"%016x" % self._chance.getrandbits(64)
        return following

    def summary(self):
        by_tenant = list(map(sorted, self._arrivals.values()))
        return {
            "requests": sum(map(len, by_tenant)),
            "failed": self._failed,
            "wrong_cursors": self._wrong_cursors,
            "over_limit": sum(
                later - earlier < 1
                for times in by_tenant
                for earlier, later in zip(times, times[TENANT_LIMIT:], strict=False)
            ),
        }


class Server:
    """A request must come in one piece, as a short one does on loopback."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", port), backlog=4096)
        self._listener.setblocking(False)
        self._listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._record, self._marks = Record(), Ledger().marks
        self._replies = []

    def serve(self):
        while True:
            for key, _ in self._selector.select(0 if self._replies else None):
                if key.fileobj is self._listener:
                    self._accept()
                else:
                    self._read(key.fileobj)
            self._send_due_replies()
            time.sleep(_ROUND_SECONDS)

    def _accept(self):
        while True:
            try:
                self._selector.register(self._listener.accept()[0], selectors.EVENT_READ)
            except BlockingIOError:
                return

    def _read(self, connection):
        request, notes, *_ = connection.recvmsg(4096, 64)
        if not request:
            self._selector.unregister(connection)
            connection.close()
        elif request.startswith(b"GET /ping "):
            connection.sendall(_response(b"200 OK", b"{}"))
        elif request.startswith(b"GET /record "):
            connection.sendall(_response(b"200 OK", json.dumps(self._record.summary()).encode()))
        else:
            seconds, microseconds = _TIMEVAL.unpack_from(notes[0][2])
            self._plan_reply(connection, request.split(b" ", 2)[1], seconds + microseconds / 1e6)

    def _plan_reply(self, connection, path, arrived):
        account_id = int(path.split(b"/")[2])
        cursor = self._record.answer(account_id, path.partition(b"=")[2], arrived)
        due = arrived + random.uniform(LEAST_LATENCY, MOST_LATENCY)
        heapq.heappush(self._replies, (due, account_id, connection, cursor))

    def _send_due_replies(self):
        now = time.time()
        while self._replies and self._replies[0][0] <= now:
            _, account_id, connection, cursor = heapq.heappop(self._replies)
            if cursor:
                body = b'{"cursor": "%s", "changes": %s}' % (cursor, _CHANGES)
                connection.sendall(_response(b"200 OK", body))
                self._marks[position_of(account_id)] = 1
            else:
                connection.sendall(_response(b"503 Service Unavailable", b"{}"))


if __name__ == "__main__":
    server = Server(int(sys.argv[1]))
    print("provider ready.", flush=True)
    server.serve()
