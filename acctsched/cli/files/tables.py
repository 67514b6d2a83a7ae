"""Reads ids from the rows below a header, in CSV or in the aligned table that psql prints."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator

from acctsched.cli.files.cells import ROW_COUNT, TOTAL, cell_parser, quoted
from acctsched.cli.files.columns import id_column
from acctsched.cli.files.options import Source
from acctsched.cli.files.schedules import Entry, Pair, pair_maker, schedule_column
from acctsched.cli.files.text import LineTooLong
from acctsched.errors import AcctschedError

SEPARATORS = ",;\t|"
BORDER = re.compile(r"(?=.*[-=─━═]{2})[-+=|:\s─-╿]+")
QUOTES = "Check its quotes. If they are only text, pass the id column alone, as with `cut -f 1`."
RULE = re.compile(r"-{3,}(\+-{3,})*")
USE_CSV = "Run psql with --csv."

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
) -> Iterator[Entry]:
    """Yield the id or pair in each row. `names` is empty for a single column with no header."""
    parse, width, headings = cell_parser(source.id_type), len(names) or 1, set(names)
    done, last_row = header_line - 1, [""]
    try:
        column = id_column(names, source.reading.column, source) if names else 0
        pair = _row_pairer(names, source) if source.reading.schedule_column else None
        done, source.header_line = header_line, header_line or None
        for row, line in rows:
            cell = row[column].strip() if len(row) == width else ""
            if not cell or cell in headings or cell[0] == "(":
                cell = _id_in_unusual_row([cell.strip() for cell in row], names or [""], column)
            if cell:
                yield pair(parse(cell), row) if pair else parse(cell)
                last_row = row
            done = line
    except LineTooLong:
        raise
    except (AcctschedError, csv.Error) as error:
        cause = f"bad CSV ({error}). {QUOTES}" if isinstance(error, csv.Error) else error
        raise AcctschedError(f"line {done + 1}: {cause}") from error
    if TOTAL.fullmatch(label := last_row[0].strip()):
        raise AcctschedError(f"the last row, {quoted(label)}, is a total. Delete it.")


def _row_pairer(names: list[str], source: Source) -> Callable[[int | str, list[str]], Pair]:
    column, pair = schedule_column(names, source), pair_maker(source)

    def with_schedule(account_id: int | str, row: list[str]) -> Pair:
        # In a short row, the cell that is missing may be the schedule's or one before it.
        if 1 < len(row) < len(names):
            raise _wrong_width(row, names)
        return pair(account_id, row[column] if column < len(row) else "")

    return with_schedule


def _wrong_width(row: list[str], names: list[str]) -> AcctschedError:
    return AcctschedError(
        f"it has {len(row)} cells and the header has {len(names)}. "
        "Give it one for each column, and quote any value that holds the separator."
    )


def _id_in_unusual_row(row: list[str], names: list[str], column: int) -> str:
    """The row's id, or "" for a blank row, psql's row count or a repeated header."""
    if not any(row) or row == names or (len(row) == 1 and ROW_COUNT.fullmatch(row[0])):
        return ""
    if names[column] and names[column] in row:
        raise AcctschedError("it is another header. Give one table at a time.")
    # In a short row, the cell that is missing may be one before the id's.
    if any(row[len(names) :]) or 0 < column < len(row) < len(names):
        raise _wrong_width(row, names)
    if len(row) == 1 < len(names) and not row[0].isdigit():
        raise AcctschedError(f"{quoted(row[0])} stands alone, like a footer. Delete the line.")
    if column >= len(row) or not row[column]:
        raise AcctschedError(
            f"it has nothing under {quoted(names[column])}. Add the id or delete the row."
        )
    return row[column]


def find_rule(head: list[str]) -> int | None:
    """The index of the line of dashes below the header, which psql always indents."""
    for index in range(1, len(head)):
        if RULE.fullmatch(head[index].rstrip()) and head[index - 1].startswith(" "):
            return index
    return None


def psql_ids(lines: Iterator[str], rule: int, source: Source) -> Iterator[Entry]:
    """Yield the id or pair in each row of psql's table. `rule` is what `find_rule` gave."""
    parse, column = cell_parser(source.id_type), source.reading.column
    *_, header, dashes = (next(lines) for _ in range(rule + 1))
    names = [name.strip() for name in header.split("|")]
    index = id_column(names, names[0] if len(names) == 1 and not column else column, source)
    id_in = _cell_reader(index, len(names), dashes)
    pair = pair_maker(source) if source.reading.schedule_column else None
    schedule_in = (
        _cell_reader(schedule_column(names, source), len(names), dashes) if pair else id_in
    )
    found, promised = 0, None
    for number, line in enumerate(lines, start=rule + 2):
        try:
            if not line.strip():
                continue
            if promised is not None:
                raise AcctschedError("more follows the table. Run one query.")
            if line[0] == "(" and (footer := ROW_COUNT.fullmatch(line.rstrip())):
                promised = int(footer[1])
            # A value of several lines leaves the id's cell blank on all but its first.
            elif cell := id_in(line):
                found += 1
                yield pair(parse(cell), schedule_in(line)) if pair else parse(cell)
        except AcctschedError as error:
            raise AcctschedError(f"line {number}: {error}") from error
    if promised is None:
        raise AcctschedError(f"the table has no '(N rows)' line, so it may be cut short. {USE_CSV}")
    if promised != found:
        raise AcctschedError(
            f"psql counted {promised:,} rows, but the ids number {found:,}. Leave out NULL ids."
        )


def _cell_reader(index: int, columns: int, dashes: str) -> Callable[[str], str]:
    """A function from a line of psql's table to its cell in one column."""
    widths = [len(part) for part in dashes.rstrip().split("+")]
    start = sum(widths[:index]) + index
    end = start + widths[index]

    def cell_in(line: str) -> str:
        if columns == 1:
            return line.strip()
        if len(cells := line.split("|")) == columns:
            return cells[index].strip()
        # A value contains "|", so the cell is cut by position. Wide characters would shift that.
        if len(cells) > columns and line[:end].isascii():
            return line[start:end].strip()
        raise AcctschedError(f"its columns do not match the header. {USE_CSV}")

    return cell_in
