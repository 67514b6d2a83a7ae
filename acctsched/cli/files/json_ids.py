"""Ids from JSON: an array, which an object may wrap, or one item on each line."""

import functools
import json
import re
import shlex
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import ijson  # type: ignore[import-untyped]

from acctsched.cli.files.cells import cell_parser, id_parser, listed, quoted
from acctsched.cli.files.columns import IDENTIFIER, id_column, letters, same_name
from acctsched.cli.files.options import Source
from acctsched.cli.files.schedules import NO_TABLE, Entry, Pair, pair_maker, schedule_column
from acctsched.cli.files.text import LONGEST_LINE
from acctsched.errors import AcctschedError

NO_KEY = "--key names an array in one JSON object, and this is not one. A field is --column."
# An array of one of these names holds messages, not accounts.
NEVER_IDS = {"errors", "warnings", "error", "errorMessages", "detail", "details", "messages"}
ESCAPE_CHARACTERS = "\\u0123456789abcdefABCDEF"
# An escaped backslash and a surrogate pair are matched only to step over them.
LONE_SURROGATE = re.compile(r"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2}))")
# The C parser crashes the process on an integer that is too long for Python to convert.
HUGE_NUMBER = re.compile(r'(?<![\w"])[0-9]{640}')
# An array with such a name is a list of accounts. Otherwise, a field such as ONE_THING beside it
# suggests that the array is part of one account.
LIST_NAME = re.compile(r"(.*\.)?(data|items|results?|records|rows|nodes|edges|accounts|ids)")
ONE_THING = re.compile(r"name|slug|title|email|domain|error|message")
# The next four match the names of fields which show that a reply is not the whole list.
OTHER_PAGES = re.compile(
    r"\b(has|is)?(more|offset$|truncated|incomplete|cursor$|continu|lastevaluatedkey"
    r"|(next|prev|previous)(\b|page|cursor|link|url|uri|token|offset|records))"
)
MORE = re.compile(r"\bhas(more|nextpage)$")
FAILURE = re.compile(r"\b(has)?errors?(\.code|\.type)?$")
TOTALS = re.compile(
    r"(?<!limit\.)\b((page)?count|(num)?pages|lastpage|total(?!.*(time|amount))\w*)$"
)
# Decimal keeps every digit of a number, however long.
_decode = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal, strict=False).decode


