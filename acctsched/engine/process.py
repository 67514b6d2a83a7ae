"""Signals, as they bear on a call in the main thread: its timeout, and orders to stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

REPEAT_SECONDS = 1.0
# How long a call may outlive its timeout before it counts as one that cannot be stopped.
GRACE_SECONDS = 2.5


class CallTimeout(BaseException):
    """Not an Exception, so that a handler's `except Exception` does not swallow it."""


def can_take_signals() -> bool:
    return hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def interrupt_overdue_calls(
    time_left: Callable[[], float], caller: CodeType, on_timeout: Callable[[], None]
) -> Iterator[None]:
    """Raise CallTimeout whenever `time_left()` has run out, but only inside a frame of `caller`.

    One timer serves any number of calls, so a call that ends in time costs nothing.
    """
    if not can_take_signals():
        yield
        return

    def on_alarm(_: int, frame: FrameType | None) -> None:
        left = time_left()
        _set_timer(left if left > 0 else REPEAT_SECONDS)
        while left <= 0 and frame:
            if frame.f_code is caller:
                on_timeout()
                raise CallTimeout
            frame = frame.f_back

    with _handling(signal.SIGALRM, on_alarm):
        previous = _set_timer(time_left())
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    signal.setitimer(signal.ITIMER_REAL, *previous)


@contextlib.contextmanager
def noticing_sigterm() -> Iterator[Callable[[], bool]]:
    """Tells a pool's order to exit, which arrives as SystemExit, from a task's own sys.exit()."""
    received = False
    previous = signal.getsignal(signal.SIGTERM)
    if not (callable(previous) and can_take_signals()):
        yield lambda: False
        return

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal received
        received = True
        previous(number, frame)
        received = False  # it did not interrupt the task

    with _handling(signal.SIGTERM, note):
        yield lambda: received


@contextlib.contextmanager
def defer_sigterm(on_sigterm: Callable[[], None]) -> Iterator[None]:
    """A SIGTERM for the whole process group would otherwise cut a call short and lose a report."""
    received = False

    def note(*_: object) -> None:
        nonlocal received
        received = True
        on_sigterm()

    try:
        with _handling(signal.SIGTERM, note) if can_take_signals() else contextlib.nullcontext():
            yield
    finally:
        if received:
            os.kill(os.getpid(), signal.SIGTERM)


def _set_timer(seconds: float) -> tuple[float, float]:
    # Python misses a signal that lands just as a system call resumes, so none is set to come at
    # once, and each repeats.
    return signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.005), REPEAT_SECONDS)


@contextlib.contextmanager
def _handling(number: int, handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous or signal.SIG_DFL)
