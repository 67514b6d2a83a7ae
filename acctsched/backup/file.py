"""The backup file: JSON Lines between a header and a checksum, gzipped if its name ends in .gz."""

import gzip
import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from acctsched.errors import InvalidInput

VERSION = 1
_LONGEST_LINE = 50_000_000

Line = dict[str, Any]


def write_backup(path: Path, lines: Iterable[Line]) -> None:
    """An older file of that name stays until this one is whole. Only its owner may read it."""
    path = _regular(path)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".acctsched-") as folder:
            partial = Path(folder, path.name)
            partial.touch(0o600)
            with _open(partial, "wb") as file:
                checksum = _write(file, {"kind": "acctsched backup", "version": VERSION}, 0)
                for line in lines:
                    checksum = _write(file, line, checksum)
                _write(file, {"kind": "end", "crc32": checksum}, 0)
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None


def read_backup(path: Path) -> Iterator[Line]:
    """Raises at the end if the file is not whole, so read it through once before acting on it."""
    _regular(path)
    try:
        with _open(path, "rb") as file:
            checksum = 0
            for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b"")):
                if number == 0:
                    _check_header(path, text)
                # A copy made in text mode may have changed the line ends, which is no damage.
                elif (line := json.loads(text))["kind"] != "end":
                    yield line
                elif line["crc32"] == checksum and not file.read(1):
                    return
                checksum = zlib.crc32(text.rstrip(b"\r\n"), checksum)
    except (EOFError, ValueError, LookupError, TypeError, zlib.error, gzip.BadGzipFile) as error:
        if isinstance(error, InvalidInput):
            raise
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    raise InvalidInput(f"{path} is truncated or damaged. Use a whole backup.")


def _regular(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path} is not a regular file. A backup is no folder, pipe or device.")
    return path.resolve() if path.is_symlink() else path


def _open(path: Path, mode: str) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path, mode, 3) if path.suffix == ".gz" else path.open(mode))


def _write(file: IO[bytes], line: Line, checksum: int) -> int:
    text = json.dumps(line, separators=(",", ":")).encode()
    file.write(text + b"\n")
    return zlib.crc32(text, checksum)


def _check_header(path: Path, text: bytes) -> None:
    if not text.startswith(b'{"kind":"acctsched backup"'):
        raise InvalidInput(
            f"{path} is not a backup from `acctsched export`. If it is gzipped, name it .gz."
        )
    if (version := json.loads(text)["version"]) > VERSION:
        raise InvalidInput(f"{path} has backup version {version}. Upgrade acctsched to read it.")
