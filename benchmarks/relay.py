"""Makes a local server seem far: python -m benchmarks.relay PORT SERVER_PORT ROUND_TRIP_MS"""

import contextlib
import queue
import socket
import sys
import threading
import time


def in_background(action, *arguments):
    threading.Thread(target=action, args=arguments, daemon=True).start()


def receive(source, in_transit, delay):
    """Stamps bytes as they come, so that a pipeline is delayed once, as on a real network."""
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            in_transit.put((time.monotonic() + delay, data))
    in_transit.put(None)


def deliver(in_transit, target):
    with contextlib.suppress(OSError):
        for due, data in iter(in_transit.get, None):
            if (wait := due - time.monotonic()) > 0:
                time.sleep(wait)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def relay(port, server_port, round_trip_ms):
    with socket.create_server(("127.0.0.1", port)) as listener:
        print("relaying", flush=True)
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", server_port))
            for source, target in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                in_transit = queue.SimpleQueue()
                in_background(receive, source, in_transit, round_trip_ms / 2000)
                in_background(deliver, in_transit, target)


if __name__ == "__main__":
    relay(*map(int, sys.argv[1:]))
