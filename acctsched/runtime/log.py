"""Log records with fields, and a bound over time on those that could flood a log."""

import functools
import threading
from collections.abc import Hashable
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


class Throttle:
    """A token bucket for each key. Only the keys that were used last are remembered."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._allowances: dict[Hashable, _Allowance] = {}
        # A signal handler may come here while its own thread has the lock.
        self._lock = threading.RLock()

    def admit(self, key: Hashable, rate: Rate = _LOG_RATE) -> int | None:
        """Return None to leave this one out, or else how many were left out since the last."""
        now = self._clock.monotonic()
        with self._lock:
            allowance = self._allowances.pop(key, None) or _Allowance(rate.burst, now)
            self._allowances[key] = allowance
            if len(self._allowances) > _MOST_KEYS:
                del self._allowances[next(iter(self._allowances))]
            earned = max(0, now - allowance.counted_at) / rate.seconds
            allowance.left, allowance.counted_at = min(rate.burst, allowance.left + earned), now
            if allowance.left < 1:
                allowance.left_out += 1
                return None
            allowance.left -= 1
            left_out, allowance.left_out = allowance.left_out, 0
            return left_out

    def log(self, key: Hashable, level: int, message: str, *args: object, **fields: object) -> None:
        """Log ten lines for `key` at once, and then one a minute that counts the rest."""
        if (left_out := self.admit(key)) is not None:
            note = f" ({left_out:,} more like this were not logged.)" if left_out else ""
            log(level, message + note, *args, **fields)
