"""Ids from a list with no header, and refusing text that only looks like such a list."""

import re
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import TypeVar

from acctsched.cli.files.cells import cell_parser, doubtful, quoted
from acctsched.cli.files.columns import IDENTIFIER, no_id_column, same_name
from acctsched.cli.files.options import Source
from acctsched.cli.files.schedules import NO_TABLE
from acctsched.cli.files.tables import SEPARATORS, split
from acctsched.errors import AcctschedError

Parsed = TypeVar("Parsed")

MARKUP = re.compile(r"<[!?]\w|</\w+>|(?i:<html)")
PROSE = re.compile(r": |( [^ ]+){4}|^([-*#•]|[45]\d\d|\d+ rows?) ")
HTTP_ERRORS = {status.phrase for status in HTTPStatus if status >= 400}
WORD_OR_SEPARATOR = re.compile(r"[^\W\d]{2}|[,;\t|]")
# If all other lines are numbers, long ids or email addresses, a first word is their header.
GENERATED = re.compile(r"[0-9]+|(?=.*[0-9])\S{12,}|[^@\s]+@\S+")


def list_ids(head: list[str], lines: Iterable[str], source: Source) -> Iterator[int | str]:
    filled = {number: line.strip() for number, line in enumerate(head, start=1) if line.strip()}
    for number, line in filled.items():
        if MARKUP.search(line):
            advice = "is HTML or XML, perhaps an error page. Fetch the ids again, with curl --fail."
            raise AcctschedError(f"line {number}: {quoted(line)} {advice}")
    if filled and (source.reading.column or _may_have_a_header(list(filled.values()), source)):
        rows = [split(line)[1] for line in filled.values()]
        if any(same_name(name, source.reading.column or "id") for row in rows[1:] for name in row):
            raise AcctschedError("there may be ids above the header. Make it the first line.")
        otherwise = "; if every line is one id, pass --plain" * (source.id_type is str)
        error = no_id_column(max(rows, key=len), source.reading.column, otherwise)
        raise AcctschedError(f"line {min(filled)}: {error}")
    if filled and source.reading.schedule_column:
        raise AcctschedError(NO_TABLE)
    parse = cell_parser(source.id_type)

    def text_id(text: str) -> int | str:
        if text in HTTP_ERRORS or (" " in text and PROSE.search(text)):
            raise doubtful(text, "reads as a message or as several columns. Export only the ids.")
        return parse(text)

    return line_ids(lines, parse if source.id_type is int else text_id)


def line_ids(
    lines: Iterable[str], parse: Callable[[str], Parsed], padding: str | None = None
) -> Iterator[Parsed]:
    for number, line in enumerate(lines, start=1):
        if text := line.strip(padding):
            try:
                yield parse(text)
            except AcctschedError as error:
                raise AcctschedError(f"line {number}: {error}") from error


def _may_have_a_header(lines: list[str], source: Source) -> bool:
    first, *rest = lines
    if source.id_type is int:
        return bool(WORD_OR_SEPARATOR.search(first))
    in_columns = any(2 * sum(mark in line for line in lines) > len(lines) for mark in SEPARATORS)
    titled = " " in first and not any(" " in line for line in rest)
    labelled = first.replace("_", "").isalpha() and all(map(GENERATED.fullmatch, rest))
    stands_out = len(rest) > 1 and (titled or labelled)
    named_as_table = source.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    return named_as_table or in_columns or stands_out or bool(IDENTIFIER.search(first))
