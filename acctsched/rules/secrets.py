"""Keeps credentials out of whatever is stored, logged or shown."""

import re

_MAX_ERROR_LENGTH = 500
_SECRETS = re.compile(
    r"""(://[^\s/:@]*:)[^\s]+(?=@)
    | (\b(?:bearer|basic)\s+)(?=[a-z]*[^a-z\s]|[a-z]{16})[\w~+/.=-]{6,}
    | ((?:token|secret|passw(?:or)?d|api[_-]?key|access[_-]?key|signature)["']?\s?[=:]\s?["']?)
      [^\s"'&,;]+""",
    re.IGNORECASE | re.VERBOSE,
)


def mask_secrets(text: str) -> str:
    return _SECRETS.sub(r"\1\2\3***", text)


def describe_error(error: BaseException) -> str:
    """One bounded line for an exception, safe to store."""
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be printed)"
    name = type(error).__name__
    return safe_text(f"{name}: {message}" if message else name)


def safe_text(text: str) -> str:
    # Masked before the final cut, which could otherwise split a URL ahead of its "@".
    masked = mask_secrets(text[: 8 * _MAX_ERROR_LENGTH])[:_MAX_ERROR_LENGTH]
    return masked.encode(errors="replace").decode()
