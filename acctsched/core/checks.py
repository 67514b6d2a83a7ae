"""Checks of plain arguments."""

from typing import Any
from zoneinfo import ZoneInfo

from acctsched.errors import InvalidInput

MAX_NAME_LENGTH = 200


def check_name(name: Any, kind: str) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise InvalidInput(
            f"A {kind} name must be a str of 1 to {MAX_NAME_LENGTH} printable characters,"
            f" not {name!r:.80}."
        )


def check_count(value: Any, what: str, least: int = 0, most: int = 10**9) -> None:
    if type(value) is not int or not least <= value <= most:
        raise InvalidInput(
            f"{what} must be a whole number from {least} to {most:,}, not {value!r}."
        )


def check_choice(value: Any, what: str, *choices: str) -> None:
    if value not in choices:
        raise InvalidInput(f"{what} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, TypeError, OSError):
        raise InvalidInput(
            f'The time zone {name!r:.80} is unknown. Use an IANA name, such as "Europe/Paris".'
        ) from None
