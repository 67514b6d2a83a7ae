"""Ids from an xlsx workbook."""

from __future__ import annotations

import contextlib
import io
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from acctsched.cli.files.cells import WHOLE_NUMBER, Parser, quoted
from acctsched.cli.files.layout import (
    HEAD_LINES,
    Header,
    find_header,
    listed,
    no_id_column,
    same_name,
)
from acctsched.cli.files.options import Reading
from acctsched.cli.files.tables import table_ids
from acctsched.errors import AcctschedError

# A spreadsheet keeps 15 digits of a number.
ROUNDED_FROM = 10**15


class _Sheet:
    """A worksheet, as the rows below its header."""

    def __init__(self, sheet: Any, reading: Reading, id_type: type) -> None:
        # Some programs declare a smaller sheet than they write.
        sheet.reset_dimensions()
        self.title: str = sheet.title
        self.line_num = 0
        self._rest = ([_text(cell) for cell in row] for row in sheet.iter_rows())
        self.head = list(islice(self._rest, HEAD_LINES))
        self.header = None if reading.plain else find_header(self.head, reading.column, id_type)

    def __iter__(self) -> Iterator[list[str]]:
        header = self.header or Header(0, [""], 0)
        width = len(header.names)
        for row in chain(self.head[header.line :], self._rest):
            self.line_num += 1
            # Cells cannot shift as in CSV, so those beside a table are only notes.
            yield (row + [""] * width)[:width] if self.header else row


def workbook_ids(
    file: io.BufferedIOBase, parse: Parser, reading: Reading, id_type: type
) -> Iterator[int | str]:
    # A zip file is read from its end, which a pipe does not allow.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        with _opened(copy) as book:
            sheet = _chosen(book.worksheets, reading, id_type)
            try:
                yield from table_ids(
                    sheet, parse, sheet.header or _as_list(sheet, reading, id_type)
                )
            except AcctschedError as error:
                raise AcctschedError(f"sheet {quoted(sheet.title)}, {error}") from error


@contextlib.contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    try:
        import openpyxl
    except ImportError:
        raise AcctschedError(
            "reading xlsx needs an extra: pip install 'acctsched[xlsx]'. Or save it as CSV."
        ) from None
    # Its warnings are about styles and extensions that it would lose on saving.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with contextlib.closing(
            openpyxl.load_workbook(file, read_only=True, data_only=True)
        ) as book:
            yield book
    except AcctschedError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise AcctschedError(f"this is not a whole xlsx workbook ({error}).") from error


def _chosen(worksheets: list[Any], reading: Reading, id_type: type) -> _Sheet:
    if reading.sheet:
        wanted = [each for each in worksheets if same_name(each.title, reading.sheet)]
        if not wanted:
            titles = listed(each.title for each in worksheets)
            raise AcctschedError(f"no sheet is named {quoted(reading.sheet)}. It has {titles}.")
    else:
        wanted = [each for each in worksheets if each.sheet_state == "visible"]
    sheets = [_Sheet(each, reading, id_type) for each in wanted]
    filled = [sheet for sheet in sheets if any(map(any, sheet.head))]
    likely = [sheet for sheet in filled if sheet.header] or filled or sheets[:1]
    if len(likely) > 1:
        titles = listed(sheet.title for sheet in likely)
        raise AcctschedError(f"the ids could be in any of {titles}. Choose one with --sheet.")
    return likely[0]


def _as_list(sheet: _Sheet, reading: Reading, id_type: type) -> Header:
    """A sheet with no header is a list, if it has only a first column that starts with an id."""
    filled = list(filter(any, sheet.head))
    starts_with_id = id_type is int and filled and WHOLE_NUMBER.fullmatch(filled[0][0])
    one_column = not any(any(row[1:]) for row in filled)
    if filled and (reading.column or not one_column or not (starts_with_id or reading.plain)):
        raise no_id_column(max(filled, key=len), reading.column)
    return Header(0, [""], 0)


def _text(cell: Any) -> str:
    value = cell.value
    if type(value) not in (int, float):
        return "" if value is None else str(value).strip()
    if abs(value) >= ROUNDED_FROM:
        return f"{value:.14E}"
    if value != int(value):
        return str(value)
    # A format such as 00000 shows leading zeros, and they are part of what the user sees as the id.
    shown_digits = 0 if cell.number_format.strip("0") else len(cell.number_format)
    return str(int(value)).zfill(shown_digits)
