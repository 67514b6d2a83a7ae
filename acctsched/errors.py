"""The exceptions that acctsched raises."""

import difflib
from collections.abc import Iterable


class AcctschedError(Exception):
    """The root of every refusal. Its message names the cause and the fix."""


class InvalidInput(AcctschedError, ValueError):
    """An argument or setting cannot be used."""


class NotFound(AcctschedError, LookupError):
    """Nothing has that name or id."""


class StoreUnavailable(AcctschedError):
    """Redis cannot be reached, or refuses writes for now."""


class ScriptFailed(AcctschedError):
    """One of acctsched's Redis scripts has hit a bug or damaged data. Waiting will not help."""


class IncompatibleStore(AcctschedError):
    """Redis holds data that this code or these settings would misread."""


def unknown_name(kind: str, name: str, known: Iterable[str], otherwise: str) -> NotFound:
    nearest = difflib.get_close_matches(str(name), known, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else otherwise
    return NotFound(f"There is no {kind} named {name!r}. {advice}")
