"""Splits long input, so that no request to Redis is large."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def in_chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of `size` items, and then the rest. Python has this only from version 3.12."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk
