"""Keeps credentials out of whatever is stored, logged or shown."""

import re
import traceback

_MAX_ERROR_LENGTH = 500
_MAX_TRACEBACK_PART = 2000
# Each repeat that can fail after a long scan is bounded, which keeps the time linear.
_SECRETS = re.compile(
    r"""(://[^\s/:@]{0,256}:)[^\s]{1,2000}(?=@)
    | (://)[\w.~%-]{16,}(?=@)
    | (\b(?:bearer|basic|token)\s+)(?=[a-z.]*[\d~+/=_-]|[a-z.]{16})[\w~+/.=-]{6,}
    | ((?:token|secret|passw(?:or)?d|pwd|signature|(?:api|access|secret|private)[_-]?key|[?&]key)
       ["']?\s?[=:]\s?["']?)[^\s"'&,;]+""",
    re.IGNORECASE | re.VERBOSE,
)


def mask_secrets(text: str) -> str:
    return _SECRETS.sub(r"\1\2\3\4***", text)


def describe_error(error: BaseException) -> str:
    """One bounded line for an exception, safe to store."""
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be printed)"
    name = type(error).__name__
    return safe_text(f"{name}: {message}" if message else name)


def safe_traceback(error: BaseException) -> str:
    """It begins where the user's own code does."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("acctsched.engine."):
        frames = frames.tb_next
    parts = traceback.format_exception(type(error), error, frames)
    # Each frame and message is cut by itself, so that a huge message leaves room for the frames.
    return "\n".join(safe_text(part.rstrip(), _MAX_TRACEBACK_PART) for part in parts)


def safe_text(text: str, length: int = _MAX_ERROR_LENGTH) -> str:
    # Masked before the final cut, which could otherwise split a URL ahead of its "@".
    masked = mask_secrets(text[: 8 * length])[:length]
    return masked.encode(errors="replace").decode()
