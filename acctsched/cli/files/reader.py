"""Detects a file's format, and checks all its ids in constant memory before any is used."""

import contextlib
import csv
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from acctsched import Fleet
from acctsched.cli.files.cells import id_parser, quoted
from acctsched.cli.files.columns import HEAD_LINES, find_header
from acctsched.cli.files.json_ids import NO_KEY, has_a_value_a_line, json_ids, line_parser
from acctsched.cli.files.lists import line_ids, list_ids
from acctsched.cli.files.options import Reading, Source
from acctsched.cli.files.schedules import Entry, schedule_in
from acctsched.cli.files.tables import BORDER, csv_rows, find_rule, psql_ids, split, table_ids
from acctsched.cli.files.text import LONGEST_LINE, bounded_lines, decoded
from acctsched.cli.files.workbook import workbook_ids
from acctsched.cli.output import progress_bar
from acctsched.core.chunks import in_chunks
from acctsched.core.spool import Spool
from acctsched.errors import AcctschedError
from acctsched.fleets.schedules import GivenSchedule

CHUNK_IDS = 20_000
GZIP, ZIP, OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# An opening bracket is not enough, since a text id such as {3F2504E0-...} starts with one.
STARTS_AS_JSON = re.compile(r'\s*(\[\s*(["{\[\]]|-?[0-9][0-9.eE+]*\s*[,\]]|$)|\{\s*(["}]|$))')


class CheckedIds(Spool):
    """Valid ids, kept in a temporary file because standard input cannot be read twice."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source, self.count = source, 0

    def extend(self, ids: Sequence[Entry]) -> None:
        self.append(ids)
        self.count += len(ids)

    def replay(self, report: Callable[[int], None] = lambda done: None) -> Iterator[int | str]:
        entries = self._entries(report)
        return map(itemgetter(0), entries) if self.source.reading.schedule_column else entries

    def pairs(self, report: Callable[[int], None]) -> Iterator[tuple[int | str, GivenSchedule]]:
        """Each id with what the schedule column has for it."""
        return ((account_id, schedule_in(cell)) for account_id, cell in self._entries(report))

    def _entries(self, report: Callable[[int], None]) -> Iterator[Any]:
        done = 0
        for entries in self.values():
            yield from entries
            report(done := done + len(entries))


@contextlib.contextmanager
def checked_ids(file: Any, fleet: Fleet, reading: Reading, tick: int = 0) -> Iterator[CheckedIds]:
    name, data = str(getattr(file, "name", "<stdin>")), io.BufferedReader(file)
    size = os.path.getsize(name) if os.path.isfile(name) else None
    with CheckedIds(Source(name, fleet.name, fleet.id_type, reading, tick)) as checked:
        try:
            ids = read_ids(data, checked.source)
            with progress_bar("Checking", size) as report:
                for chunk in in_chunks(ids, CHUNK_IDS):
                    checked.extend(chunk)
                    report(data.tell() if size else 0)
        except (AcctschedError, UnicodeError, OSError, EOFError, csv.Error, zlib.error) as error:
            cause = str(error).removesuffix(".")
            raise AcctschedError(f"{name}: {cause}. Nothing was changed.") from error
        yield checked


def read_ids(file: io.BufferedReader, source: Source) -> Iterator[Entry]:
    """Ids or pairs that the fleet accepts. A bad one raises AcctschedError, naming its line."""
    magic = file.peek(4)
    if magic.startswith(ZIP):
        if source.reading.key:
            raise AcctschedError(NO_KEY)
        return workbook_ids(file, source)
    if magic.startswith(OLD_EXCEL):
        raise AcctschedError("this is an xls or a locked workbook. Save it as xlsx or CSV.")
    if source.reading.sheet:
        raise AcctschedError("--sheet names a sheet of an xlsx workbook, and this is not one.")
    unpacked = gzip.GzipFile(fileobj=file) if magic.startswith(GZIP) else file
    return _text_ids(decoded(unpacked, source.reading.encoding), source)


def _text_ids(blocks: Iterator[str], source: Source) -> Iterator[Entry]:
    start = next(blocks, "")
    blocks = chain([start], blocks)
    if "\0" in start:
        raise AcctschedError(
            "this is not plain text. Save it as CSV, or name its encoding, "
            "as in --encoding utf-16-le."
        )
    if source.reading.plain:
        return line_ids(bounded_lines(blocks), id_parser(source.id_type), padding="\r\n")
    suffix = source.name.lower().removesuffix(".gz").rpartition(".")[2]
    is_json = bool(start.strip()) and (suffix == "json" or STARTS_AS_JSON.match(start))
    named_as_lines = suffix in ("jsonl", "ndjson") and not start.lstrip().startswith("[")
    is_json_lines = named_as_lines or (is_json and has_a_value_a_line(start))
    if is_json and not is_json_lines:
        return json_ids(blocks, source)
    if source.reading.key:
        raise AcctschedError(NO_KEY)
    if is_json_lines:
        return line_ids(bounded_lines(blocks), line_parser(source))
    return _table_or_list_ids(bounded_lines(blocks), source)


def _table_or_list_ids(lines: Iterator[str], source: Source) -> Iterator[Entry]:
    head = list(islice(lines, HEAD_LINES))
    if rule := find_rule(head):
        return psql_ids(chain(head, lines), rule, source)
    csv.field_size_limit(LONGEST_LINE)
    index = find_header([split(line)[1] for line in head], source)
    for border in filter(BORDER.fullmatch, head if index is None else head[index + 1 : index + 2]):
        raise AcctschedError(
            f"{quoted(border.strip())} is the border of a table that is drawn for reading. "
            "Export plain rows, as with `mysql --batch`, `sqlite3 -csv -header` or `psql --csv`."
        )
    if index is None:
        return list_ids(head, chain(head, lines), source)
    separator, names = split(head[index])
    rows = csv_rows(chain(head[index + 1 :], lines), separator, index + 1)
    return table_ids(rows, names, index + 1, source)
