"""Finds the HTTP status code of an error, without importing any client library."""

import functools
import re
from http import HTTPStatus

_MOST_LINKED_ERRORS = 5
_ATTRIBUTES = ("status_code", "status", "http_status")

_URL = re.compile(r"\w+://\S+|\?\S+")
_CODE = r"([45]\d\d)(?!\w|[.,/-]\w)"
_ANY_CODE = re.compile(r"[45](?<!\d.)\d\d\b")
_AFTER_A_LABEL = re.compile(
    r"(?:\bhttp(?:/[\d.]+|[ _]?(?:error|code))?"
    r"|(?<![a-z])(?:http)?status(?:[ _]?code)?(?: of| was)?"
    rf"""|\b(?:error|response)[ _]code)[ :=(\["']{{0,4}}{_CODE}""",
    re.IGNORECASE,
)
# After most words a number is an id, as in "Shop 404 Not Found".
_BEFORE_ITS_PHRASE = re.compile(
    r"""(?:^|[:,-] |["'(\[]|\b(?i:got|returned|received|answered|responded|with|error) )"""
    rf"{_CODE}:? (?=([A-Z][A-Za-z ]+))"
)
_PHRASES = {status.value: status.phrase.lower() for status in HTTPStatus}
# These are how requests words any status, and the phrases that Python 3.13 has renamed.
_OTHER_PHRASES = ("client error", "server error", "unprocessable", "request entity", "content too")


def status_of(error: BaseException) -> int | None:
    """Return the status that it carries, or that an error carries which it was raised from."""
    for _ in range(_MOST_LINKED_ERRORS):
        # Any of the attributes may be a property of the user's.
        try:
            if status := _carried_by(error):
                return status
        except Exception:
            pass
        if error.__cause__ is None:
            break
        error = error.__cause__
    return None


@functools.lru_cache(maxsize=256)
def status_in(text: str) -> int | None:
    """Return a 4xx or 5xx that the text plainly gives as a status, rather than as any number."""
    if not _ANY_CODE.search(text):
        return None
    text = _URL.sub("", text)
    if labelled := _AFTER_A_LABEL.search(text):
        return int(labelled[1])
    for code, words in _BEFORE_ITS_PHRASE.findall(text):
        if words.lower().startswith((_PHRASES.get(int(code), "?"), *_OTHER_PHRASES)):
            return int(code)
    return None


def _carried_by(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "ResponseMetadata" in response:  # This is botocore's.
        return int(response["ResponseMetadata"]["HTTPStatusCode"])
    for holder in (error,) if response is None else (error, response):
        for name in _ATTRIBUTES:
            value = getattr(holder, name, None)
            if isinstance(value, int) and 100 <= value <= 599:
                return int(value)
    return None
