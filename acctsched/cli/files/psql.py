"""Ids from the aligned table that psql prints by default."""

import re
from collections.abc import Iterator

from acctsched.cli.files.cells import ROW_COUNT, cell_parser
from acctsched.cli.files.columns import id_column
from acctsched.cli.files.options import Source
from acctsched.errors import AcctschedError

RULE = re.compile(r"-{3,}(\+-{3,})*")
USE_CSV = "Run psql with --csv."


def find_rule(head: list[str]) -> int | None:
    """The index of the line of dashes below the header, which psql always indents."""
    for index in range(1, len(head)):
        if RULE.fullmatch(head[index].rstrip()) and head[index - 1].startswith(" "):
            return index
    return None


def psql_ids(lines: Iterator[str], rule: int, source: Source) -> Iterator[int | str]:
    parse, column = cell_parser(source.id_type), source.reading.column
    *_, header, dashes = (next(lines) for _ in range(rule + 1))
    names = [name.strip() for name in header.split("|")]
    index = id_column(names, names[0] if len(names) == 1 and not column else column, source)
    widths = [len(part) for part in dashes.rstrip().split("+")]
    start = sum(widths[:index]) + index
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
            elif cell := _cell(line, index, len(names), start, start + widths[index]).strip():
                found += 1
                yield parse(cell)
        except AcctschedError as error:
            raise AcctschedError(f"line {number}: {error}") from error
    if promised is None:
        raise AcctschedError(f"the table has no '(N rows)' line, so it may be cut short. {USE_CSV}")
    if promised != found:
        raise AcctschedError(
            f"psql counted {promised:,} rows, but the ids number {found:,}. Leave out NULL ids."
        )


def _cell(line: str, index: int, columns: int, start: int, end: int) -> str:
    if columns == 1:
        return line
    if len(cells := line.split("|")) == columns:
        return cells[index]
    # Some value holds a bar. Positions tell which, unless a wide character has shifted them.
    if len(cells) > columns and line[:end].isascii():
        return line[start:end]
    raise AcctschedError(f"its columns do not match the header. {USE_CSV}")
