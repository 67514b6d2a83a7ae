"""What an account id may be."""

import operator
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from acctsched.errors import InvalidInput

AccountId = int | str
IdType = type[int] | type[str]

MAX_ID_BYTES = 256
_LARGEST = 10**MAX_ID_BYTES - 1
_SMALLEST = -(10 ** (MAX_ID_BYTES - 1) - 1)


def check_id(value: Any, id_type: IdType) -> AccountId:
    """Return `value` as a plain int or str, or refuse it."""
    return _check_int(value) if id_type is int else _check_text(value)


def all_plainly_valid(values: list[Any], id_type: IdType) -> bool:
    """Test many ids quickly. If this says no, `check_id` decides for each."""
    if set(map(type, values)) != {id_type}:
        return False
    if id_type is int:
        return bool(min(values) >= _SMALLEST and max(values) <= _LARGEST)
    lengths = set(map(len, values))
    return min(lengths) > 0 and max(lengths) <= MAX_ID_BYTES and "".join(values).isascii()


def check_id_collection(ids: Any) -> None:
    if isinstance(ids, str | bytes | bytearray) or not isinstance(ids, Iterable | Mapping):
        raise InvalidInput(
            f"Expected an iterable of ids, not the bare {type(ids).__name__} {reprlib.repr(ids)}."
            " Put a single id in a list."
        )


def _check_int(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InvalidInput(
            f"The id {reprlib.repr(value)} is of type {type(value).__name__}, but integer ids"
            " are expected. Convert it with int(), or declare the fleet with ids=str."
        )
    number = operator.index(value)
    if not _SMALLEST <= number <= _LARGEST:
        raise InvalidInput(f"An id has more than {MAX_ID_BYTES} digits. Use a shorter key.")
    return number


def _check_text(value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidInput(
            f"The id {reprlib.repr(value)} is of type {type(value).__name__}, but text ids are"
            " expected. Convert it with str(), or declare the fleet with ids=int."
        )
    try:
        encoded = value.encode()
    except UnicodeEncodeError:
        shown = reprlib.repr(value)
        raise InvalidInput(f"The id {shown} is not valid Unicode. Decode it first.") from None
    if not 0 < len(encoded) <= MAX_ID_BYTES:
        raise InvalidInput(
            f"The id {reprlib.repr(value)} takes {len(encoded)} bytes."
            f" Use an id of 1 to {MAX_ID_BYTES} bytes."
        )
    return encoded.decode()
