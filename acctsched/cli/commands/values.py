"""Reading the values of options. A bad one is bad usage, which exits with 2."""

import contextlib
import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import click

from acctsched.cli.output import printable
from acctsched.core.checks import zone_named
from acctsched.core.durations import parse_duration
from acctsched.errors import InvalidInput
from acctsched.limits.quota import parse_rate


class Checked(click.ParamType):  # type: ignore[type-arg]  # not generic in older click
    """Text that is checked while the command is parsed, before anything is imported or read."""

    def __init__(self, name: str, check: Callable[[str], object]) -> None:
        self.name, self._check = name, check

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            self._check(value)
        except InvalidInput as error:
            self.fail(printable(error), param, ctx)
        return value


def _check_cron(expression: str) -> None:
    from acctsched.core.cron import parse_cron

    parse_cron(expression, "UTC", both_days=False)


CAP = Checked("cap", lambda text: parse_rate(text, "cap"))
CRON = Checked("expression", _check_cron)
DURATION = Checked("duration", parse_duration)
RATE = Checked("rate", parse_rate)
ZONE = Checked("zone", zone_named)


@contextlib.contextmanager
def as_bad_usage() -> Iterator[None]:
    """Turn InvalidInput into a usage error. Use it only where the user typed the input."""
    try:
        yield
    except InvalidInput as error:
        raise click.UsageError(printable(error)) from error


class Json(click.ParamType):  # type: ignore[type-arg]  # not generic in older click
    name = "json"

    def __init__(self, kind: type, example: str) -> None:
        self._kind, self._example = kind, example

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # The text is not echoed, as arguments can hold secrets.
        advice = f"Give JSON such as '{self._example}'."
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError) as error:
            self.fail(f"{error}. {advice}", param, ctx)
        if not isinstance(parsed, self._kind):
            self.fail(advice, param, ctx)
        return parsed


def read_instant(text: str, tz: str | None, option: str) -> datetime:
    """Parse an ISO 8601 time. One with no offset is taken to be in the zone of --tz."""
    try:
        instant = datetime.fromisoformat(text)
        if instant.tzinfo is None and tz is not None:
            instant = instant.replace(tzinfo=zone_named(tz))
        if instant.tzinfo is not None:
            return instant.astimezone(UTC)
    except (ValueError, OverflowError):
        advice = f"{text!r:.80} is not a time such as 2027-02-01T09:00Z."
    else:
        advice = f"{text!r:.80} has no time zone. End it with Z or an offset, or give --tz."
    raise click.BadParameter(advice, param_hint=option)
