"""Starts a Redis for `up` or `demo`, on loopback."""

import contextlib
import fcntl
import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from acctsched.cli.local.ports import LOOPBACK
from acctsched.cli.local.supervisor import Supervisor
from acctsched.errors import AcctschedError

HOW_TO_INSTALL = "`apt install redis-server` or `brew install valkey`"


def find_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def real_server(port: int, folder: Path) -> list[str]:
    if not (program := find_program()):
        raise AcctschedError(
            "No Redis is configured, and neither redis-server nor valkey-server is on PATH. "
            f"Install one ({HOW_TO_INSTALL}), set CELERY_BROKER_URL, "
            "or pass --in-memory to try things without keeping data."
        )
    return [
        *(program, "--bind", LOOPBACK, "--port", str(port), "--dir", str(folder.resolve())),
        *("--appendonly", "yes", "--save", "", "--maxmemory-policy", "noeviction"),
    ]


def in_memory_server(port: int) -> list[str]:
    if not (find_spec("fakeredis") and find_spec("lupa")):
        raise AcctschedError(
            'The in-memory Redis needs `pip install "fakeredis[lua]"`. '
            f"Or install a real one: {HOW_TO_INSTALL}."
        )
    return [sys.executable, "-m", "acctsched.cli.local.in_memory", str(port)]


def start_server(supervisor: Supervisor, command: list[str], port: int) -> str:
    """Return the server's URL once it has loaded its data."""
    server = supervisor.start("redis", command)
    # The server's log is checked, as another server that took the port would also answer a ping.
    supervisor.wait_for_start(server, lambda: server.has_printed("Ready to accept connections"))
    return f"redis://{LOOPBACK}:{port}/0"


@contextlib.contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Make the data folder and lock it: two servers would corrupt one append-only file."""
    with contextlib.ExitStack() as stack:
        try:
            if not folder.exists():
                folder.mkdir(mode=0o700, parents=True)
                (folder / ".gitignore").write_text("*\n")
            lock = stack.enter_context((folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            busy = isinstance(error, BlockingIOError)
            cause = "another `acctsched up` is using it" if busy else error.strerror
            raise AcctschedError(
                f"Cannot keep data in {folder}: {cause}. Choose another folder with --data."
            ) from error
        yield
