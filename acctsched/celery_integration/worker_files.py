"""The files by which a worker and its pool processes tell each other what Celery does not.

Files work whether a process was forked or spawned, and using one never blocks.
"""

import contextlib
import os
import secrets
import tempfile
import time
from pathlib import Path

# This variable holds the path that all of one worker's files begin with.
_VARIABLE = "_ACCTSCHED_WORKER_FILES"
# A spawned process inherits only the variable. It is read once, as the environment is slow.
_start = os.environ.get(_VARIABLE, "")


class Flag:
    """A file that stands for a fact while it exists."""

    def __init__(self, name: str) -> None:
        self._path = f"{_start or os.devnull}.{name}"

    def set(self) -> None:
        with contextlib.suppress(OSError):
            Path(self._path).touch()

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)

    def set_to(self, is_true: bool) -> None:
        self.set() if is_true else self.clear()

    def is_set(self) -> bool:
        return os.path.exists(self._path)

    def was_set_within(self, seconds: float) -> bool:
        try:
            return time.time() - os.stat(self._path).st_mtime < seconds
        except OSError:
            return False


def folder() -> str:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:  # A container with a read-only root still has /dev/shm.
        return "/dev/shm"


def begin_worker() -> None:
    global _start
    _start = os.environ[_VARIABLE] = os.path.join(folder(), f"acctsched-{secrets.token_hex(16)}")


def end_worker() -> None:
    remove_files_beside(vitals_path())


def remove_files_beside(vitals: Path) -> None:
    """Remove all the files of the worker whose vitals are at this path."""
    for path in vitals.parent.glob(f"{vitals.stem}.*"):
        with contextlib.suppress(OSError):
            path.unlink()


def vitals_path() -> Path:
    return Path(f"{_start}.vitals")


def all_vitals_paths() -> list[Path]:
    """Look in the usual folder too: `folder` skips it if it has filled up since a worker began."""
    folders = {Path(each).resolve() for each in (folder(), os.environ.get("TMPDIR") or "/tmp")}
    return [path for each in folders for path in each.glob("acctsched-*.vitals") if path.is_file()]


def is_worker() -> bool:
    return bool(_start)


def stopping() -> Flag:
    return Flag("stopping")


def too_many_retiring() -> Flag:
    return Flag("crowded")


def too_many_retiring_for_listeners() -> Flag:
    return Flag("crowded-for-listeners")


def retiring(pid: int) -> Flag:
    """The process is to get no more tasks."""
    return Flag(f"{pid}.retiring")


def calls_in_flight(pid: int) -> Flag:
    """The process sets this again and again while it has calls that no task holds."""
    return Flag(f"{pid}.calls")


def only_listeners_in_flight(pid: int) -> Flag:
    """None of the process's calls in flight is a fleet's."""
    return Flag(f"{pid}.listeners")


def past_time_limit(pid: int) -> Flag:
    """The process is being told to exit because its task has hit a hard time limit."""
    return Flag(f"{pid}.limit")


def may_extend_time_slice(pid: int) -> Flag:
    """Overdue work may keep the process past its time slice."""
    return Flag(f"{pid}.extends")


def forget_process(pid: int) -> None:
    for flag in (retiring, calls_in_flight, only_listeners_in_flight, past_time_limit):
        flag(pid).clear()


def open_crash_log() -> int:
    """Open the file for a frozen process's stacks. Standard error could block, on a full pipe."""
    try:
        return os.open(_crash_log(), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError:
        return os.open(os.devnull, os.O_WRONLY)


def take_crash_log() -> str:
    """Return what has been written to the crash log since the last call."""
    with contextlib.suppress(OSError), open(_crash_log(), "r+", errors="replace") as log:
        if text := log.read():
            log.truncate(0)
        return text
    return ""


def _crash_log() -> str:
    return f"{_start}.crashes" if _start else os.devnull
