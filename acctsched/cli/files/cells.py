"""Turning one piece of text into an account id."""

import re
from collections.abc import Callable, Iterable

from acctsched.errors import AcctschedError
from acctsched.fleets.ids import IdType, check_id

# A spreadsheet may add ".0". That is refused beyond 15 digits, where it also rounds the number.
WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,999}))|([+-]?(?:0|[1-9][0-9]{0,14}))\.0+")
# Exports write '123 or ="123" to keep a spreadsheet from rounding the digits.
GUARDED_DIGITS = re.compile(r"""^(?:'([0-9]+)|="([0-9]+)")$""")
# ROUNDED does not match a bare 12e34, which may be a hexadecimal id.
ROUNDED = r"-?[0-9]+([.,][0-9]+[eE]\+?|[eE]\+)[0-9]+"
# This is psql's footer, such as "(3 rows)", in any language.
ROW_COUNT = re.compile(r"\(([0-9]+) [^\W\d]+\)")
TOTAL = re.compile(r"((?i:(grand |sub-?)?totals?)|Sum|SUM|Count|Average):?( [(0-9].*)?")
# Databases, spreadsheets and data frames write these for a missing value.
GAP = r"(?i:null|nan|n/a|\(null\)|<null>)|None|NA|NaT|<NA>|undefined|\\N|-+|#[A-Z/0]+[!?]|#N/A|##+"
NO_ROW = f"{GAP}|{TOTAL.pattern}|{ROW_COUNT.pattern}|(?i:id)|SET|(UPDATE|DELETE) [0-9]+"
# This is an id in quotes or brackets, or in a call such as UUID('...').
WRAPPED = r"""(['"`]|="|[(\[]['"]|\w++\(?['"].*['"]\)?$|ObjectId\().*"""
UNDECODED_BYTE = "\ufffd"
INVISIBLE = re.compile(r"[\t\n\r\x1a\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]|\x1b\[[0-9;]*m")
OTHER_ENCODING = "is in another encoding. Name it, as in --encoding cp1252."
# What spreadsheets, databases and scripts write in an id's place, and why each is refused.
NOT_IDS = {
    r".*  .*|-\[ .*": "looks like several columns. Export only the ids.",
    ROUNDED: "may have lost digits in a spreadsheet. Export the column as text.",
    r"[0-9]+\.0+|[0-9-]{10} 00:00:00": "was turned into a fraction or a date. Export it as text.",
    NO_ROW: "marks a gap, a header or a footer. Delete it, and name any header with --column.",
    WRAPPED: "is wrapped. Remove the quotes or brackets, as `jq -r` does.",
}
NOT_AN_ID = re.compile("|".join(NOT_IDS))

Parser = Callable[[str], int | str]


def id_parser(id_type: IdType) -> Parser:
    """A function that returns a valid id of this type, or raises AcctschedError."""

    def integer_id(text: str) -> int | str:
        if text.isdigit() and text.isascii() and text[0] != "0" and len(text) < 20:
            return int(text)
        if match := WHOLE_NUMBER.fullmatch(text := GUARDED_DIGITS.sub(r"\1\2", text)):
            return check_id(int(match[1] or match[2]), int)
        raise AcctschedError(f"{quoted(text)} {_why_not_an_integer(text)}")

    def text_id(text: str) -> int | str:
        if UNDECODED_BYTE in text:
            raise AcctschedError(f"{quoted(text)} is not valid Unicode, or {OTHER_ENCODING}")
        return check_id(text, str)

    return integer_id if id_type is int else text_id


def cell_parser(id_type: IdType) -> Parser:
    """Like `id_parser`, but refuses what spreadsheets and databases write in an id's place."""
    parse = id_parser(id_type)

    def text_id(text: str) -> int | str:
        if not text.isprintable() and INVISIBLE.search(text):
            raise doubtful(text, "holds an invisible character. Delete it.")
        if not NOT_AN_ID.fullmatch(text):
            return parse(text)
        if GUARDED_DIGITS.match(text):
            return parse(text.strip("'=\""))
        raise doubtful(text, next(why for form, why in NOT_IDS.items() if re.fullmatch(form, text)))

    return parse if id_type is int else text_id


def doubtful(text: str, why: str) -> AcctschedError:
    return AcctschedError(f"{quoted(text)} {why} If it is an id, give a bare list and --plain.")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def listed(names: Iterable[str]) -> str:
    shown = list(map(quoted, names))
    return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "")


def _why_not_an_integer(text: str) -> str:
    if re.fullmatch("0[0-9]+", text):
        return "would lose its leading zeros. Remove them, or declare the fleet with ids=str."
    for form in (ROUNDED, NO_ROW):
        if re.fullmatch(form, text):
            return NOT_IDS[form]
    if UNDECODED_BYTE in text:
        return OTHER_ENCODING
    return "is not an integer id. Correct it, or declare the fleet with ids=str."
