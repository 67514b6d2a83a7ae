"""Ids from the rows below a header."""

import csv
from collections.abc import Iterator
from typing import Protocol

from acctsched.cli.files.cells import ROW_COUNT, Parser, quoted
from acctsched.cli.files.layout import Header
from acctsched.cli.files.text import LineTooLong
from acctsched.errors import AcctschedError


class Rows(Protocol):
    """The part of `csv.reader` that is used."""

    @property
    def line_num(self) -> int: ...

    def __iter__(self) -> Iterator[list[str]]: ...


def table_ids(rows: Rows, parse: Parser, header: Header) -> Iterator[int | str]:
    width, column = len(header.names), header.id_column
    heading = header.names[column]
    lines_read = 0
    try:
        for row in rows:
            cell = row[column].strip() if len(row) == width else ""
            if not cell or cell == heading or cell[0] == "(":
                cell = _id_in_unusual_row([cell.strip() for cell in row], header)
            if cell:
                yield parse(cell)
            lines_read = rows.line_num
    except LineTooLong:
        raise
    except (AcctschedError, csv.Error) as error:
        cause = f"bad CSV ({error}). Check its quotes." if isinstance(error, csv.Error) else error
        raise AcctschedError(f"line {header.line + lines_read + 1}: {cause}") from error


def _id_in_unusual_row(row: list[str], header: Header) -> str:
    """Empty for an empty row, psql's count of rows, and the header again, as in joined files."""
    width, column = len(header.names), header.id_column
    if not any(row) or row == header.names or (len(row) == 1 and ROW_COUNT.fullmatch(row[0])):
        return ""
    if any(row[width:]):
        raise AcctschedError(
            f"it has {len(row)} cells and the header has {width}. "
            "Quote any value that holds the separator."
        )
    if len(row) == 1 < width and not row[0].isdigit():
        raise AcctschedError(f"{quoted(row[0])} stands alone, like a footer. Delete the line.")
    if column >= len(row) or not row[column]:
        raise AcctschedError(
            f"it has nothing under {quoted(header.names[column])}. Add the id or delete the row."
        )
    return row[column]