class _Input:
    """The stream that ijson reads. It limits each value's size, as a file may be one line."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks, self._carried, self.unfinished = filter(None, blocks), "", 0

    def read(self, size: int) -> bytes:
        if self.unfinished > LONGEST_LINE:
            raise AcctschedError("a value is over 1 MB long. Export only the ids.")
        text = self._carried + next(self._blocks, "") if size else ""
        # The parser keeps the path of every level, so its memory is the square of the depth.
        if sum(map(text.count, "[{")) - sum(map(text.count, "]}")) > 5000:
            raise RecursionError("it is nested too deeply")
        if HUGE_NUMBER.search(text):
            raise AcctschedError("a number has too many digits. Write it as a string.")
        # An escape or a number at the end may go on in the next block.
        whole = text.rstrip(ESCAPE_CHARACTERS) or text
        self._carried = text[len(whole) :]
        self.unfinished += len(whole)
        # The C parser reads a lone surrogate as "?". U+FFFD replaces it, so that the id is refused.
        return LONE_SURROGATE.sub(lambda found: r"\ufffd" if found[1] else found[0], whole).encode()


def json_ids(blocks: Iterator[str], source: Source) -> Iterator[Entry]:
    try:
        yield from _document_ids(_Input(blocks), source)
    except AcctschedError:
        raise
    except (ijson.JSONError, ArithmeticError, RecursionError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise AcctschedError(f"bad JSON ({cause}). `python -m json.tool` names the line.") from None


def _document_ids(text: _Input, source: Source) -> Iterator[Entry]:
    id_of, key, count = _item_parser(source), source.reading.key, 0
    fields: dict[str, Any] = {}
    arrays: dict[str, int] = {}
    for path, item in _items(text, fields, arrays):
        if not (same_name(path, key) if key else path not in NEVER_IDS):
            continue
        if count and path != source.key:
            choices = f"{quoted(source.key or '')} or {quoted(path)}"
            raise AcctschedError(f"the ids could be in {choices}. Choose one with --key.")
        source.key, count = path, count + 1
        try:
            yield id_of(item)
        except AcctschedError as error:
            where = f" of {quoted(path)} (--key chooses another array)" if path else ""
            raise AcctschedError(f"item {count}{where}: {error}") from error
    if key and not any(same_name(path, key) for path in arrays):
        missing = f"no array is named {quoted(key)} among [{listed(arrays)}]."
        raise AcctschedError(NO_KEY if "" in arrays else missing)
    if not key and arrays.keys() <= NEVER_IDS:
        is_one_account = any("." not in path for path in fields) or source.reading.column
        if arrays or not is_one_account or any(fields[p] for p in fields if p.startswith("error")):
            raise AcctschedError("the JSON holds no array of accounts, and may be an error.")
        yield id_of(fields.get("", fields))
    elif not key:
        _check_wraps_a_list(source.key or next(iter(arrays)), fields, source)
    source.incomplete = "errors" if arrays.get("errors") else _sign_of_more(fields, count)


def _items(text: _Input, fields: dict[str, Any], arrays: dict[str, int]) -> Iterator[Any]:
    """Yield (array's path, item). Store arrays' lengths in `arrays` and scalars in `fields`."""
    events = ijson.parse(text)
    for path, event, value in events:
        text.unfinished = 0
        if event in ("string", "number", "boolean", "null"):
            fields[path] = value
        elif event == "start_array":
            arrays[path] = 0
            inside = iter(events.__next__, (path, "end_array", None))
            for item in ijson.items(inside, f"{path}.item" if path else "item"):
                text.unfinished, arrays[path] = 0, arrays[path] + 1
                yield path, item


def _check_wraps_a_list(array: str, fields: dict[str, Any], source: Source) -> None:
    """Refuse an array that is part of one account or error, such as its tags or details."""
    is_list = LIST_NAME.fullmatch(letters(array)) or same_name(array, source.fleet_name)
    for path, value in fields.items():
        parent, dot, name = path.partition(".$")[0].rpartition(".")
        is_id = same_name(name, "id") or same_name(path, source.reading.column or "id")
        describes_one = not is_list and (IDENTIFIER.search(name) or ONE_THING.fullmatch(name))
        if value and array.startswith(parent + dot) and (is_id or describes_one):
            raise AcctschedError(
                f"this could be one account, by its {quoted(path)}, or a list in {quoted(array)}. "
                "Put the account in an array (`jq '[.]'`), or name the list with --key."
            )


def _sign_of_more(fields: dict[str, Any], count: int) -> str | None:
    """The name of any field that shows that the list is incomplete or the request failed."""
    flags = [value for path, value in fields.items() if MORE.search(letters(path))]
    for path, value in fields.items():
        name = letters(path)
        if (name in ("success", "ok") and value is False) or (FAILURE.search(name) and value):
            return path
        if str(value).isdecimal() and (total := TOTALS.search(name.removesuffix(".value"))):
            if int(value) > (1 if "page" in total[0] else count):
                return path
        # The last page may still have a cursor, so a false "has more" field overrides it.
        elif value and OTHER_PAGES.search(name) and flags != [False]:
            return path
    return None


def _item_parser(source: Source) -> Callable[[Any], Entry]:
    return _pair_parser(source) if source.reading.schedule_column else _id_parser(source)


def _pair_parser(source: Source) -> Callable[[Any], Pair]:
    """A function from an object to its id and schedule. The field must be there, if only null."""
    id_of, pair = _id_parser(source), pair_maker(source)
    is_nested = "." in (source.reading.schedule_column or "")

    @functools.lru_cache(maxsize=64)
    def field_among(names: tuple[str, ...]) -> str:
        return names[schedule_column(list(names), source)]

    def pair_of(item: Any) -> Pair:
        if not isinstance(item, dict):
            raise AcctschedError(NO_TABLE)
        account_id, fields = id_of(item), dict(_flattened(item)) if is_nested else item
        value = fields[field_among(tuple(fields))]
        return pair(account_id, "" if value is None else str(value))

    return pair_of


def _id_parser(source: Source) -> Callable[[Any], int | str]:
    """A function from a bare id, or an object that holds one, to the id."""
    exact, wary = id_parser(source.id_type), cell_parser(source.id_type)
    column, is_text = source.reading.column, source.id_type is str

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
        # A JSON string is taken as it is, so that `accounts list --json` reads back unchanged.
        return exact(item) if is_text and isinstance(item, str) else wary(str(item).strip())

    return id_of


def line_parser(source: Source) -> Callable[[str], Entry]:
    id_of = _item_parser(source)

    def parse(line: str) -> Entry:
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
