"""Finds the HTTP status code of an error, without importing any client library."""

import functools
import re
from http import HTTPStatus

_MOST_LINKED_ERRORS = 5
_ATTRIBUTES = ("status_code", "status", "http_status")

_URL = re.compile(r"\w+://\S+|\?\S+")
_CODE = r"([45]\d\d)(?!\w|[.,/-]\w)"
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
    linked: BaseException | None = error
    for _ in range(_MOST_LINKED_ERRORS):
        if linked is None:
            break
        if status := _carried_by(linked):
            return status
        linked = linked.__cause__
    return None


@functools.lru_cache(maxsize=256)
def status_in(text: str) -> int | None:
    """Return a 4xx or 5xx that the text plainly gives as a status, rather than as any number."""
    if not re.search(r"(?<!\d)[45]\d\d(?!\d)", text):
        return None
    text = _URL.sub("", text)
    if labelled := _AFTER_A_LABEL.search(text):
        return int(labelled[1])
    for code, words in _BEFORE_ITS_PHRASE.findall(text):
        if words.lower().startswith((_PHRASES.get(int(code), "?"), *_OTHER_PHRASES)):
            return int(code)
    return None


def _carried_by(error: BaseException) -> int | None:
    try:
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # This is botocore's.
            values = [response["ResponseMetadata"]["HTTPStatusCode"]]
        else:
            holders = (error,) if response is None else (error, response)
            values = [getattr(each, name, None) for each in holders for name in _ATTRIBUTES]
    except Exception:  # Any of these may be a property of the user's.
        return None
    for value in values:
        if isinstance(value, int) and 100 <= value <= 599:
            return int(value)
    return None
