"""Which failures and parks have the same cause. A cause is stored as a number."""

import functools
import inspect
import linecache
import re
import sysconfig
import traceback
import zlib
from itertools import starmap
from pathlib import PurePath
from types import CodeType, FrameType, TracebackType
from typing import Any, Literal, NamedTuple

from acctsched.core.http_status import status_in, status_of
from acctsched.errors import InvalidInput

# Numbers, ids, URLs, and quoted or masked values do not tell causes apart.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\w+://\S+|\*\*\*|\b[\w-]*\d[\w.-]*""")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_ID = re.compile(r"[0-9a-fA-F]{1,8}")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_MOST_WRAPPINGS = 5
_CALLER = "acctsched.fleets.refresh."

_Role = Literal["own", "library", "caller"]


class Origin(NamedTuple):
    """What the failures of one cause have in common."""

    cause: int
    where: str | None
    status: int | None


# A line is its module's name, its function's code and file, and its number. Equal code objects may
# be from different files. One is made for each failure, and a named tuple would be slow to make.
_Line = tuple[str, CodeType, str, int]


def origin_of(error: BaseException | None, reason: str, handler_module: str = "") -> Origin:
    """Return a failure's cause. Its words, `reason`, decide only if it has no exception."""
    if error is None:
        return _origin_of_text(reason)
    return _origin_of_error(error, handler_module, status_in(reason), _MOST_WRAPPINGS)


def _origin_of_error(
    error: BaseException, handler_module: str, status: int | None, wrappings_left: int
) -> Origin:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error.__traceback__:
        own, library = _lines_of(error.__traceback__, handler_module)
    else:
        # It was never raised, so the line that gave it to `account.fail` stands in.
        own, library = _calling_line(handler_module), None
    kind: type = type(error)
    origin = _origin(kind, own, library, status_of(error) or status)
    wrapped = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if library or not (wrapped and wrapped.__traceback__ and wrappings_left):
        return origin
    # One line of the user's may wrap every kind of error, so what it wraps tells causes apart.
    inner = _origin_of_error(wrapped, handler_module, None, wrappings_left - 1)
    cause = zlib.crc32(inner.cause.to_bytes(4), origin.cause)
    return Origin(cause, inner.where or origin.where, origin.status)


def module_of(handler: object) -> str:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return str(getattr(handler, "__module__", ""))


@functools.lru_cache(maxsize=256)
def cause_of(text: str) -> int:
    """Return a number that is the same for texts that differ only in their particulars."""
    # With their digits made the same, many accounts' texts share one entry of the next cache.
    return _cause_of(text[:200].encode().translate(_DIGITS_AS_ZERO), status_in(text))


def is_of_cause(reason: str, cause: int | None) -> bool:
    """Whether a park with this reason has that cause. None stands for any cause."""
    return cause is None or cause == cause_of(reason)


def cause_id(cause: int) -> str:
    """Return the id by which users know a cause."""
    return f"{cause:08x}"


def cause_number(given: Any) -> int | None:
    """Return the number of a cause whose id a user has given, or None for None."""
    if given is None:
        return None
    if not (isinstance(given, str) and _ID.fullmatch(given.strip())):
        raise InvalidInput(
            f"{given!r:.80} is not the id of a cause. `acctsched errors` lists them."
        )
    return int(given.strip(), 16)


@functools.lru_cache(maxsize=256)
def _cause_of(text: bytes, status: int | None) -> int:
    return zlib.crc32(f"{_PARTICULARS.sub('', text.decode())}{status or ''}".encode())


def _origin_of_text(reason: str) -> Origin:
    # A park with the same words is another cause, as it has another remedy.
    return Origin(zlib.crc32(b"failed", cause_of(reason)), None, status_in(reason))


def _lines_of(tb: TracebackType | None, handler_module: str) -> tuple[_Line | None, _Line | None]:
    """Return the innermost line of the user's own code, and any library's line below it."""
    own = last = None
    while tb:
        line = _line_at(tb.tb_frame, tb.tb_lineno)
        role = _role(line[0], line[2], handler_module)
        # An exception that is raised again and again keeps the frames of each earlier call.
        if role == "caller" and own:
            break
        own, last = (line, None) if role == "own" else (own, line)
        tb = tb.tb_next
    return own, last


def _calling_line(handler_module: str) -> _Line | None:
    lines = starmap(_line_at, traceback.walk_stack(inspect.currentframe()))
    return next((each for each in lines if _role(each[0], each[2], handler_module) == "own"), None)


def _line_at(frame: FrameType, number: int | None) -> _Line:
    code = frame.f_code
    return frame.f_globals.get("__name__") or "", code, code.co_filename, number or 0


@functools.lru_cache(maxsize=1024)
def _role(module: str, path: str, handler_module: str) -> _Role:
    """Tell whether a frame is the user's own code, a library's, or that which calls handlers."""
    package = module.partition(".")[0]
    if package == "acctsched" and module != handler_module:
        return "caller" if module.startswith(_CALLER) else "library"
    # The handler's own package may be installed like any library.
    is_installed = _INSTALLED.search(path) and package != handler_module.partition(".")[0]
    is_standard = path.startswith(_STANDARD_LIBRARY) and not _INSTALLED.search(path)
    return "library" if is_installed or is_standard else "own"


@functools.lru_cache(maxsize=1024)
def _origin(kind: type, own: _Line | None, library: _Line | None, status: int | None) -> Origin:
    lines = [line for line in (own, library) if line]
    text = "\n".join([kind.__module__, kind.__qualname__, str(status), *map(_fingerprint, lines)])
    where = _in_words(lines[0]) if lines else None
    return Origin(zlib.crc32(text.encode(errors="replace")), where, status)


def _fingerprint(line: _Line) -> str:
    """Name a line by its text and its rank among its function's like lines, as numbers shift."""
    module, code, path, number = line
    source = linecache.getlines(path)
    texts = [each.strip() for each in source[code.co_firstlineno - 1 : number]]
    if texts and number <= len(source):
        return f"{module} {code.co_qualname} {texts.count(texts[-1])} {texts[-1]}"
    return f"{module} {code.co_qualname} {number - code.co_firstlineno}"


def _in_words(line: _Line) -> str:
    """Name a line's file and function. The path begins at the top package, as hosts differ."""
    module, code, path, _ = line
    depth = module.count(".") + 1 + (PurePath(path).stem == "__init__")
    text = f"{'/'.join(PurePath(path).parts[-depth:])} in {code.co_qualname}"
    return text.encode(errors="replace").decode()
