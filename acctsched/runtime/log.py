"""Log records with fields, and a bound over time on those that could flood a log."""

import functools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from acctsched.core.secrets import masked_error, safe_traceback
from acctsched.runtime.outbox import log_outbox, logger
from acctsched.storage.clock import Clock

_MOST_KEYS = 2000


class Rate(NamedTuple):
    """`burst` may pass at once, and after those one every `seconds`."""

    burst: int
    seconds: float


_LOG_RATE = Rate(10, 60)


def log_now(
    level: int, message: str, *args: object, error: BaseException | None = None, **fields: object
) -> None:
    """Log on this thread. `fields` become attributes of the record, and `error` is masked."""
    if not logger.isEnabledFor(level):
        return
    masked = masked_error(error) if error else None
    exc_info = (type(masked), masked, masked.__traceback__) if masked else None
    record = logger.makeRecord(logger.name, level, __file__, 0, message, args, exc_info)
    # Given as `extra`, a name that the app's record factory also sets would raise KeyError.
    vars(record).update(fields)
    if masked:
        # Formatters print this in place of their own traceback, whose source lines are unmasked.
        record.exc_text = safe_traceback(masked)
    logger.handle(record)


def log(level: int, message: str, *args: object, **fields: object) -> None:
    """Log without waiting for a log handler, as the heartbeat and the event loop must."""
    log_outbox.put(functools.partial(log_now, level, message, *args, error=None, **fields))


@dataclass(slots=True)
class _Allowance:
    left: float
    counted_at: float
    left_out: int = 0

    def spend(self, rate: Rate, now: float) -> bool:
        earned = max(0, now - self.counted_at) / rate.seconds
        self.left, self.counted_at = min(rate.burst, self.left + earned), now
        has_one = self.left >= 1
        self.left -= has_one
        return has_one


class Throttle:
    """A token bucket for each key. Only the keys that were used last are remembered."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._allowances: dict[Hashable, _Allowance] = {}
        # For each key, this logs the latest line that was left out.
        self._unlogged: dict[Hashable, Callable[[int], None]] = {}
        # A signal handler may come here while its own thread has the lock.
        self._lock = threading.RLock()

    def admit(self, key: Hashable, rate: Rate = _LOG_RATE) -> int | None:
        """Return None to leave this one out, or else how many were left out since the last."""
        now = self._clock.monotonic()
        with self._lock:
            allowance = self._allowances.pop(key, None) or _Allowance(rate.burst, now)
            self._allowances[key] = allowance
            if len(self._allowances) > _MOST_KEYS:
                del self._allowances[oldest := next(iter(self._allowances))]
                self._unlogged.pop(oldest, None)
            if not allowance.spend(rate, now):
                allowance.left_out += 1
                return None
            left_out, allowance.left_out = allowance.left_out, 0
            return left_out

    def log(self, key: Hashable, level: int, message: str, *args: object, **fields: object) -> None:
        """Log ten lines for `key` at once, and then one a minute that counts the rest."""

        def log_with_count(left_out: int) -> None:
            log(level, message + self.note_on(left_out), *args, **fields)

        with self._lock:
            if (left_out := self.admit(key)) is None:
                self._unlogged[key] = log_with_count
            else:
                self._unlogged.pop(key, None)
                log_with_count(left_out)

    def log_left_out(self) -> None:
        """Log each key's last omitted line once its rate allows, so that a flood's end shows."""
        with self._lock:
            for key in list(self._unlogged):
                allowance = self._allowances[key]
                if allowance.spend(_LOG_RATE, self._clock.monotonic()):
                    left_out, allowance.left_out = allowance.left_out, 0
                    self._unlogged.pop(key)(left_out - 1)

    @staticmethod
    def note_on(left_out: int) -> str:
        """Return the words to add to a log line, if any like it were left out."""
        return f" ({left_out:,} more like this were not logged.)" if left_out else ""
