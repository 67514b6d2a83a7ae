"""Working out from a file's first rows whether it is a table, and where its ids are."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass

from acctsched.cli.files.cells import OTHER_ENCODING, UNDECODED_BYTE, WHOLE_NUMBER, quoted
from acctsched.errors import AcctschedError

HEAD_LINES = 30
SEPARATORS = ",;\t|"
ID_HEADING = re.compile(r"(?i:([a-z]+[ _-]|_|account)?id)|[A-Za-z]*[a-z](Id|ID)")
WORD_OR_SEPARATOR = re.compile(r"[^\W\d]{2}|[,;\t|]")


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    id_column: int


def find_header(head: list[list[str]], column: str | None, id_type: type) -> Header | None:
    """The row that names the id column, which may come below a title. None if there is none."""
    for number, names in enumerate(head, start=1):
        if not any(is_id_heading(name, column) for name in names):
            continue
        if column or _are_titles(head[: number - 1], names, id_type):
            try:
                return Header(number, names, id_column(names, column))
            except AcctschedError as error:
                raise AcctschedError(f"line {number}: {error}") from error
    return None


def id_column(names: list[str], column: str | None) -> int:
    found = [index for index, name in enumerate(names) if is_id_heading(name, column)]
    if not found:
        raise no_id_column(names, column)
    if len(found) > 1:
        choices = " or ".join(quoted(names[index]) for index in found)
        fix = "Rename one of them" if column else "Choose one with --column"
        raise AcctschedError(f"the ids could be in {choices}. {fix}.")
    return found[0]


def no_id_column(names: list[str], column: str | None) -> AcctschedError:
    if not column:
        return AcctschedError(f"found no id column in {listed(names)}. Name it with --column.")
    hint = f" The header {OTHER_ENCODING}" if UNDECODED_BYTE in "".join(names) else ""
    return AcctschedError(f"no column is named {quoted(column)}. It has {listed(names)}.{hint}")


def check_is_list(head: list[str], id_type: type, named_as_table: bool) -> None:
    """Refuse a file with no known header, if reading each line as an id could be a misreading."""
    filled = [(number, line.strip()) for number, line in enumerate(head, start=1) if line.strip()]
    if not filled:
        return
    number, first = filled[0]
    if id_type is int:
        doubtful = bool(WORD_OR_SEPARATOR.search(first))
    else:
        in_columns = any(all(mark in line for _, line in filled) for mark in SEPARATORS)
        # A title, then a header: skipping the first would be a guess, and so would keeping it.
        titled = " " in first and any(is_id_heading(line, None) for _, line in filled[1:])
        doubtful = named_as_table or in_columns or titled or first.startswith('"')
    if doubtful:
        otherwise = "" if id_type is int else "; if every line is one id, pass --plain"
        raise AcctschedError(
            f"line {number}: found no id column in {listed(split(first)[1])}. "
            f"If the file has a header, name the column with --column{otherwise}."
        )


def split(line: str) -> tuple[str, list[str]]:
    """The line's cells, by the separator that makes the most of them."""
    splits = {
        separator: next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        for separator in SEPARATORS
    }
    separator = max(splits, key=lambda separator: len(splits[separator]))
    return separator, [cell.strip() for cell in splits[separator]]


def is_id_heading(name: str, column: str | None) -> bool:
    return same_name(name, column) if column else bool(ID_HEADING.fullmatch(name.strip()))


def same_name(one: str, other: str) -> bool:
    return _letters(one) == _letters(other)


def listed(names: Iterable[str]) -> str:
    shown = list(map(quoted, names))
    return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "")


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _are_titles(rows: list[list[str]], names: list[str], id_type: type) -> bool:
    """Whether the rows above a likely header can be skipped without losing an id."""
    filled = [cells for row in rows if (cells := list(filter(None, row)))]
    if id_type is int:
        return not any(all(map(WHOLE_NUMBER.fullmatch, cells)) for cells in filled)
    return all(len(cells) < len(names) for cells in filled)
