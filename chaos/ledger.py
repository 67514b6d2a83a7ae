"""One file of JSON lines, written by the handlers and the rig. acctsched never touches it."""

import contextlib
import json
import os
import secrets
import time

from chaos import plan


def environment():
    """The one that this process belongs to."""
    return os.environ.get("CHAOS_ENVIRONMENT", plan.MAIN)


def note(event, **facts):
    line = json.dumps({"event": event, "at": time.time(), "pid": os.getpid(), **facts})
    # One unbuffered append, which neither a kill nor another writer can split.
    with open(os.environ["CHAOS_LEDGER"], "ab", buffering=0) as ledger:
        ledger.write(f"{line}\n".encode())


@contextlib.contextmanager
def call(group, member, owner=None, **facts):
    """A call of a fleet's handler for an account, or a run of a job."""
    token = secrets.token_hex(6)
    facts |= {"owner": owner or plan.owner_of(group, member), "environment": environment()}
    note("start", token=token, group=group, id=member, **facts)
    try:
        yield
    except BaseException as error:
        note("end", token=token, ok=False, error=type(error).__name__)
        raise
    note("end", token=token, ok=True)


def read(path, last_bytes=None):
    with open(path, "rb") as ledger:
        if last_bytes and ledger.seek(0, os.SEEK_END) > last_bytes:
            ledger.seek(-last_bytes, os.SEEK_END)
            ledger.readline()
        else:
            ledger.seek(0)
        return [json.loads(line) for line in ledger if line.endswith(b"\n")]
