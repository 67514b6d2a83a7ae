"""What an action is about to do. Making a plan changes nothing."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

#: What was typed in each field, without spaces around it.
Answers = Mapping[str, str]


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    hint: str = ""


@dataclass(frozen=True)
class Plan:
    #: A command, such as "Pause shop". It heads the form, and is logged.
    title: str
    #: What will follow from it.
    effect: str
    #: This carries the action out, and returns a sentence on what happened.
    run: Callable[[Answers], str]
    #: The page to return to.
    back: str
    fields: Sequence[Field] = ()
    #: How many accounts or jobs it affects, if it must be confirmed.
    count: int | None = None
    #: The page to go to afterwards, if `back` may then be gone.
    onward: str | None = None
    #: The earlier decision that it would end or replace, in words. It runs only from a form that
    #: showed the same words, so that an old form cannot undo a newer decision.
    overrules: str = ""


def fingerprint(decision: str) -> str:
    """What stands in a form for the decision that its page showed."""
    return f"{zlib.crc32(decision.encode(errors='replace')):08x}"
