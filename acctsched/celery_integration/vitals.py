"""What a worker says of itself in a local file, for `acctsched probe`. This imports no Celery.

The worker keeps the file locked. The system frees the lock however the worker ends, and a pool
process does not inherit it, so it tells more than a process id, which a restarted container reuses.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from acctsched.celery_integration import worker_files

Phase = Literal["starting", "consuming", "connecting", "stopping"]

_PULSE_SECONDS = 1
# Each write has this length, so that it replaces all of the one before.
_SIZE = 1024
_READS = 3


class Vitals(NamedTuple):
    name: str
    phase: Phase
    has_definitions: bool
    #: Whether the main loop waits for a task, as on the solo pool or a full pool of greenlets.
    is_in_task: bool
    #: When it last showed that it is not hung, by the monotonic clock, which all processes share.
    pulse_at: float


class VitalsFile:
    """Writes this worker's vitals. It uses no thread lock, as a signal handler calls it too."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._name = ""
        self._phase: Phase = "starting"
        self._has_definitions = self._is_in_task = False
        self._pulse_at = 0.0

    def begin(self, name: str) -> None:
        """Make and lock the file, or raise OSError. The files of dead workers are removed first."""
        for path, _, is_alive in _read_all():
            if not is_alive:
                worker_files.remove_files_beside(path)
        self._descriptor = os.open(worker_files.vitals_path(), os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        self._name, self._phase = name, "starting"
        self._write()

    def enter(self, phase: Phase) -> None:
        if self._phase not in (phase, "stopping"):
            self._phase = phase
            self._write()

    def note_definitions(self, are_stored: bool) -> None:
        self._has_definitions = are_stored
        self._write(is_pulse=False)

    def pulse(self) -> None:
        if time.monotonic() - self._pulse_at >= _PULSE_SECONDS:
            self._write()

    @contextlib.contextmanager
    def in_task(self) -> Iterator[None]:
        self._is_in_task = True
        self._write()
        try:
            yield
        finally:
            self._is_in_task = False
            self._write()

    def _write(self, *, is_pulse: bool = True) -> None:
        if is_pulse:
            self._pulse_at = time.monotonic()
        written = None
        # Another thread may change the facts between their reading and this write.
        while self._descriptor is not None and written != self._vitals():
            written = self._vitals()
            with contextlib.suppress(OSError):
                os.pwrite(self._descriptor, json.dumps(written._asdict()).ljust(_SIZE).encode(), 0)

    def _vitals(self) -> Vitals:
        return Vitals(
            self._name, self._phase, self._has_definitions, self._is_in_task, self._pulse_at
        )


this_worker = VitalsFile()


def live_workers() -> list[Vitals]:
    """The workers that run on this host, or in this container, and whose files can be read."""
    return sorted(vitals for _, vitals, is_alive in _read_all() if is_alive)


def _read_all() -> Iterator[tuple[Path, Vitals, bool]]:
    for path in worker_files.all_vitals_paths():
        with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
            if vitals := _read(file.fileno()):
                yield path, vitals, _is_locked(file.fileno())


def _read(descriptor: int) -> Vitals | None:
    # A read that overlaps a write may get some of each.
    for _ in range(_READS):
        with contextlib.suppress(ValueError, TypeError):
            return Vitals(**json.loads(os.pread(descriptor, 4 * _SIZE, 0)))
    return None


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    return False
