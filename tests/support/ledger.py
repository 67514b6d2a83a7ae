"""A file of JSON lines that many processes append to. acctsched never touches it."""

import json
import os
import time


def append(path, /, **facts):
    line = json.dumps({"at": time.time(), "pid": os.getpid(), **facts}, default=str)
    # Neither a kill nor another writer can split one unbuffered append.
    with open(path, "ab", buffering=0) as ledger:
        ledger.write(f"{line}\n".encode())


def read(path, last_bytes=None):
    if not os.path.exists(path):
        return []
    with open(path, "rb") as ledger:
        if last_bytes and os.path.getsize(path) > last_bytes:
            ledger.seek(-last_bytes, os.SEEK_END)
            ledger.readline()
        return [json.loads(line) for line in ledger.read().split(b"\n")[:-1]]
