"""Users' values as JSON, refusing whatever would not come back the same."""

import json
from typing import Any

from acctsched.errors import InvalidInput

encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False).encode


def to_json(value: Any, what: str, most_bytes: int) -> str:
    if type(value) is int and -(10**18) < value < 10**18:
        return str(value)
    try:
        text = encode(value)
        size = len(text.encode())
        if size <= most_bytes and '":' in text:
            _check_keys(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"{what} must be JSON: {error}. Use text, finite numbers, lists and dicts."
        ) from None
    if size > most_bytes:
        raise InvalidInput(
            f"{what} must fit in {most_bytes // 1000} kB, not {size:,} bytes."
            " Store large values elsewhere, and give their ids."
        )
    return text


def _check_keys(value: Any) -> None:
    """Refuse dict keys that are not text, as JSON would silently turn them into text."""
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("the keys of a dict must be text")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            _check_keys(each)
