"""fakeredis over TCP, as a program that takes its port."""

import sys

from fakeredis import TcpFakeServer

from acctsched.cli.local.ports import LOOPBACK

if __name__ == "__main__":
    server = TcpFakeServer((LOOPBACK, int(sys.argv[1])))
    print("Ready to accept connections")
    server.serve_forever()
