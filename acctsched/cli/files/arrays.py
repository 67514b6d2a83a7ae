"""Streaming ids out of a JSON array, which an object may wrap."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from acctsched.cli.files.cells import quoted
from acctsched.cli.files.layout import is_id_heading, listed, same_name
from acctsched.cli.files.options import NO_KEY, Reading
from acctsched.cli.files.records import ItemParser
from acctsched.cli.files.text import LONGEST_LINE
from acctsched.errors import AcctschedError

NEVER_IDS = {"errors", "warnings"}
ESCAPE_CHARACTERS = "\\u0123456789abcdefABCDEF"
# An escaped backslash and a surrogate pair are matched only to step over them.
LONE_SURROGATE = re.compile(
    r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2}))", flags=re.IGNORECASE
)


class _Events:
    """The parser's events. A whole file may be one line, so it is each value that is bounded."""

    def __init__(self, blocks: Iterator[str]) -> None:
        import ijson  # type: ignore[import-untyped]

        self._blocks = _without_lone_surrogates(blocks)
        self._unfinished = 0
        self.stream: Iterator[tuple[str, Any]] = ijson.basic_parse(self)

    def read(self, size: int) -> bytes:
        if self._unfinished > LONGEST_LINE:
            raise AcctschedError("a value is over 1 MB long. Export only the ids.")
        block = next(self._blocks, "").encode() if size else b""
        self._unfinished += len(block)
        return block

    def value(self, event: str, scalar: Any) -> Any:
        """The whole of the value that starts with this event."""
        value = self._built(event, scalar)
        self._unfinished = 0
        return value

    def skip_array(self) -> None:
        for each in self.until("end_array"):
            self.value(*each)

    def _built(self, event: str, scalar: Any) -> Any:
        if event == "start_map":
            return {key: self._built(*next(self.stream)) for _, key in self.until("end_map")}
        if event == "start_array":
            return [self._built(*each) for each in self.until("end_array")]
        return scalar

    def until(self, end: str) -> Iterator[tuple[str, Any]]:
        return iter(self.stream.__next__, (end, None))


def _without_lone_surrogates(blocks: Iterator[str]) -> Iterator[str]:
    """The C parser would read one as "?". It becomes U+FFFD instead, which no id may hold."""
    held = ""
    for block in blocks:
        text = held + block
        # An escape at the end may go on in the next block.
        whole = text.rstrip(ESCAPE_CHARACTERS) or text
        held = text[len(whole) :]
        yield LONE_SURROGATE.sub(lambda found: r"\ufffd" if found[1] else found[0], whole)
    yield held


def json_ids(
    blocks: Iterator[str], id_of: ItemParser, reading: Reading, *, named_as_json: bool
) -> Iterator[int | str]:
    import ijson

    events = _Events(blocks)
    try:
        event, scalar = next(events.stream)
        if event == "start_map":
            yield from _wrapped_ids(events, id_of, reading, named_as_json)
        elif reading.key:
            raise AcctschedError(NO_KEY)
        elif event == "start_array":
            yield from _array_ids(events, id_of, "")
        else:
            yield id_of(scalar)
        # Reaching the end is what makes the parser refuse anything after the value.
        next(events.stream, None)
    except (ArithmeticError, SystemError) as error:  # how the C parser fails on such a number
        raise AcctschedError("a number has thousands of digits. Write it as a string.") from error
    except (ijson.JSONError, RecursionError, ValueError) as error:
        if isinstance(error, AcctschedError):
            raise
        cause = str(error).partition("\n")[0].rstrip(".")
        raise AcctschedError(
            f"bad JSON ({cause}). `python -m json.tool` names the line."
        ) from error


def _array_ids(events: _Events, id_of: ItemParser, path: str) -> Iterator[int | str]:
    for number, (event, scalar) in zip(count(1), events.until("end_array")):
        item = events.value(event, scalar)
        try:
            yield id_of(item)
        except AcctschedError as error:
            where = f" of {quoted(path)} (--key chooses another array)" if path else ""
            raise AcctschedError(f"item {number}{where}: {error}") from error


def _wrapped_ids(
    events: _Events, id_of: ItemParser, reading: Reading, named_as_json: bool
) -> Iterator[int | str]:
    own_id: dict[str, Any] = {}
    arrays: list[str] = []
    chosen: list[str] = []
    filled: str | None = None
    for path, event, scalar in _members(events, ""):
        if event != "start_array":
            if is_id_heading(path, reading.column):
                own_id[path] = scalar
            continue
        arrays.append(path)
        if not (same_name(path, reading.key) if reading.key else path not in NEVER_IDS):
            events.skip_array()
            continue
        chosen.append(path)
        if filled is None:
            for account_id in _array_ids(events, id_of, path):
                filled = path
                yield account_id
        elif next(events.stream)[0] != "end_array":
            raise AcctschedError(
                f"the ids could be in {quoted(filled)} or {quoted(path)}. Choose one with --key."
            )
    if reading.key and not chosen:
        raise AcctschedError(f"no array is named {quoted(reading.key)} among [{listed(arrays)}].")
    if _is_one_account(own_id, chosen, known_as_wrapper=named_as_json or bool(reading.key)):
        yield id_of(own_id)


def _is_one_account(own_id: dict[str, Any], arrays: list[str], *, known_as_wrapper: bool) -> bool:
    """JSON Lines of one line look like an object that wraps an array."""
    if not (own_id or arrays):
        raise AcctschedError("the JSON object holds no array, and no id.")
    if own_id and arrays and not known_as_wrapper:
        raise AcctschedError(
            f"this could be one account, by its {listed(own_id)}, or a list in {listed(arrays)}. "
            "Put the account in an array, or name the list with --key."
        )
    return not arrays


def _members(events: _Events, prefix: str) -> Iterator[tuple[str, str, Any]]:
    """An object's scalars and arrays, at any depth. The caller must read each array to its end."""
    for _, key in events.until("end_map"):
        event, scalar = next(events.stream)
        if event == "start_map":
            yield from _members(events, f"{prefix}{key}.")
        else:
            yield (
                prefix + key,
                event,
                None if event == "start_array" else events.value(event, scalar),
            )
