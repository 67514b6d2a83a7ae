"""Groups errors that differ only in their particulars."""

import functools
import re
import zlib

# A status such as "503 Service" tells causes apart. Other numbers, ids, and quoted or masked
# values do not.
_PARTICULARS = re.compile(
    r"""'[^']*'|"[^"]*"|\w+://\S+|\*\*\*|\b(?![45]\d\d\b [A-Z])[\w-]*\d[\w.-]*"""
)


@functools.lru_cache(maxsize=256)
def cause_of(error: str) -> int:
    return zlib.crc32(_PARTICULARS.sub("", error[:200]).encode())
