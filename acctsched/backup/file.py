"""The backup file: JSON Lines between a header and a checksum, gzipped if its name ends in .gz."""

import gzip
import json
import os
import tempfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

from acctsched.errors import InvalidInput
from acctsched.storage.schema import FORMAT_VERSION

# A backup's version is at least its store's format, so an older release refuses what it misreads.
VERSION = FORMAT_VERSION
# Version 1 allows no further field in a snapshot, so each of these has a list of its own.
LISTED_APART = ("began", "failing_since", "next_in", "backs_off", "owed_turn", "requested")
_KIND = "acctsched backup"
_GZIP = b"\x1f\x8b"
_LONGEST_LINE = 50_000_000

Line = dict[str, Any]


def write_backup(path: Path, header: Line, lines: Iterable[Line]) -> None:
    """Write a file that only its owner may read. An older one stays until this one is whole."""
    try:
        target = _regular(path)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".acctsched-") as folder:
            partial = Path(folder, path.name)
            partial.touch(0o600)
            with _create(partial) as file:
                checksum = _write(file, {"kind": _KIND, **header}, 0)
                for line in lines:
                    checksum = _write(file, line, checksum)
                _write(file, {"kind": "end", "crc32": checksum}, 0)
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(target)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None


def check_backup(path: Path) -> Line:
    """Raise unless the file is a whole backup, and return its header."""
    header = next(lines := _read_lines(path))
    deque(lines, maxlen=0)
    return header


def read_backup(path: Path) -> Iterator[Line]:
    """Yield the lines after the header. Damage shows only at the end: use `check_backup` first."""
    return islice(_read_lines(path), 1, None)


def _read_lines(path: Path) -> Iterator[Line]:
    try:
        with _regular(path).open("rb") as raw:
            # Gzip is detected by content, as a download may unpack a file or change its name.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            checksum = 0
            for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b"")):
                if number == 0:
                    yield _checked_header(path, text)
                elif (line := json.loads(text))["kind"] != "end":
                    yield line
                elif line["crc32"] == checksum and not file.read(1):
                    return
                # A copy made in text mode may have changed the line ends, which is no damage.
                checksum = zlib.crc32(text.rstrip(b"\r\n"), checksum)
    except InvalidInput:
        raise
    except (EOFError, ValueError, LookupError, TypeError, zlib.error, gzip.BadGzipFile):
        pass
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    raise InvalidInput(f"{path} is truncated or damaged, so it cannot be restored.")


def _regular(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path} is not a regular file. A backup is no folder, pipe or device.")
    return path.resolve() if path.is_symlink() else path


def _create(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path, "wb", 3) if path.suffix == ".gz" else path.open("wb"))


def _write(file: IO[bytes], line: Line, checksum: int) -> int:
    text = json.dumps(line, separators=(",", ":")).encode()
    file.write(text + b"\n")
    return zlib.crc32(text, checksum)


def _checked_header(path: Path, text: bytes) -> Line:
    if not text.startswith(b'{"kind":"acctsched backup"'):
        raise InvalidInput(f"{path} is not a backup from `acctsched export`.")
    header: Line = json.loads(text)
    if (version := header["version"]) > VERSION:
        raise InvalidInput(f"{path} has backup version {version}. Upgrade acctsched to read it.")
    return header
