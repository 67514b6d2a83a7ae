"""Ids from the rows below a header."""

import csv
import re
from collections.abc import Iterable, Iterator

from acctsched.cli.files.cells import ROW_COUNT, TOTAL, cell_parser, quoted
from acctsched.cli.files.columns import id_column
from acctsched.cli.files.options import Source
from acctsched.cli.files.text import LineTooLong
from acctsched.errors import AcctschedError

SEPARATORS = ",;\t|"
BORDER = re.compile(r"(?=.*[-=─━═]{2})[-+=|:\s─-╿]+")
QUOTES = "Check its quotes. If they are only text, pass the id column alone, as with `cut -f 1`."

# A row's cells, and the number of the line that it ends on.
Row = tuple[list[str], int]


def split(line: str) -> tuple[str, list[str]]:
    """The line's cells, by the separator that makes the most of them."""
    splits = {
        separator: next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        for separator in SEPARATORS
    }
    separator = max(splits, key=lambda separator: len(splits[separator]))
    return separator, [cell.strip() for cell in splits[separator]]


def csv_rows(lines: Iterable[str], separator: str, header_line: int) -> Iterator[Row]:
    # Without `strict`, a quote that is never closed swallows the rest of the file.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    # Databases quote nothing between tabs or bars, so two stray quotes swallow the rows between.
    may_be_unquoted = separator in "\t|"
    for row in reader:
        if may_be_unquoted and "\n" in (text := "".join(row)) and separator in text:
            raise csv.Error("a quoted value seems to hold other rows")
        yield row, header_line + reader.line_num


def table_ids(
    rows: Iterable[Row], names: list[str], header_line: int, source: Source
) -> Iterator[int | str]:
    """`names` is empty for a single column with no header."""
    parse, width, headings = cell_parser(source.id_type), len(names) or 1, set(names)
    done, last_row = header_line - 1, [""]
    try:
        column = id_column(names, source.reading.column, source) if names else 0
        done, source.header_line = header_line, header_line or None
        for row, line in rows:
            cell = row[column].strip() if len(row) == width else ""
            if not cell or cell in headings or cell[0] == "(":
                cell = _id_in_unusual_row([cell.strip() for cell in row], names or [""], column)
            if cell:
                yield parse(cell)
                last_row = row
            done = line
    except LineTooLong:
        raise
    except (AcctschedError, csv.Error) as error:
        cause = f"bad CSV ({error}). {QUOTES}" if isinstance(error, csv.Error) else error
        raise AcctschedError(f"line {done + 1}: {cause}") from error
    if TOTAL.fullmatch(label := last_row[0].strip()):
        raise AcctschedError(f"the last row, {quoted(label)}, is a total. Delete it.")


def _id_in_unusual_row(row: list[str], names: list[str], column: int) -> str:
    """Empty for an empty row, psql's count of rows, and the header again, as in joined files."""
    if not any(row) or row == names or (len(row) == 1 and ROW_COUNT.fullmatch(row[0])):
        return ""
    if names[column] and names[column] in row:
        raise AcctschedError("it is another header. Give one table at a time.")
    # In a short row, the cell that is missing may be one before the id's.
    if any(row[len(names) :]) or 0 < column < len(row) < len(names):
        raise AcctschedError(
            f"it has {len(row)} cells and the header has {len(names)}. "
            "Give it one for each column, and quote any value that holds the separator."
        )
    if len(row) == 1 < len(names) and not row[0].isdigit():
        raise AcctschedError(f"{quoted(row[0])} stands alone, like a footer. Delete the line.")
    if column >= len(row) or not row[column]:
        raise AcctschedError(
            f"it has nothing under {quoted(names[column])}. Add the id or delete the row."
        )
    return row[column]
