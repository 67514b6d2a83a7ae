"""What code declares about a fleet, checked."""

from dataclasses import dataclass
from typing import Any

from acctsched.errors import InvalidInput
from acctsched.rules.durations import Duration, duration_ms, whole_steps
from acctsched.rules.ids import IdType
from acctsched.rules.slots import Placement

MAX_SLOTS = 100_000_000
MAX_NAME_LENGTH = 200


@dataclass(frozen=True, kw_only=True)
class FleetDefinition:
    name: str
    every: Duration
    ids: IdType
    placement: Placement
    timeout: Duration
    retries: int
    catch_up: int
    queue: str | None

    def __post_init__(self) -> None:
        check_name(self.name, "fleet")
        if self.ids not in (int, str):
            raise InvalidInput(f"ids must be int or str, not {self.ids!r}.")
        check_choice(self.placement, "placement", "modulo", "hash")
        if not self.timeout_ms:
            raise InvalidInput('timeout must be above zero, such as "60s".')
        check_count(self.retries, "retries")
        check_count(self.catch_up, "catch_up")
        if self.queue is not None:
            check_name(self.queue, "queue")

    @property
    def timeout_ms(self) -> int:
        return duration_ms(self.timeout, "timeout")

    def slots(self, tick: int) -> int:
        what = f"The period of fleet {self.name!r}"
        slots = whole_steps(self.every, tick, what)
        if slots > MAX_SLOTS:
            raise InvalidInput(f"{what} is above {MAX_SLOTS:,} steps. Use a longer tick.")
        return slots


def check_name(name: Any, kind: str) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise InvalidInput(
            f"A {kind} name must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r:.80}."
        )


def check_count(value: Any, what: str, least: int = 0, most: int = 10**9) -> None:
    if type(value) is not int or not least <= value <= most:
        raise InvalidInput(
            f"{what} must be a whole number from {least} to {most:,}, not {value!r}."
        )


def check_choice(value: Any, what: str, *choices: str) -> None:
    if value not in choices:
        raise InvalidInput(f"{what} must be {' or '.join(map(repr, choices))}, not {value!r}.")
