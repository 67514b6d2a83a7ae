"""Child processes that start in order, stop in reverse and never outlive this one."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, Self

from acctsched.core.secrets import mask_secrets
from acctsched.errors import AcctschedError

# This shell leads a child's process group and kills it when its standard input closes, which
# happens even if this process gets SIGKILL.
WATCHDOG = ["/bin/sh", "-c", "trap '' TERM HUP; read _; kill -TERM 0; sleep 3; kill -KILL 0"]
POLL_SECONDS = 0.05
START_SECONDS = 120
# This wait is long enough for a call to reach the default timeout.
STOP_SECONDS = 70
STOP_SECONDS_AFTER_FAILURE = 5


class Interrupted(Exception):
    """Ctrl-C, SIGTERM or a closed terminal asked for everything to stop."""


class Child:
    """A process in a group of its own, so that Ctrl-C does not stop Redis before the worker."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        folder: Path | None,
        on_line: Callable[[str, str], None] | None,
    ) -> None:
        self.name = name
        self.last_lines: deque[str] = deque(maxlen=200)
        self._on_line = on_line
        self._watchdog = subprocess.Popen(
            WATCHDOG, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
        )
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=self._watchdog.pid,
        )
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def has_printed(self, text: str) -> bool:
        return any(text in line for line in self.last_lines.copy())

    def kill(self) -> None:
        """End whatever is left of the group, such as the pool of a worker that was killed."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self.process.wait()
        self._watchdog.communicate()
        self._reader.join(timeout=1)

    def _read_output(self) -> None:
        for line in map(str.rstrip, self.process.stdout or ()):
            if line:
                self.last_lines.append(line)
                if self._on_line:
                    # Reading must go on after the terminal closes, or a full pipe would block the
                    # child.
                    with contextlib.suppress(OSError):
                        self._on_line(self.name, line)


class Supervisor:
    """A context manager that stops its children on exit, and suppresses Interrupted."""

    def __init__(self, folder: Path | None = None, stop_seconds: float = STOP_SECONDS) -> None:
        self._folder, self._stop_seconds = folder, stop_seconds
        self._children: list[Child] = []
        self._handlers: dict[int, Any] = {}
        self.interrupted = False
        self._skip_wait = False

    def start(
        self, name: str, command: Sequence[str], on_line: Callable[[str, str], None] | None = None
    ) -> Child:
        self._children.append(Child(name, command, self._folder, on_line))
        return self._children[-1]

    def watch(self, until: Callable[[], object]) -> None:
        """Wait for a condition. Raises if a child ends or we are interrupted first."""
        while not self.interrupted:
            for child in self._children:
                if child.process.poll() is not None:
                    self._children.remove(child)
                    child.kill()
                    raise AcctschedError(_exit_message(child))
            if until():
                return
            time.sleep(POLL_SECONDS)
        raise Interrupted

    def wait_for_start(self, child: Child, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        self.watch(until=lambda: is_ready() or time.monotonic() > deadline)
        if not is_ready():
            raise AcctschedError(f"{child.name} was not ready after {START_SECONDS} seconds.")

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                self._handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        failed = isinstance(error, AcctschedError)
        for child in reversed(self._children):
            self._stop(child, STOP_SECONDS_AFTER_FAILURE if failed else self._stop_seconds)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        return isinstance(error, Interrupted)

    def _stop(self, child: Child, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        child.process.terminate()
        while child.process.poll() is None and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            if self._skip_wait:
                self._skip_wait = False
                break
        child.kill()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._skip_wait = self.interrupted and number == signal.SIGINT
        self.interrupted = True


def _exit_message(child: Child) -> str:
    code = child.process.returncode
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    last_line = f" Its last line: {mask_secrets(child.last_lines[-1])}" if child.last_lines else ""
    return f"{child.name} {how}, so everything was stopped.{last_line if code >= 0 else ''}"
