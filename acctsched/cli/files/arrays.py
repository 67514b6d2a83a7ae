"""Streaming ids out of a JSON array, which an object may wrap."""

import re
from collections.abc import Iterator
from typing import Any

import ijson  # type: ignore[import-untyped]

from acctsched.cli.files.cells import listed, quoted
from acctsched.cli.files.columns import IDENTIFIER, letters, same_name
from acctsched.cli.files.options import Source
from acctsched.cli.files.records import item_parser
from acctsched.cli.files.text import LONGEST_LINE
from acctsched.errors import AcctschedError

NO_KEY = "--key names an array in one JSON object, and this is not one. A field is --column."
NEVER_IDS = {"errors", "warnings"}
ESCAPE_CHARACTERS = "\\u0123456789abcdefABCDEF"
# An escaped backslash and a surrogate pair are matched only to step over them.
LONE_SURROGATE = re.compile(r"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2}))")
# The C parser crashes the process on an integer that is too long for Python to convert.
HUGE_NUMBER = re.compile(r'(?<![\w"])[0-9]{640}')
LIST_NAME = re.compile(r"(.*\.)?(data|items|results?|records|rows|nodes|edges|accounts|ids)")
ONE_THING = re.compile(r"name|slug|title|email|domain|error|message")
OTHER_PAGES = re.compile(
    r"\b(has|is)?(more|truncated|incomplete|cursor$|continuation|errors?\b"
    r"|(next|prev|previous)(\b|page|cursor|link|url|uri|token|offset|records))"
)
TOTALS = re.compile(r"\b((page)?count|pages|total(pages|count|size|items|results|elements)?)$")


class _Input:
    """What ijson reads. A whole file may be one line, so it is each value that is bounded."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks, self._held, self.unfinished = filter(None, blocks), "", 0

    def read(self, size: int) -> bytes:
        if self.unfinished > LONGEST_LINE:
            raise AcctschedError("a value is over 1 MB long. Export only the ids.")
        text = self._held + next(self._blocks, "") if size else ""
        # The parser keeps the path of every level, so its memory is the square of the depth.
        if sum(map(text.count, "[{")) - sum(map(text.count, "]}")) > 5000:
            raise RecursionError("it is nested too deeply")
        if HUGE_NUMBER.search(text):
            raise AcctschedError("a number has too many digits. Write it as a string.")
        # An escape or a number at the end may go on in the next block.
        whole = text.rstrip(ESCAPE_CHARACTERS) or text
        self._held = text[len(whole) :]
        self.unfinished += len(whole)
        # The C parser would read half a pair as "?". No id may hold U+FFFD, which replaces it.
        return LONE_SURROGATE.sub(lambda found: r"\ufffd" if found[1] else found[0], whole).encode()


def json_ids(blocks: Iterator[str], source: Source) -> Iterator[int | str]:
    try:
        yield from _document_ids(_Input(blocks), source)
    except AcctschedError:
        raise
    except (ijson.JSONError, ArithmeticError, RecursionError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise AcctschedError(f"bad JSON ({cause}). `python -m json.tool` names the line.") from None


def _document_ids(text: _Input, source: Source) -> Iterator[int | str]:
    id_of, key, count = item_parser(source), source.reading.key, 0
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
        if arrays or not fields or any(fields[path] for path in fields if path.startswith("error")):
            raise AcctschedError("the JSON holds no array, and may be an error. Fetch it again.")
        yield id_of(fields.get("", fields))
    elif not key:
        _check_wraps_a_list(source.key or next(iter(arrays)), fields, source)
    signs = (path for path, value in fields.items() if _says_more(letters(path), value, count))
    source.incomplete = next(signs, "errors" if arrays.get("errors") else None)


def _items(text: _Input, fields: dict[str, Any], arrays: dict[str, int]) -> Iterator[Any]:
    """Each array's items, with its dotted path. Notes its length, and the scalars around it."""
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
    """Refuse an array that belongs to one account or one error, as its tags or details do."""
    is_list = LIST_NAME.fullmatch(letters(array)) or same_name(array, source.fleet.name)
    for path, value in fields.items():
        parent, dot, name = path.partition(".$")[0].rpartition(".")
        is_id = same_name(name, "id") or same_name(path, source.reading.column or "id")
        describes_one = not is_list and (IDENTIFIER.search(name) or ONE_THING.fullmatch(name))
        if value and array.startswith(parent + dot) and (is_id or describes_one):
            raise AcctschedError(
                f"this could be one account, by its {quoted(path)}, or a list in {quoted(array)}. "
                "Put the account in an array (`jq '[.]'`), or name the list with --key."
            )


def _says_more(name: str, value: Any, count: int) -> bool:
    if type(value) is int and (total := TOTALS.search(name)):
        return value > (1 if "page" in total[0] else count)
    return bool(value and OTHER_PAGES.search(name))
