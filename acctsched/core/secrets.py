"""Keeps credentials out of whatever is stored, logged or shown."""

import builtins
import functools
import re
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

from acctsched.core.secret_names import is_secret_name, mask_named, mask_named_in_code
from acctsched.core.secret_shapes import MASK, mask_private_keys, mask_shapes, mask_user_info

_MAX_ERROR_LENGTH = 500
_MAX_TRACEBACK_PART = 2000
# A text is masked this far past its cut, since a secret may be known only by how it ends.
_LOOKAHEAD = 2000
# At most this much of a secret can go unnoticed where the lookahead ends.
_LONGEST_FRAGMENT = 500
_LONGEST_ARGUMENT = 10_000
_MOST_LINKED_ERRORS = 12
_MOST_NOTES = 5
_MOST_FRAMES = 100
# The packages whose frames lead up to a handler, a hook or a job's task.
_CALLERS = (
    "acctsched.fleets.refresh.",
    "acctsched.events.delivery",
    "acctsched.jobs.run",
    "acctsched.celery_integration.job_tasks",
)

# A traceback's frame: the line that names its file, and its source code.
_FRAME = re.compile(r'^(([ |]*+)File "[^"\n]*+", line \d+(?:, in \S+)?$)((?:\n\2  .*)*+)', re.M)


def mask_secrets(text: str) -> str:
    """Replace what looks like a credential with `***`, in linear time."""
    if 'File "' not in text:
        return _mask(text)
    masked: list[str] = []
    end = 0
    for frame in _FRAME.finditer(text):
        masked += _mask(text[end : frame.start()]), frame[1], mask_code(frame[3])
        end = frame.end()
    return "".join([*masked, _mask(text[end:])])


def mask_code(source: str) -> str:
    return _mask(source, mask_named_in_code)


def mask_data(value: Any) -> Any:
    """Mask the texts in JSON-like data, and whatever a key names as a secret."""
    if isinstance(value, dict):
        return {
            key: MASK if is_secret_name(str(key)) else mask_data(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return list(map(mask_data, value))
    return safe_text(value, _MAX_TRACEBACK_PART) if isinstance(value, str) else value


def mask_stored(text: str | None) -> str | None:
    """Mask an error or reason that is read from Redis, as an older release masked less."""
    return text and mask_secrets(text)


def safe_text(text: str, length: int = _MAX_ERROR_LENGTH) -> str:
    """Mask a text and cut it to `length`, in a time that does not grow with the text."""
    masked = mask_secrets(text[: length + _LOOKAHEAD])
    if len(text) > length + _LOOKAHEAD:
        # Masking shortens a text, which can bring the start of a secret before the final cut.
        last_break = max(map(masked.rfind, ' \n"'))
        masked = masked[: max(last_break + 1, len(masked) - _LONGEST_FRAGMENT)]
    return masked[:length].encode(errors="replace").decode()


def describe_error(error: BaseException) -> str:
    """Return one masked line of bounded length for an exception."""
    name, message = type(error).__name__, _message_of(error)
    return safe_text(f"{name}: {message}" if message else name)


def own_frames(error: BaseException) -> TracebackType | None:
    """Return an exception's traceback from where the user's own code begins."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
        frames = frames.tb_next
    return frames


def safe_traceback(error: BaseException) -> str:
    """Return a masked traceback that begins at the user's own code."""
    copy = masked_error(error)
    parts = traceback.format_exception(type(copy), copy, own_frames(error), limit=-_MOST_FRAMES)
    return "\n".join(_safe_part(part.rstrip()) for part in parts)


def masked_error(error: BaseException) -> BaseException:
    """Copy an exception for log handlers, with its class name, frames and chain but masked text."""
    return error if isinstance(error, _Masked) else _copy(error, [])


class _Masked:
    """Marks the copy of an exception."""


def _mask(text: str, by_name: Callable[[str], str] = mask_named) -> str:
    return mask_shapes(by_name(mask_user_info(mask_private_keys(text))))


# The same frames come in the traceback of each account that fails.
@functools.lru_cache(maxsize=256)
def _safe_part(part: str) -> str:
    return safe_text(part, _MAX_TRACEBACK_PART)


def _message_of(error: BaseException) -> str:
    """Cut huge arguments first, as `str(error)` would take long to format them whole."""
    to_text = type(error).__str__
    for each in error.args if to_text in (BaseException.__str__, KeyError.__str__) else ():
        if isinstance(each, str | bytes) and len(each) > _LONGEST_ARGUMENT:
            cut = (a[:_LONGEST_ARGUMENT] if isinstance(a, str | bytes) else a for a in error.args)
            return _text_of((KeyError if to_text is KeyError.__str__ else Exception)(*cut))
    return _text_of(error)


def _text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return "(its message cannot be printed)"


def _copy(error: BaseException, copied: list[BaseException]) -> BaseException:
    """Copy an error with masked text. `copied` has those so far, so that any chain ends."""
    copied.append(error)

    def has_room_for(other: BaseException | None) -> bool:
        return len(copied) < _MOST_LINKED_ERRORS and all(other is not each for each in copied)

    kind = _masked_class(type(error))  # type: ignore[arg-type]
    if isinstance(error, BaseExceptionGroup):
        members = [_copy(each, copied) for each in error.exceptions[:100] if has_room_for(each)]
        copy = kind(safe_text(error.message), members or [Exception("...")])
    else:
        # The class's name may be what shows the message to be a secret, as in `InvalidToken`.
        line = safe_text(f"{type(error).__name__}: {_message_of(error)}", _MAX_TRACEBACK_PART)
        copy = kind(line.partition(": ")[2])
    if error.__cause__ is not None and has_room_for(error.__cause__):
        copy.__cause__ = _copy(error.__cause__, copied)
    context = None if error.__suppress_context__ else error.__context__
    if context is not None and has_room_for(context):
        copy.__context__ = _copy(context, copied)
    if isinstance(notes := getattr(error, "__notes__", None), list):
        copy.__notes__ = [safe_text(_text_of(note)) for note in notes[:_MOST_NOTES]]
    return copy.with_traceback(error.__traceback__)


@functools.lru_cache(maxsize=256)
def _masked_class(kind: type[BaseException]) -> type[BaseException]:
    """Return a class of the same name. Its base is built in, as others may need arguments."""
    bases = (each for each in kind.__mro__ if getattr(builtins, each.__name__, None) is each)
    base = next(each for each in bases if issubclass(each, BaseException))
    members: dict[str, Any] = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    if not issubclass(base, BaseExceptionGroup):
        members |= {"__init__": BaseException.__init__, "__str__": BaseException.__str__}
    # A traceback shows the attributes of a SyntaxError in place of its message.
    return type(
        kind.__name__, (Exception if issubclass(base, SyntaxError) else base, _Masked), members
    )
