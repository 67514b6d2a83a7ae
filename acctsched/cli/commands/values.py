"""Reading instants, time zones and JSON from options."""

import json
from datetime import UTC, datetime
from typing import Any

import click

from acctsched.errors import InvalidInput
from acctsched.rules.checks import zone_named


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
    """ISO 8601, with an offset of its own or else in the zone of --tz."""
    try:
        instant = datetime.fromisoformat(text)
        if instant.tzinfo is None and tz is not None:
            instant = instant.replace(tzinfo=zone_named(tz))
        if instant.tzinfo is not None:
            return instant.astimezone(UTC)
    except InvalidInput:
        raise
    except (ValueError, OverflowError):
        advice = f"{text!r:.80} is not a time such as 2027-02-01T09:00Z."
    else:
        advice = f"{text!r:.80} has no time zone. End it with Z or an offset, or give --tz."
    raise click.BadParameter(advice, param_hint=option)
