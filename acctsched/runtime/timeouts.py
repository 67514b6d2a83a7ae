"""Uses signals in the main thread to time a call out and to defer an exit."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

# A call that has timed out is interrupted again this often.
REPEAT_SECONDS = 1.0
# A call that outlives its timeout by this long counts as stuck.
GRACE_SECONDS = 2.5
# An interrupt waits this long for a call to leave code in which it could do lasting harm.
_FRAGILE_SECONDS = 1.0


class CallTimeout(BaseException):
    """Interrupts a call. It is no Exception, so that `except Exception` does not swallow it."""


def can_take_signals() -> bool:
    return hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()


class Interrupter:
    """Raises CallTimeout whenever `time_left()` has run out, but only inside a frame of `caller`.

    One timer serves any number of calls, so a call that ends in time costs nothing.
    """

    def __init__(
        self, time_left: Callable[[], float], caller: CodeType, on_timeout: Callable[[], None]
    ) -> None:
        self._time_left, self._caller, self._on_timeout = time_left, caller, on_timeout
        self._waiting_since: float | None = None
        self._has_timer = False
        #: Whether it has raised. That can come between any two lines, and leave a lock taken.
        self.has_raised = False

    @contextlib.contextmanager
    def armed(self) -> Iterator[None]:
        """Time the calls in this block. Outside the main thread, that does nothing."""
        self._has_timer = can_take_signals()
        if not self._has_timer:
            yield
            return
        with _handling(signal.SIGALRM, self._on_alarm):
            previous = _set_timer(self._time_left())
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, *previous)

    def restart(self) -> None:
        """Set the timer anew while armed, for a call that may have less time than the last."""
        if self._has_timer:
            _set_timer(self._time_left())

    def _on_alarm(self, _: int, frame: FrameType | None) -> None:
        left, now = self._time_left(), time.monotonic()
        waiting_since, self._waiting_since = self._waiting_since or now, None
        _set_timer(left if left > 0 else REPEAT_SECONDS)
        is_fragile = False
        while left <= 0 and frame and frame.f_code is not self._caller:
            is_fragile, frame = is_fragile or _is_fragile(frame), frame.f_back
        if left > 0 or frame is None:
            return
        try:
            self._on_timeout()
        except Exception:
            # `on_timeout` has raised for a job's soft limit, so its hard limit needs the timer.
            _set_timer(self._time_left())
            raise
        if is_fragile and now < waiting_since + _FRAGILE_SECONDS:
            self._waiting_since = waiting_since
            _set_timer(0)
            return
        self.has_raised = True
        raise CallTimeout


def _is_fragile(frame: FrameType) -> bool:
    """Whether an exception here could skip a cleanup, or leave a lock that others need held."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("logging", "redis") or frame.f_code.co_name in ("__enter__", "__exit__")


@contextlib.contextmanager
def defer_exit_signals(on_signal: Callable[[], None]) -> Iterator[None]:
    """Defer an order to exit until the block ends, or it would cut a call short."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        on_signal()

    try:
        with contextlib.ExitStack() as handlers:
            # With REMAP_SIGTERM, the pool sends its processes SIGQUIT, and they ignore SIGTERM.
            for number in (signal.SIGTERM, signal.SIGQUIT) if can_take_signals() else ():
                if signal.getsignal(number) != signal.SIG_IGN:
                    handlers.enter_context(_handling(number, note))
            yield
    finally:
        if received:
            os.kill(os.getpid(), received[0])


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
