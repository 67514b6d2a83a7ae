"""The id in one item of JSON, and JSON Lines, where each line is an item."""

import functools
import json
import shlex
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from acctsched.cli.files.cells import Parser, cell_parser, id_parser, quoted
from acctsched.cli.files.columns import id_column
from acctsched.cli.files.options import Source
from acctsched.errors import AcctschedError

# Decimal keeps every digit of a number, however long.
_decode = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal, strict=False).decode


def item_parser(source: Source) -> Callable[[Any], int | str]:
    """A function from a bare id, or an object that holds one, to the id."""
    exact, wary, column = id_parser(source.fleet), cell_parser(source.fleet), source.reading.column
    is_text = source.fleet.id_type is str

    @functools.lru_cache(maxsize=64)
    def field_among(names: tuple[str, ...]) -> str:
        # Later items must use the first one's field, or a foreign key could pass for the id.
        return names[id_column(list(names), column or source.column, source)]

    def id_of(item: Any) -> int | str:
        if isinstance(item, dict):
            fields = dict(_flattened(item)) if column and "." in column else item
            item = fields[field := field_among(tuple(fields))]
            if isinstance(item, dict) and item:
                inner = shlex.quote(f"{field}.{next(iter(item))}")
                raise AcctschedError(f"{quoted(field)} holds an object. Try --column {inner}.")
        if item is None or isinstance(item, bool | list | dict):
            shown = json.dumps(item, default=str)
            raise AcctschedError(f"{quoted(shown)} is not an id. Give a number or a string.")
        # A JSON string is exact, so that what `accounts list --json` prints reads back the same.
        return exact(item) if is_text and isinstance(item, str) else wary(str(item).strip())

    return id_of


def line_parser(source: Source) -> Parser:
    id_of = item_parser(source)

    def parse(line: str) -> int | str:
        try:
            return id_of(_decode(line))
        except (json.JSONDecodeError, RecursionError, ArithmeticError) as error:
            cause = getattr(error, "msg", "too deep or too large")
            raise AcctschedError(f"bad JSON ({cause}). Put one whole value on each line.") from None

    return parse


def has_a_value_a_line(start: str) -> bool:
    first, _, rest = start.strip().replace("\r", "\n").partition("\n")
    try:
        _decode(first)
    except (ValueError, RecursionError, ArithmeticError):
        return False
    return bool(rest)


def _flattened(item: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in item.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
