"""Telling a file's format from its content, and streaming its ids."""

from __future__ import annotations

import csv
import gzip
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, BinaryIO, cast

from acctsched.cli.files import layout
from acctsched.cli.files.arrays import json_ids
from acctsched.cli.files.cells import Parser, cell_parser, id_parser
from acctsched.cli.files.options import NO_KEY, NO_SHEET, Reading
from acctsched.cli.files.psql import find_rule, psql_ids
from acctsched.cli.files.records import decode_line, item_parser, json_lines_ids
from acctsched.cli.files.tables import table_ids
from acctsched.cli.files.text import LONGEST_LINE, bounded_lines, decoded
from acctsched.cli.files.workbook import workbook_ids
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet

GZIP, ZIP, OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Stricter than a bracket, with which a text id such as {3F2504E0-...} may start.
STARTS_AS_JSON = re.compile(r'\s*(\[\s*(["{\[\]]|-?[0-9][0-9.eE+]*\s*[,\]]|$)|\{\s*(["}]|$))')


def read_ids(file: BinaryIO, name: str, fleet: Fleet, reading: Reading) -> Iterator[int | str]:
    """Ids that `fleet` accepts. A bad one raises AcctschedError, naming its line."""
    data = (
        file if isinstance(file, io.BufferedReader) else io.BufferedReader(cast("io.FileIO", file))
    )
    magic = data.peek(4)
    if magic.startswith(ZIP):
        if reading.key:
            raise AcctschedError(NO_KEY)
        return workbook_ids(data, cell_parser(fleet), reading, fleet.id_type)
    if magic.startswith(OLD_EXCEL):
        raise AcctschedError("this is an xls or a locked workbook. Save it as xlsx or CSV.")
    if reading.sheet:
        raise AcctschedError(NO_SHEET)
    unpacked = gzip.GzipFile(fileobj=data) if magic.startswith(GZIP) else data
    suffix = name.lower().removesuffix(".gz").rpartition(".")[2]
    return _text_ids(decoded(unpacked, reading.encoding), suffix, fleet, reading)


def _text_ids(
    blocks: Iterator[str], suffix: str, fleet: Fleet, reading: Reading
) -> Iterator[int | str]:
    start = next(blocks, "")
    blocks = chain([start], blocks)
    if "\0" in start:
        raise AcctschedError(
            "this is not plain text. Save it as CSV, or name its encoding, "
            "as in --encoding utf-16-le."
        )
    if reading.plain:
        return _list_ids(bounded_lines(blocks), id_parser(fleet), padding="\r\n")
    id_of = item_parser(id_parser(fleet), reading.column, fleet.id_type)
    is_json = bool(start.strip()) and (suffix == "json" or STARTS_AS_JSON.match(start))
    named_as_lines = suffix in ("jsonl", "ndjson") and not start.lstrip().startswith("[")
    is_json_lines = named_as_lines or (is_json and _has_a_value_a_line(start))
    if is_json and not is_json_lines:
        return json_ids(blocks, id_of, reading, named_as_json=suffix == "json")
    if reading.key:
        raise AcctschedError(NO_KEY)
    if is_json_lines:
        return json_lines_ids(bounded_lines(blocks), id_of)
    return _line_ids(bounded_lines(blocks), suffix, fleet, reading.column)


def _has_a_value_a_line(start: str) -> bool:
    first, _, rest = start.strip().replace("\r", "\n").partition("\n")
    try:
        decode_line(first)
    except (ValueError, RecursionError):
        return False
    return bool(rest)


def _line_ids(
    lines: Iterator[str], suffix: str, fleet: Fleet, column: str | None
) -> Iterator[int | str]:
    parse = cell_parser(fleet)
    head = list(islice(lines, layout.HEAD_LINES))
    if rule := find_rule(head):
        return psql_ids(chain(head, lines), rule, parse, column)
    csv.field_size_limit(LONGEST_LINE)
    splits = [layout.split(line) for line in head]
    rows = [cells for _, cells in splits]
    if header := layout.find_header(rows, column, fleet.id_type):
        separator = splits[header.line - 1][0]
        body = chain(head[header.line :], lines)
        # Without `strict`, a quote that is never closed swallows the rest of the file.
        reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
        return table_ids(reader, parse, header)
    if column and any(map(any, rows)):
        raise layout.no_id_column(max(rows, key=len), column)
    layout.check_is_list(head, fleet.id_type, named_as_table=suffix in ("csv", "tsv"))
    return _list_ids(chain(head, lines), parse, padding=None)


def _list_ids(lines: Iterator[str], parse: Parser, padding: str | None) -> Iterator[int | str]:
    for number, line in enumerate(lines, start=1):
        if cell := line.strip(padding):
            try:
                yield parse(cell)
            except AcctschedError as error:
                raise AcctschedError(f"line {number}: {error}") from error
