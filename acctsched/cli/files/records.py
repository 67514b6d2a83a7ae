"""The id in one item of JSON, and JSON Lines, where each line is an item."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from acctsched.cli.files.cells import Parser, quoted
from acctsched.cli.files.layout import id_column
from acctsched.errors import AcctschedError

ItemParser = Callable[[Any], int | str]

# Numbers stay text, so that none is rounded.
decode_line = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode


def item_parser(parse: Parser, column: str | None, id_type: type) -> ItemParser:
    """A function from a bare id, or an object that holds one, to the id."""
    first_field: str | None = None

    @functools.lru_cache(maxsize=64)
    def field_among(names: tuple[str, ...], wanted: str | None) -> str:
        return names[id_column(list(names), wanted)]

    def id_of(item: Any) -> int | str:
        nonlocal first_field
        if isinstance(item, dict):
            fields = dict(_flattened(item)) if column and "." in column else item
            # Later items must use the first one's field, or a foreign key could pass for the id.
            field = field_among(tuple(fields), column or first_field)
            first_field, item = first_field or field, fields[field]
        if item is None or isinstance(item, bool | list | dict):
            shown = json.dumps(item, default=str)
            raise AcctschedError(f"{quoted(shown)} is not an id. Give a number or a string.")
        # A JSON string is exact, so that what `accounts list --json` prints reads back the same.
        return parse(str(item).strip() if id_type is int else str(item))

    return id_of


def json_lines_ids(lines: Iterable[str], id_of: ItemParser) -> Iterator[int | str]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            yield id_of(decode_line(line))
        except json.JSONDecodeError as error:
            raise AcctschedError(
                f"line {number}: bad JSON ({error.msg}). Put one whole value on each line."
            ) from error
        except (AcctschedError, RecursionError) as error:
            raise AcctschedError(f"line {number}: {error}") from error


def _flattened(item: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in item.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
