"""Streaming ids out of a plain list or a CSV file."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, TextIO

from acctsched.cli.files.cells import id_parser, quoted
from acctsched.cli.files.layout import Header, check_is_list, find_header
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet

HEAD_LINES = 30
LONGEST_LINE = 1_000_000


def read_ids(
    text: TextIO, name: str, fleet: Fleet, *, column: str | None, plain: bool
) -> Iterator[int | str]:
    """Ids that `fleet` accepts. A bad one raises AcctschedError, naming its line."""
    parse = id_parser(fleet)
    lines = _bounded_lines(text)
    head = list(islice(lines, HEAD_LINES))
    if any("\0" in line for line in head):
        raise AcctschedError(
            "this is not plain text. Save it as CSV, or name its encoding, as in --encoding utf-16."
        )
    if plain:
        return _list_ids(chain(head, lines), parse, padding="\r\n")
    if header := find_header(head, column, fleet.id_type):
        return _table_ids(chain(head[header.line :], lines), parse, header)
    check_is_list(head, fleet.id_type, named_as_table=name.lower().endswith((".csv", ".tsv")))
    return _list_ids(chain(head, lines), parse, padding=None)


def _bounded_lines(text: TextIO) -> Iterator[str]:
    number = 0
    while line := text.readline(LONGEST_LINE):
        number += 1
        if len(line) == LONGEST_LINE:
            raise AcctschedError(
                f"line {number}: it is over 1 MB long. Put each id on its own line."
            )
        yield line


def _list_ids(
    lines: Iterator[str], parse: Callable[[str], int | str], padding: str | None
) -> Iterator[int | str]:
    for number, line in enumerate(lines, start=1):
        if cell := line.strip(padding):
            try:
                yield parse(cell)
            except AcctschedError as error:
                raise AcctschedError(f"line {number}: {error}") from error


def _table_ids(
    lines: Iterator[str], parse: Callable[[str], int | str], header: Header
) -> Iterator[int | str]:
    # Without `strict`, a quote that is never closed swallows the rest of the file.
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    width, column = len(header.names), header.id_column
    heading = header.names[column]
    lines_read = 0
    try:
        for row in rows:
            cell = row[column].strip() if len(row) == width else ""
            if not cell or cell == heading:
                cell = _id_in_unusual_row([cell.strip() for cell in row], header)
            if cell:
                yield parse(cell)
            lines_read = rows.line_num
    except (AcctschedError, csv.Error) as error:
        cause = f"bad CSV ({error}). Check its quotes." if isinstance(error, csv.Error) else error
        raise AcctschedError(f"line {header.line + lines_read + 1}: {cause}") from error


def _id_in_unusual_row(row: list[str], header: Header) -> str:
    """Empty for an empty row, and for the header again, as in files that were joined."""
    width, column = len(header.names), header.id_column
    if not any(row) or row == header.names:
        return ""
    if any(row[width:]):
        raise AcctschedError(
            f"it has {len(row)} cells and the header has {width}. "
            f"Quote any value that holds {header.separator!r}."
        )
    if len(row) == 1 < width and not row[0].isdigit():
        raise AcctschedError(f"{quoted(row[0])} stands alone, like a footer. Delete the line.")
    if column >= len(row) or not row[column]:
        raise AcctschedError(
            f"it has nothing under {quoted(header.names[column])}. Add the id or delete the row."
        )
    return row[column]
