"""Notes when processes exit, which is the only end that a hung or killed call has."""

import contextlib
import time
from dataclasses import dataclass

import psutil

from chaos import ledger


@dataclass
class _Watched:
    process: psutil.Process
    first_seen: float
    alive_at: float


class Exits:
    def __init__(self):
        self._watched = {}

    def watch(self, pids):
        for pid in [pid for pid in pids if pid not in self._watched]:
            with contextlib.suppress(psutil.Error):
                now, process = time.time(), psutil.Process(pid)
                if _is_alive(process):
                    self._watched[pid] = _Watched(process, now, now)

    def note_until(self, stop):
        while not stop.wait(0.1):
            for pid, each in self._watched.copy().items():
                now = time.time()
                if _is_alive(each.process):
                    each.alive_at = now
                else:
                    _note(self._watched.pop(pid), exited=True)
        for each in self._watched.copy().values():
            _note(each, exited=False)


def _note(watched, exited):
    times = {"first_seen": watched.first_seen, "alive_at": watched.alive_at}
    ledger.note("last seen", process=watched.process.pid, exited=exited, **times)


def _is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
