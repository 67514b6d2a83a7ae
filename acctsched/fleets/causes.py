"""Which failures and parks have the same cause. A cause is stored as a number."""

import functools
import inspect
import linecache
import re
import sysconfig
import traceback
import zlib
from pathlib import PurePath
from types import FrameType, TracebackType
from typing import Any, Literal, NamedTuple

from acctsched.core.http_status import status_in, status_of
from acctsched.errors import InvalidInput

# Numbers, ids, URLs, and quoted or masked values do not tell causes apart.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\w+://\S+|\*\*\*|\b[\w-]*\d[\w.-]*""")
_ID = re.compile(r"[0-9a-fA-F]{1,8}")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_CALLER = "acctsched.fleets.refresh."

_Role = Literal["own", "library", "caller"]


class Origin(NamedTuple):
    """What the failures of one cause have in common."""

    cause: int
    where: str | None
    status: int | None


class _Line(NamedTuple):
    module: str
    path: str
    function: str
    first_of_function: int
    number: int


def origin_of(error: BaseException | None, reason: str, handler_module: str = "") -> Origin:
    """`reason` is the failure in words, which decides its cause only if it has no exception."""
    if error is None:
        return _origin_of_text(reason)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error.__traceback__:
        own, library = _lines_of(error.__traceback__, handler_module)
    else:
        # It was never raised, so the line that gave it to `account.fail` stands in.
        own, library = _calling_line(handler_module), None
    kind = f"{type(error).__module__}.{type(error).__qualname__}"
    return _origin(kind, own, library, status_of(error) or status_in(reason))


def module_of(handler: object) -> str:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return str(getattr(handler, "__module__", ""))


@functools.lru_cache(maxsize=256)
def cause_of(text: str) -> int:
    """Return a number that is the same for texts that differ only in their particulars."""
    return zlib.crc32(f"{_PARTICULARS.sub('', text[:200])}{status_in(text) or ''}".encode())


def cause_id(cause: int) -> str:
    return f"{cause:08x}"


def cause_number(given: Any) -> int | None:
    """Read an id that a user has given, if any."""
    if given is None:
        return None
    if not (isinstance(given, str) and _ID.fullmatch(given.strip())):
        raise InvalidInput(
            f"{given!r:.80} is not the id of a cause. `acctsched errors` lists them."
        )
    return int(given, 16)


def _origin_of_text(reason: str) -> Origin:
    # A park with the same words is another cause, as it has another remedy.
    return Origin(zlib.crc32(b"failed", cause_of(reason)), None, status_in(reason))


def _lines_of(tb: TracebackType | None, handler_module: str) -> tuple[_Line | None, _Line | None]:
    """Return the innermost line of the user's own code, and the innermost of all."""
    own = last = None
    while tb:
        role = _role_of(tb.tb_frame, handler_module)
        # An exception that is raised again and again keeps the frames of each earlier call.
        if role == "caller" and own:
            break
        own, last, tb = tb if role == "own" else own, tb, tb.tb_next
    return (
        _line_at(own.tb_frame, own.tb_lineno) if own else None,
        _line_at(last.tb_frame, last.tb_lineno) if last and last is not own else None,
    )


def _calling_line(handler_module: str) -> _Line | None:
    for frame, number in traceback.walk_stack(inspect.currentframe()):
        if _role_of(frame, handler_module) == "own":
            return _line_at(frame, number)
    return None


def _line_at(frame: FrameType, number: int | None) -> _Line:
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    return _Line(module, code.co_filename, code.co_qualname, code.co_firstlineno, number or 0)


def _role_of(frame: FrameType, handler_module: str) -> _Role:
    return _role(str(frame.f_globals.get("__name__")), frame.f_code.co_filename, handler_module)


@functools.lru_cache(maxsize=1024)
def _role(module: str, path: str, handler_module: str) -> _Role:
    package = module.partition(".")[0]
    if package == "acctsched" and module != handler_module:
        return "caller" if module.startswith(_CALLER) else "library"
    # The handler's own package may be installed like any library.
    is_installed = _INSTALLED.search(path) and package != handler_module.partition(".")[0]
    is_standard = path.startswith(_STANDARD_LIBRARY) and not _INSTALLED.search(path)
    return "library" if is_installed or is_standard else "own"


@functools.lru_cache(maxsize=1024)
def _origin(kind: str, own: _Line | None, library: _Line | None, status: int | None) -> Origin:
    lines = [line for line in (own, library) if line]
    text = "\n".join([kind, str(status), *map(_fingerprint, lines)])
    where = f"{_short_path(lines[0])} in {lines[0].function}" if lines else None
    return Origin(zlib.crc32(text.encode(errors="replace")), where, status)


def _fingerprint(line: _Line) -> str:
    """Name a line by its text and its rank among its function's like lines, as numbers shift."""
    source = linecache.getlines(line.path)
    texts = [each.strip() for each in source[line.first_of_function - 1 : line.number]]
    place = f"{texts.count(texts[-1])} {texts[-1]}" if texts else None
    if not place or len(source) < line.number:
        place = str(line.number - line.first_of_function)
    return f"{line.module} {line.function} {place}"


def _short_path(line: _Line) -> str:
    """Return the path from its top package, which is the same on every host."""
    path = PurePath(line.path)
    depth = line.module.count(".") + 1 + (path.stem == "__init__")
    return "/".join(path.parts[-depth:])
