"""A loopback relay to Redis, which can lag and fail as a network does.

To run one in its own process: python -m tests.support.relay REDIS_PORT PORT ROUND_TRIP_MS
"""

import contextlib
import queue
import socket
import sys
import threading
import time


class Link:
    """A link to a Sentinel also relays the `named_ports` of its servers, and hides those."""

    def __init__(self, redis_port, port=0, round_trip_ms=0, named_ports=()):
        self._delay = round_trip_ms / 2000
        self._listeners, self._sockets = [], set()
        # It is down while any fault cuts it, as those of a worker and of the broker may overlap.
        self.cuts = set()
        # Commands reach Redis and run, but the connection breaks before each reply.
        self.loses_replies = False
        self._flowing = threading.Event()
        self._flowing.set()
        renames = {_as_reply(each): _as_reply(self._listen(each)) for each in named_ports}
        self.port = self._listen(redis_port, port, renames)
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def freeze(self):
        """Holds every byte until `thaw`. Connections stay open, and new ones are accepted."""
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    def drop_connections(self):
        _hang_up(*self._sockets.copy())

    def close(self):
        self.thaw()
        _hang_up(*self._listeners, *self._sockets.copy())

    def _listen(self, target_port, port=0, renames=None):
        listener = socket.create_server(("127.0.0.1", port))
        self._listeners.append(listener)
        _in_thread(self._accept, listener, ("127.0.0.1", target_port), renames or {})
        return listener.getsockname()[1]

    def _accept(self, listener, target, renames):
        with contextlib.suppress(OSError), listener:
            while True:
                _in_thread(self._serve, listener.accept()[0], target, renames)

    def _serve(self, client, target, renames):
        with contextlib.suppress(OSError), client, socket.create_connection(target) as server:
            self._sockets.add(client)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = _in_thread(self._copy, server, client, lambda: self.loses_replies, renames)
            self._copy(client, server, lambda: False, {})
            replies.join()
        self._sockets.discard(client)

    def _copy(self, source, target, is_lost, renames):
        chunks = iter(lambda: source.recv(65536), b"")
        with contextlib.suppress(OSError):
            for data in _delayed(chunks, self._delay) if self._delay else chunks:
                if self.cuts or is_lost():
                    break
                self._flowing.wait()
                for old, new in renames.items():
                    data = data.replace(old, new)
                target.sendall(data)
        _hang_up(source, target)


def _as_reply(port):
    return f"${len(str(port))}\r\n{port}\r\n".encode()


def _delayed(chunks, delay):
    """Stamps bytes as they come, so that a pipeline is delayed once, as on a real network."""
    in_transit = queue.SimpleQueue()

    def receive():
        with contextlib.suppress(OSError):
            for data in chunks:
                in_transit.put((time.monotonic() + delay, data))
        in_transit.put(None)

    _in_thread(receive)
    for due, data in iter(in_transit.get, None):
        if (wait := due - time.monotonic()) > 0:
            time.sleep(wait)
        yield data


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    Link(*map(int, sys.argv[1:]))
    print("relaying", flush=True)
    threading.Event().wait()
