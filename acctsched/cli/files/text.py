"""Bytes as text, and text as lines of a bounded length."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain

import webencodings  # type: ignore[import-untyped]

from acctsched.errors import AcctschedError

BLOCK_BYTES = 64 * 1024
LONGEST_LINE = 1_000_000


class LineTooLong(AcctschedError):
    """A line is over LONGEST_LINE. The message names the line, so callers must not add it."""


def decoded(file: io.BufferedIOBase, encoding: str) -> Iterator[str]:
    """Blocks of text. A byte-order mark wins over `encoding`."""
    # Bad bytes are replaced here, and refused later only if they are inside an id.
    blocks: Iterator[str] = webencodings.iter_decode(
        iter(lambda: file.read(BLOCK_BYTES), b""),
        webencodings.Encoding(encoding, codecs.lookup(encoding)),
        errors="replace",
    )[0]
    return blocks


def bounded_lines(blocks: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(_lines_by_block(blocks))


def _lines_by_block(blocks: Iterable[str]) -> Iterator[list[str]]:
    done, last = 0, ""
    for block in filter(None, blocks):
        # Files that were joined keep a byte-order mark where each of them began.
        text = (last + block).removeprefix("\ufeff").replace("\n\ufeff", "\n")
        lines = io.StringIO(text, newline="").readlines() or [""]
        if len(lines[0]) > LONGEST_LINE:
            raise LineTooLong(
                f"line {done + 1}: it is over 1 MB long. Put each id on its own line."
            )
        # An unfinished line waits for the next block, which may even start with the \n of a \r\n.
        last = "" if block.endswith("\n") else lines.pop()
        done += len(lines)
        yield lines
    if last:
        yield [last]
