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
UNDECODED_BYTE = "\ufffd"
OTHER_ENCODING = "is in another encoding. Name it, as in --encoding cp1252."
LOST_DIGITS = "may have lost digits in a spreadsheet. Export the column as text."
ROW_COUNT = re.compile(r"\(([0-9]+) [^\W\d]+\)")
# What spreadsheets and databases write where an id was lost or never was.
LEFT_BY_A_TOOL = re.compile(
    r"[0-9][.,][0-9]+[eE]\+[0-9]{2}|#(N/A|REF!|VALUE!|NAME\?|DIV/0!)|NULL|\\N|\([0-9]+ rows?\)"
)

Parser = Callable[[str], int | str]


def id_parser(fleet: Fleet) -> Parser:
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
        if UNDECODED_BYTE in text:
            raise AcctschedError(f"{quoted(text)} is not valid Unicode, or {OTHER_ENCODING}")
        check(text)
        return text

    return integer_id if fleet.id_type is int else text_id


def cell_parser(fleet: Fleet) -> Parser:
    """Like `id_parser`, but wary of text that a spreadsheet or a database put in an id's place."""
    parse = id_parser(fleet)

    def text_id(text: str) -> int | str:
        if LEFT_BY_A_TOOL.fullmatch(text):
            cause = LOST_DIGITS if SCIENTIFIC.fullmatch(text) else "marks a gap or a footer."
            raise AcctschedError(f"{quoted(text)} {cause} If it is an id, list it with --plain.")
        return parse(text)

    return parse if fleet.id_type is int else text_id


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def _why_not_an_integer(text: str) -> str:
    if re.fullmatch("0[0-9]+", text):
        return "would lose its leading zeros. Remove them, or declare the fleet with ids=str."
    if SCIENTIFIC.fullmatch(text):
        return LOST_DIGITS
    if UNDECODED_BYTE in text:
        return OTHER_ENCODING
    return "is not an integer id. Correct it, or declare the fleet with ids=str."
