"""Text ids that look the same, such as "café" with one character for "é" and with two."""

from collections.abc import Callable, Iterable, Iterator
from unicodedata import is_normalized, normalize

from acctsched.fleets.ids import MAX_ID_BYTES


def other_forms(text: str) -> set[str]:
    """The composed and the decomposed form of `text`, where they are other valid ids."""
    forms = normalize("NFC", text), normalize("NFD", text)
    return {form for form in forms if form != text and len(form.encode()) <= MAX_ID_BYTES}


def twins_among(read: Callable[[], Iterable[str]]) -> Iterator[tuple[str, str]]:
    """Pairs that differ only in form. Only texts that are not composed are held in memory."""
    # At most one of a pair is composed, and nearly all text is.
    uncomposed = {normalize("NFC", each): each for each in read() if not is_normalized("NFC", each)}
    for text in read() if uncomposed else ():
        if (twin := uncomposed.get(normalize("NFC", text), text)) != text:
            yield text, twin
