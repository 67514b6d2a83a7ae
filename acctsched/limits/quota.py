"""A quota as code declares it, and its keys."""

import re
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from acctsched.core.checks import check_count, check_name
from acctsched.core.durations import duration_ms
from acctsched.errors import InvalidInput

_RATE = re.compile(r"\s*(\d{1,9})\s*/\s*(\d{0,6})\s*([smhd])\s*")
MOST_KEY_BYTES = 256

Key = str | int


class Rate(NamedTuple):
    """A number of calls in a window of milliseconds."""

    calls: int
    window: int

    def __str__(self) -> str:
        """Spell it so that `parse_rate` reads it back."""
        unit = next(unit for unit in "dhms" if self.window % duration_ms(f"1{unit}") == 0)
        count = self.window // duration_ms(f"1{unit}")
        return f"{self.calls}/{'' if count == 1 else count}{unit}"


def parse_rate(text: str, kind: str = "rate") -> Rate:
    found = _RATE.fullmatch(text) if isinstance(text, str) else None
    if found and int(found[1]) and int(found[2] or 1):
        return Rate(int(found[1]), duration_ms(f"{found[2] or 1}{found[3]}"))
    raise InvalidInput(
        f"A {kind} is a whole number of calls above zero and a unit of time (s, m, h or d), such as"
        f' "2500/m" or "100/10s", not {text!r:.80}.'
    )


def limit_fields(rate: str | None, in_flight: int | None, cap: str | None) -> dict[str, int]:
    """Check limits, and return them as a quota's hash has them. Zero is no limit."""
    calls, window = (0, 0) if rate is None else parse_rate(rate)
    most, cap_window = (0, 0) if cap is None else parse_rate(cap, "cap")
    if in_flight is not None:
        check_count(in_flight, "in_flight", least=1)
    return {
        "calls": calls,
        "window": window,
        "cap": most,
        "cap_window": cap_window,
        "in_flight": in_flight or 0,
    }


@dataclass(frozen=True)
class Quota:
    """One set of limits, shared by all the fleets and all the uses of `take` that name it.

    `rate`, such as "2500/m", spaces calls evenly. `cap`, such as "10000/d", allows bursts.
    `in_flight` is the most calls at once.
    """

    name: str
    rate: str | None = None
    in_flight: int | None = None
    cap: str | None = None

    def __post_init__(self) -> None:
        check_name(self.name, "quota")
        if not any(self.fields.values()):
            raise InvalidInput(
                f'Give quota {self.name!r} a rate, such as "2500/m", a cap or in_flight.'
            )
        for kind in ("rate", "cap"):
            if text := getattr(self, kind):
                object.__setattr__(self, kind, str(parse_rate(text)))
        made_here[self.name] = self

    def per(self, key: Key) -> "QuotaKey":
        """Return the same limits with a separate allowance for `key`. 42 and "42" are one key."""
        return QuotaKey(self, key)

    @property
    def fields(self) -> dict[str, int]:
        """Its limits as Redis has them."""
        return limit_fields(self.rate, self.in_flight, self.cap)

    @property
    def quota(self) -> "Quota":
        """Itself, so that a quota and a key of one can be used alike."""
        return self

    @property
    def bucket(self) -> str:
        """The id under which its use is stored."""
        return self.name


class QuotaKey:
    """One key's allowance of a quota, as `quota.per(key)` gives it."""

    __slots__ = ("bucket", "key", "quota")

    def __init__(self, quota: Quota, key: Key) -> None:
        self.quota, self.key = quota, key
        self.bucket = f"{quota.name}\t{stored_key(key)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuotaKey) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        # The key is left out, as it may be a token and this can reach a log.
        return f"{self.quota!r}.per(...)"

    def _identity(self) -> tuple[Quota, str]:
        return self.quota, self.bucket


AnyQuota = Quota | QuotaKey

#: The quotas that this process has made, so that one can be overridden before its first use.
made_here: weakref.WeakValueDictionary[str, Quota] = weakref.WeakValueDictionary()


def stored_key(key: Key) -> str:
    """Check a key, and escape it, so that it holds none of the separators that scripts use."""
    if type(key) is int and 0 <= key < 2**64:
        return str(key)  # Most keys are such ids, and need no check.
    if isinstance(key, int) and not isinstance(key, bool) and key.bit_length() < 8 * MOST_KEY_BYTES:
        key = str(int(key))
    if not isinstance(key, str):
        raise InvalidInput(
            f"A quota's key must be text or an integer, not {type(key).__name__}. Use str(key)."
        )
    if len(key) > MOST_KEY_BYTES or len(key.encode(errors="surrogatepass")) > MOST_KEY_BYTES:
        raise InvalidInput(
            f"A quota's key may have {MOST_KEY_BYTES} bytes at most. Use a hash of a longer one."
        )
    return key.encode("unicode_escape").decode()


def bucket_of(name: str, key: Key | None) -> str:
    return name if key is None else f"{name}\t{stored_key(key)}"


def name_and_key(bucket: str) -> tuple[str, str | None]:
    name, tab, key = bucket.partition("\t")
    return name, key.encode().decode("unicode_escape") if tab else None


def checked_quotas(quotas: Iterable[Any], what: str) -> list[AnyQuota]:
    """Return the quotas, each once."""
    for each in (listed := list(quotas)):
        if not isinstance(each, (Quota, QuotaKey)):
            raise InvalidInput(
                f'{what} must be a Quota, such as Quota("plaid", rate="2500/m"), or its per(key),'
                f" not {type(each).__name__}."
            )
    return listed if len(listed) == 1 else list(dict.fromkeys(listed))


class KnownQuotas(dict[str, Quota]):
    """The quotas that one scheduler has been given, by name."""

    def add(self, quota: Quota) -> None:
        known = self.setdefault(quota.name, quota)
        if known is not quota and known != quota:
            raise InvalidInput(
                f"{quota} differs from {known}. Share one, or rename one. To give a key other"
                " limits, use scheduler.set_limit(name, key=...)."
            )
