"""Working out from a file's first lines whether it is a table, and where its ids are."""

import csv
import re
from dataclasses import dataclass

from acctsched.cli.files.cells import WHOLE_NUMBER, quoted
from acctsched.errors import AcctschedError

SEPARATORS = ",;\t|"
ID_HEADING = re.compile(r"(?i:([a-z]+[ _-])?id)|[A-Za-z]*[a-z](Id|ID)")
WORD_OR_SEPARATOR = re.compile(r"[^\W\d]{2}|[,;\t|]")
QUOTED_OR_JSON = re.compile(r'[\[{\s]*("|$)')


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    id_column: int


def find_header(head: list[str], column: str | None, id_type: type) -> Header | None:
    """The line that names the id column, which may come below a title. None if there is none."""
    for number, line in enumerate(head, start=1):
        separator, names = _split(line)
        found = [index for index, name in enumerate(names) if _is_id_heading(name, column)]
        above = [line for line in head[: number - 1] if line.strip()]
        if not found or not (column or _are_titles(above, names, id_type)):
            continue
        if len(found) > 1:
            choices = " or ".join(quoted(names[index]) for index in found)
            fix = "Rename one of them" if column else "Choose one with --column"
            raise AcctschedError(f"line {number}: the ids could be in {choices}. {fix}.")
        return Header(number, separator, names, found[0])
    if column and any(map(str.strip, head)):
        names = max((_split(line)[1] for line in head), key=len)
        raise AcctschedError(f"no column is named {quoted(column)}. It has {_listed(names)}.")
    return None


def check_is_list(head: list[str], id_type: type, named_as_table: bool) -> None:
    """Refuse a file with no known header, if reading each line as an id could be a misreading."""
    filled = [(number, line.strip()) for number, line in enumerate(head, start=1) if line.strip()]
    if not filled:
        return
    number, first = filled[0]
    if id_type is int:
        doubtful = bool(WORD_OR_SEPARATOR.search(first))
    else:
        in_columns = any(all(mark in line for _, line in filled) for mark in ",;\t")
        doubtful = named_as_table or in_columns or bool(QUOTED_OR_JSON.match(first))
    if doubtful:
        otherwise = "" if id_type is int else "; if every line is one id, pass --plain"
        raise AcctschedError(
            f"line {number}: found no id column in {_listed(_split(first)[1])}. "
            f"If the file has a header, name the column with --column{otherwise}."
        )


def _split(line: str) -> tuple[str, list[str]]:
    """The line's cells, by the separator that makes the most of them."""
    splits = {
        separator: next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        for separator in SEPARATORS
    }
    separator = max(splits, key=lambda separator: len(splits[separator]))
    return separator, [cell.strip() for cell in splits[separator]]


def _is_id_heading(name: str, column: str | None) -> bool:
    return _letters(name) == _letters(column) if column else bool(ID_HEADING.fullmatch(name))


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _are_titles(lines: list[str], names: list[str], id_type: type) -> bool:
    """Whether the lines above a likely header can be skipped without losing an id."""
    if id_type is int:
        return not any(WHOLE_NUMBER.fullmatch(line.strip()) for line in lines)
    return all(sum(map(bool, _split(line)[1])) < len(names) for line in lines)


def _listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names[:12])) + (", ..." if len(names) > 12 else "")
