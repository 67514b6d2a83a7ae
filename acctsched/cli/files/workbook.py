"""Ids from an xlsx workbook."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from acctsched.cli.files.cells import WHOLE_NUMBER, listed, quoted
from acctsched.cli.files.columns import HEAD_LINES, find_header, no_id_column, same_name
from acctsched.cli.files.options import Source
from acctsched.cli.files.schedules import NO_TABLE, Entry
from acctsched.cli.files.tables import table_ids
from acctsched.errors import AcctschedError

# A spreadsheet keeps 15 digits of a number.
ROUNDED_FROM = 10**15


def workbook_ids(file: io.BufferedIOBase, source: Source) -> Iterator[Entry]:
    try:
        import openpyxl
    except ImportError:
        advice = "reading xlsx needs an extra: pip install 'acctsched[xlsx]'. Or save it as CSV."
        raise AcctschedError(advice) from None
    # openpyxl warns of styles and extensions that saving would lose, but nothing is saved here.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        # A zip file is read from its end, which a pipe does not allow.
        book = openpyxl.load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
        with contextlib.closing(book):
            yield from _sheet_ids(_chosen(book.worksheets, source), source)
    except AcctschedError as error:
        where = f"sheet {quoted(source.sheet)}, " if source.sheet else ""
        raise AcctschedError(f"{where}{error}") from error
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise AcctschedError(f"this is not a whole xlsx workbook ({error}).") from error


def _chosen(sheets: list[Any], source: Source) -> Any:
    if name := source.reading.sheet:
        titles = listed(each.title for each in sheets)
        if not (sheets := [each for each in sheets if same_name(each.title, name)]):
            raise AcctschedError(f"no sheet is named {quoted(name)}. It has {titles}.")
    heads = {each: _head(each) for each in sheets if name or each.sheet_state == "visible"}
    filled = [each for each, head in heads.items() if any(map(any, head))]
    headed = [each for each in filled if find_header(heads[each], source) is not None]
    if len(likely := headed or filled) > 1:
        titles = listed(each.title for each in likely)
        raise AcctschedError(f"the ids could be in any of {titles}. Choose one with --sheet.")
    return (likely or sheets)[0]


def _sheet_ids(sheet: Any, source: Source) -> Iterator[Entry]:
    source.sheet, head = sheet.title, _head(sheet)
    if not source.reading.plain and (index := find_header(head, source)) is not None:
        names = head[index]
        # Cells to the right of the header are notes, since a sheet's cells cannot shift as CSV's
        # do.
        rows = ((row + [""] * len(names))[: len(names)] for row in _rows(sheet))
        return table_ids(islice(zip(rows, count(1)), index + 1, None), names, index + 1, source)
    # A sheet with no header is read as a list only if it has one column, which starts with an id.
    if filled := list(filter(any, head)):
        starts_with_id = source.id_type is int and WHOLE_NUMBER.fullmatch(filled[0][0])
        one_column = not any(any(row[1:]) for row in filled)
        if source.reading.column or not one_column or not (starts_with_id or source.reading.plain):
            raise no_id_column(max(filled, key=len), source.reading.column)
        if source.reading.schedule_column:
            raise AcctschedError(NO_TABLE)
    return table_ids(zip(_rows(sheet), count(1)), [], 0, source)


def _head(sheet: Any) -> list[list[str]]:
    return list(islice(_rows(sheet), HEAD_LINES))


def _rows(sheet: Any) -> Iterator[list[str]]:
    # Some programs declare a smaller sheet than they write.
    sheet.reset_dimensions()
    return ([_text(cell) for cell in row] for row in sheet.iter_rows())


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
