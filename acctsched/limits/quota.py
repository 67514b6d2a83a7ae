"""A quota as code declares it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from acctsched.core.checks import check_count, check_name
from acctsched.core.durations import duration_ms, format_ms
from acctsched.errors import InvalidInput

_RATE = re.compile(r"\s*(\d{1,9})\s*/\s*(\d{0,6})\s*([smhd])\s*")


class Rate(NamedTuple):
    calls: int
    window: int

    def __str__(self) -> str:
        return f"{self.calls}/{re.sub('^1(?=[smhd]$)', '', format_ms(self.window))}"


def parse_rate(text: str) -> Rate:
    found = _RATE.fullmatch(text) if isinstance(text, str) else None
    if found and int(found[1]) and int(found[2] or 1):
        return Rate(int(found[1]), duration_ms(f"{found[2] or 1}{found[3]}"))
    raise InvalidInput(
        "A rate is a whole number of calls above zero and a unit of time (s, m, h or d), such as"
        f' "2500/m" or "100/10s", not {text!r:.80}.'
    )


@dataclass(frozen=True)
class Quota:
    """One limit on calls, across all workers and all the fleets that name it.

    `rate` is such as "2500/m" or "100/10s", and `in_flight` is the most calls at once.
    """

    name: str
    rate: str | None = None
    in_flight: int | None = None

    def __post_init__(self) -> None:
        check_name(self.name, "quota")
        if self.rate is None and self.in_flight is None:
            raise InvalidInput(f'Give quota {self.name!r} a rate, such as "2500/m", or in_flight.')
        if self.rate is not None:
            object.__setattr__(self, "rate", str(parse_rate(self.rate)))
        if self.in_flight is not None:
            check_count(self.in_flight, "in_flight", least=1)
