"""Turning one piece of text into an account id."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet

# A spreadsheet may add ".0". Beyond 15 digits it has rounded the number as well.
WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,999}))|([+-]?(?:0|[1-9][0-9]{0,14}))\.0+")
SCIENTIFIC = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?[eE][+-]?[0-9]+")
UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def id_parser(fleet: Fleet) -> Callable[[str], int | str]:
    """A function that returns an id that `fleet` accepts, or raises AcctschedError."""
    check = fleet.check_id

    def integer_id(text: str) -> int:
        if text.isdigit() and text.isascii() and text[0] != "0" and len(text) < 20:
            return int(text)
        if not (match := WHOLE_NUMBER.fullmatch(text)):
            raise AcctschedError(f"{quoted(text)} {_why_not_an_integer(text)}")
        number = int(match[1] or match[2])
        check(number)
        return number

    def text_id(text: str) -> str:
        if not text.isascii() and UNDECODED_BYTE.search(text):
            raise AcctschedError(
                f"{quoted(text)} is in another encoding. Name it, as in --encoding cp1252."
            )
        check(text)
        return text

    return integer_id if fleet.id_type is int else text_id


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def _why_not_an_integer(text: str) -> str:
    if re.fullmatch("0[0-9]+", text):
        return "would lose its leading zeros. Remove them, or declare the fleet with ids=str."
    if SCIENTIFIC.fullmatch(text):
        return "may have lost digits in a spreadsheet. Export the column as text."
    return "is not an integer id. Correct it, or declare the fleet with ids=str."
