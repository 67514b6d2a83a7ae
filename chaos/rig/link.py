"""A loopback relay between one process and Redis, which can fail as a network does."""

import contextlib
import socket
import threading
from typing import NamedTuple


class Link:
    def __init__(self, redis_port):
        self._redis = ("127.0.0.1", redis_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._sockets = set()
        # It is down while any fault cuts it, as those of a worker and of the broker may overlap.
        self.cuts = set()
        # Commands reach Redis and run, but the connection breaks before each reply.
        self.loses_replies = False
        self._flowing = threading.Event()
        self._flowing.set()
        _in_thread(self._accept)

    def freeze(self):
        """Holds every byte until `thaw`. Connections stay open, and new ones are accepted."""
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    def drop_connections(self):
        _hang_up(*self._sockets.copy())

    def close(self):
        self.thaw()
        _hang_up(self._listener, *self._sockets.copy())

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while True:
                _in_thread(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(self._redis) as server:
            self._sockets.add(client)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = _in_thread(self._copy, server, client, lambda: self.loses_replies)
            self._copy(client, server, lambda: False)
            replies.join()
        self._sockets.discard(client)

    def _copy(self, source, target, is_lost):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and not (self.cuts or is_lost()):
                self._flowing.wait()
                target.sendall(data)
        _hang_up(source, target)


class Links(NamedTuple):
    """One process's two ways to the same Redis, so that either can fail alone."""

    broker: Link
    store: Link

    def variables(self):
        return {"CELERY_BROKER_URL": self.broker.url, "ACCTSCHED_REDIS_URL": self.store.url}


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
